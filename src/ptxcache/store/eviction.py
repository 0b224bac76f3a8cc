"""Keeps a cache directory within its size limit, and removes leftover files. Only files with our names are removed."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from ..base.config import NATIVE
from ..base.files import TEMP_PREFIX, is_older, list_folder, remove
from ..base.scratch import remove_tree
from . import unsent
from .disk import Store, disk_size
from .entry import is_hex
from .journal import totals
from .locks import locked
from .side_files import BUDGETS, LAUNCHERS, side_size, trim

# Eviction goes down to this share of the limit, so that many writes can follow before the next scan.
_LOW_WATER = 0.85
_DAY = 86_400
# No write takes this many seconds, so the process that wrote an older temporary file is gone.
_ABANDONED = 600
_UNUSED_MEMO = 30 * _DAY
# 0.3.0's libraries were called `exec` and `nvrtc`.
_NATIVE_LIBRARY = r"((catch|watch)-\w+|exec|nvrtc)-[0-9a-f]{16}-[0-9a-f]{32}\.so"


class Stored(NamedTuple):
    used: float
    key: str
    name: str
    size: int


def scan(store: Store, prefix: str = "") -> Iterator[Stored]:
    for key, name in store.walk(prefix):
        try:
            status = os.stat(store.path(key, name))
        except OSError:
            continue
        yield Stored(status.st_mtime, key, name, disk_size(status.st_size))


def least_used(entries: list[Stored], limit: int) -> list[Stored]:
    """The entries that must go for the rest to fit in `limit`."""
    excess = sum(entry.size for entry in entries) - limit
    victims = []
    for entry in sorted(entries):
        if excess <= 0:
            break
        victims.append(entry)
        excess -= entry.size
    return victims


def remove_leftovers(store: Store, age: float = _ABANDONED) -> None:
    """Remove the temporary files and locks that killed processes left. Both folders are almost always empty."""
    for name in list_folder(f"{store.root}/tmp"):
        if name.startswith(TEMP_PREFIX) and is_older(f"{store.root}/tmp/{name}", age):
            remove(f"{store.root}/tmp/{name}")
            remove_tree(f"{store.root}/tmp/{name}")  # a run's folder, which is touched while it is in use
    for name in list_folder(f"{store.root}/locks"):
        if is_hex(name, 64) and is_older(path := f"{store.root}/locks/{name}", age):
            with locked(path, wait=False) as free:
                if free:
                    remove(path)


def sweep(store: Store, everything: bool = False) -> None:
    """Remove leftovers, long-unused memo files and empty folders. With `everything`, remove all but the entries."""
    remove_leftovers(store, 0 if everything else _ABANDONED)
    for name in list_folder(f"{store.root}/notes"):
        if is_hex(name, 32) and (everything or is_older(f"{store.root}/notes/{name}", _UNUSED_MEMO)):
            remove(f"{store.root}/notes/{name}")
    unsent.remove_notes(store, 0 if everything else _UNUSED_MEMO)
    for shard in store.shards():
        for name in list_folder(shard):
            if everything and is_hex(name[:64], 64) and name[64:] in (".index", ".next"):
                remove(f"{shard}/{name}")
            elif is_hex(name, 64):
                _remove_if_empty(f"{shard}/{name}")
        _remove_if_empty(shard)
    if everything:
        _remove_launchers(store)
        _remove_native_libraries(store)
        for folder in BUDGETS:
            trim(f"{store.root}/{folder}", 0)
        for journal in (store.counts, store.misses, store.recent, store.order_index, store.ledger):
            remove(journal.path)
        for folder in ("tmp", "locks", "notes", unsent.FOLDER, *BUDGETS, "entries", ""):
            _remove_if_empty(f"{store.root}/{folder}")


def _remove_launchers(store: Store) -> None:
    """Remove the scripts through which PyTorch's builds call the launcher. They are written again when needed."""
    folder = f"{store.directory}/{LAUNCHERS}"
    for name in list_folder(folder):
        if is_hex(name, 16):
            remove(f"{folder}/{name}/nvcc")
            _remove_if_empty(f"{folder}/{name}")
    _remove_if_empty(folder)


def _remove_native_libraries(store: Store) -> None:
    """Remove the built C hooks, except those that are preloaded into this process: its parent will need them again."""
    folder = f"{store.directory}/{NATIVE}"
    for name in list_folder(folder):
        is_in_use = name in os.environ.get("LD_PRELOAD", "")
        if re.fullmatch(_NATIVE_LIBRARY, name) and not is_in_use:
            remove(f"{folder}/{name}")
    _remove_if_empty(folder)


def _remove_if_empty(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError:
        pass


def forget_size(store: Store) -> None:
    """Drop the running total after entries were removed, so that the next write counts what is left."""
    remove(store.ledger.path)


def _surely_within_limit(store: Store) -> bool:
    """Whether the running total is intact, was recounted within a day, and is within the limit."""
    lines = store.ledger.lines()
    sums = totals(lines)
    undamaged = len(lines) == store.ledger.raw().count(b"\n")
    # A daily recount corrects any drift that lost appends have caused.
    counted_today = 0 <= time.time() - sums.get("counted", 0) < _DAY
    return undamaged and counted_today and not 0 < store.max_size < sums.get("bytes", 0)


def _count_and_evict(store: Store) -> int:
    """Measure the cache, and evict if it is over the limit. Returns the size of what is left."""
    limit = store.max_size
    entries = list(scan(store))
    side = side_size(store.root, trim_for=limit)
    size = side + sum(entry.size for entry in entries)
    if entries and 0 < limit < size:
        newest_size = max(entries).size
        target = min(limit, max(newest_size, int(limit * _LOW_WATER) - side))
        for entry in least_used(entries, target):
            if store.discard(entry.key, entry.name):
                size -= entry.size
    return size


def after_write(store: Store) -> None:
    """Evict if the cache may have outgrown its limit. Usually this reads one short file."""
    remove_leftovers(store)
    while not _surely_within_limit(store):
        with locked(f"{store.root}/locks/{'0' * 64}", wait=False) as free:
            if not free:  # the process that holds the lock checks the ledger again when it is done
                return
            # Writes from here on add to the new ledger, so some are counted twice and none is missed.
            store.ledger.rewrite(lambda _: [])
            size = _count_and_evict(store)
            sweep(store)
            store.ledger.append(f"counted {int(time.time())} bytes {size}")
        cannot_shrink = 0 < store.max_size < size
        others_wrote_meanwhile = totals(store.ledger.lines()).get("bytes", 0) > size
        if cannot_shrink or not others_wrote_meanwhile:
            return
