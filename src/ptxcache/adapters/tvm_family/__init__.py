"""Adapters for TVM and the frameworks that grew out of it."""
