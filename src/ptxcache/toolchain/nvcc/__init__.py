"""The nvcc backend."""
