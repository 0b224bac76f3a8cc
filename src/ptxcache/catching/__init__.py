"""Caches the compilers that any process starts or loads: the launcher for nvcc and g++, and the helper for NVRTC."""
