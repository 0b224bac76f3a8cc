"""The NVRTC backend."""
