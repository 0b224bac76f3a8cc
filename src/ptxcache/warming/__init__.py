"""Filling a cache ahead of time, and moving its contents to other machines."""
