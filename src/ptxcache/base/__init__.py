"""Settings, logging, files and threads. Nothing here knows about CUDA or about the cache."""
