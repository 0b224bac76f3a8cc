"""Shared tiers: places that are read after a local miss, and written only on request."""
