"""Finding and running compilers and linkers. It is lent the cache's memo and a folder for precompiled headers."""
