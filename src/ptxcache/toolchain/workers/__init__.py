"""The processes in which compilers and linkers run."""
