"""Entries on disk, in bundles and in shared tiers. This package imports no compiler code, and never parses a result."""
