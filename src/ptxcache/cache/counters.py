"""Counting hits and misses: for the cache, and for the `ptxcache run --stats` that a process belongs to."""

from __future__ import annotations

import os

from ..base.config import Settings
from ..store.disk import Store
from ..store.journal import Journal, summed


def run_journal(path: str) -> Journal:
    folder, name = os.path.split(path)
    return Journal(folder, name, 1 << 40, summed)  # never compacted, so that no count can be lost


def count(store: Store, line: str, now: Settings) -> None:
    """Add to the counters. `line` has the form `name number name number ...`."""
    store.counts.append(line)
    # A process can outlive its run, whose folder is then gone.
    if now.run_counts and os.path.exists(now.run_counts):
        run_journal(now.run_counts).append(line)
