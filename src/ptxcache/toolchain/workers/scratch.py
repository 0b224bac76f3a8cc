"""A worker's own directory, which goes when the worker does."""

from __future__ import annotations

import ctypes
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...base.files import list_folder, remove

PREFIX = "ptxcache-worker-"
OUTPUT = "output"  # all that the worker and its compiler print
# A symlink to a large file that the worker is writing elsewhere, and that must not outlive it.
UNFINISHED = "unfinished"
# A live worker changes its directory at every job and leaves when idle, and no job takes this long.
_ORPHANED_AFTER = 6 * 3600


@contextmanager
def captured_output(scratch: str) -> Iterator[str]:
    """Send what a library in this process prints to a file of its own. Yields that file's path."""
    path = f"{scratch}/printed{os.getpid()}"
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with open(path, "wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        yield path
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)


def remove_scratch(scratch: str) -> None:
    for name in list_folder(scratch):
        if name.startswith(UNFINISHED):
            remove(os.path.realpath(f"{scratch}/{name}"))
    shutil.rmtree(scratch, ignore_errors=True)


def sweep_orphans(scratch: str) -> None:
    """Remove the directories of workers that were killed along with their parents."""
    with os.scandir(os.path.dirname(scratch)) as entries:
        for entry in entries:
            try:
                ours = entry.name.startswith(PREFIX) and os.path.exists(f"{entry.path}/{OUTPUT}")
                if ours and time.time() - entry.stat().st_mtime > _ORPHANED_AFTER:
                    shutil.rmtree(entry.path, ignore_errors=True)
            except OSError:
                continue
