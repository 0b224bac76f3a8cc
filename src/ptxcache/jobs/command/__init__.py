"""A caller's own nvcc or g++ command as a job."""
