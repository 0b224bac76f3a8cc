"""Finding and running compilers and linkers. Callers pass in the cache's memo and a folder for precompiled headers."""
