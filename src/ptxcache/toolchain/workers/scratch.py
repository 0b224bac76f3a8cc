"""A worker's own directory, which goes when the worker does."""

from __future__ import annotations

import os
import time

from ...base.files import list_folder, remove
from ...base.scratch import remove_tree

PREFIX = "ptxcache-worker-"
OUTPUT = "output"  # all that the worker and its compiler print
# A symlink to a large file that the worker is writing elsewhere, and that must not outlive it.
UNFINISHED = "unfinished"
# A live worker modifies its directory in every job and exits when idle, and no job takes this many seconds.
_ORPHANED_AFTER = 6 * 3600


def remove_with_worker(scratch: str, path: str) -> None:
    """Have a large file that the worker is about to write elsewhere removed, if the worker ends before it is done."""
    os.symlink(path, f"{scratch}/{UNFINISHED}{os.urandom(8).hex()}")


def remove_scratch(scratch: str) -> None:
    for name in list_folder(scratch):
        if name.startswith(UNFINISHED):
            remove(os.path.realpath(f"{scratch}/{name}"))
    remove_tree(scratch)


def sweep_orphans(scratch: str) -> None:
    """Remove the directories of workers that were killed along with their parents."""
    with os.scandir(os.path.dirname(scratch)) as entries:
        for entry in entries:
            try:
                ours = entry.name.startswith(PREFIX) and os.path.exists(f"{entry.path}/{OUTPUT}")
                if ours and time.time() - entry.stat().st_mtime > _ORPHANED_AFTER:
                    remove_tree(entry.path)
            except OSError:
                continue
