"""Keeps a cache directory within its limit and free of litter. Removes only names that we make."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from ..base.files import TEMP_PREFIX, list_folder, remove
from .disk import Store, disk_size, totals
from .entry import is_hex
from .locks import locked

# Evicting down to this share of the limit leaves room for many writes before the next scan.
_LOW_WATER = 0.85
_DAY = 86_400
# No write takes this long, so an older temporary file has lost its writer.
_ABANDONED = 600
_UNUSED_NOTE = 30 * _DAY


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
    excess, victims = sum(entry.size for entry in entries) - limit, []
    for entry in sorted(entries):
        if excess <= 0:
            break
        victims.append(entry)
        excess -= entry.size
    return victims


def _older(path: str, seconds: float) -> bool:
    try:
        return time.time() - os.lstat(path).st_mtime >= seconds
    except OSError:
        return False


def sweep_litter(store: Store, age: float = _ABANDONED) -> None:
    """Remove what killed processes left. Both folders are almost always empty."""
    for name in list_folder(f"{store.root}/tmp"):
        if name.startswith(TEMP_PREFIX) and _older(f"{store.root}/tmp/{name}", age):
            remove(f"{store.root}/tmp/{name}")
    for name in list_folder(f"{store.root}/locks"):
        if is_hex(name, 64) and _older(path := f"{store.root}/locks/{name}", age):
            with locked(path, wait=False) as free:
                if free:
                    remove(path)


def sweep(store: Store, everything: bool = False) -> None:
    sweep_litter(store, 0 if everything else _ABANDONED)
    for name in list_folder(f"{store.root}/notes"):
        if is_hex(name, 32) and (everything or _older(f"{store.root}/notes/{name}", _UNUSED_NOTE)):
            remove(f"{store.root}/notes/{name}")
    for shard in store.shards():
        for name in list_folder(shard):
            if everything and is_hex(name.removesuffix(".index"), 64) and name.endswith(".index"):
                remove(f"{shard}/{name}")
            elif is_hex(name, 64):
                _remove_if_empty(f"{shard}/{name}")
        _remove_if_empty(shard)
    if everything:
        for journal in (store.counts, store.misses, store.recent, store.ledger):
            remove(journal.path)
        for folder in ("tmp", "locks", "notes", "entries", ""):
            _remove_if_empty(f"{store.root}/{folder}")


def _remove_if_empty(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError:
        pass


def forget_size(store: Store) -> None:
    """After entries were removed: the next write counts what is left."""
    remove(store.ledger.path)


def _within(store: Store, limit: int) -> bool:
    """Whether the ledger says, credibly, that nothing needs doing."""
    raw, lines = store.ledger.raw(), store.ledger.lines()
    sums = totals(lines)
    # A daily count mends whatever drift lost appends have caused.
    trusted = len(lines) == raw.count(b"\n") and 0 <= time.time() - sums.get("counted", 0) < _DAY
    return trusted and not 0 < limit < sums.get("bytes", 0)


def after_write(store: Store, limit: int) -> None:
    """Evict if the cache may have outgrown `limit`. Usually this reads one short file."""
    sweep_litter(store)
    while not _within(store, limit):
        with locked(f"{store.root}/locks/{'0' * 64}", wait=False) as free:
            if not free:  # whoever is counting looks at the ledger again when done
                return
            # Writes from here on add to the new ledger, so some are counted twice and none is missed.
            store.ledger.rewrite(lambda _: [])
            entries = list(scan(store))
            size = sum(entry.size for entry in entries)
            if 0 < limit < size:
                newest = max(entries).size
                for entry in least_used(entries, min(limit, max(newest, int(limit * _LOW_WATER)))):
                    size -= entry.size * store.discard(entry.key, entry.name)
            sweep(store)
            store.ledger.append(f"counted {int(time.time())} bytes {size}")
        if 0 < limit < size or totals(store.ledger.lines()).get("bytes", 0) <= size:
            return
