"""Locks only save work: whatever goes wrong with one, the caller goes on without it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..base import log
from ..base.files import make_folders, remove
from ..base.threads import check_cancelled

if TYPE_CHECKING:
    from filelock import BaseFileLock

# Most builds take fewer seconds than this. After that long, the user is told what we are waiting for.
SAY_SO_AFTER = 15.0
# No sane build takes this long, so the lock's holder must be suspended or disconnected.
GIVE_UP_AFTER = 600.0
_POLL = 0.01
# For each lock that is held, its process and its thread.
_holders: dict[str, tuple[int, int]] = {}


def _try_lock(path: str) -> BaseFileLock | None:
    """The lock, or None while someone else has it. Raises OSError where locks do not work."""
    import filelock

    make_folders(os.path.dirname(path))
    # A soft lock is a bare file, which a killed holder would leave locked.
    lock = filelock.FileLock(path, fallback_to_soft=False, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        return None
    return lock


def _wait_for(path: str, what: str, wait: bool) -> BaseFileLock | None:
    started = time.monotonic()
    said = False
    while (lock := _try_lock(path)) is None and wait:
        waited = time.monotonic() - started
        if waited > GIVE_UP_AFTER:
            break
        if waited > SAY_SO_AFTER and not said:
            said = True
            log.warn(f"waiting for another process that is building {what}")
        check_cancelled()
        time.sleep(min(0.25, _POLL + waited / 50))
    return lock


@contextmanager
def locked(path: str, what: str = "", wait: bool = True) -> Iterator[bool]:
    """Hold the lock at `path` if that can be done. Yields False only if it is still held elsewhere."""
    owner = os.getpid()
    holder = owner, threading.get_ident()
    if wait and _holders.get(path) == holder:  # the work under the lock has asked for the same thing
        yield False
        return
    lock = None
    free = True
    try:
        lock = _wait_for(path, what, wait)
        free = lock is not None
    # The last is for a Python that is ending, where `filelock` can be imported only in part.
    except (OSError, NotImplementedError, RuntimeError, ImportError, AttributeError) as error:
        remove(path)
        log.trace(f"going on without the lock {path}: {error}")
    try:
        if lock is not None:
            _holders[path] = holder
        yield free
    finally:
        if lock is not None and os.getpid() == owner:
            _holders.pop(path, None)
            # Removing the file is safe: a waiter that locks the removed file still repeats its lookup, and finds our
            # entry.
            remove(path)
            try:
                lock.release()
            except OSError:
                pass
