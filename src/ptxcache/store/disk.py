"""A cache directory. docs/cache.md describes the layout."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator

from ..base.files import list_folder, remove, write_file
from ..base.fingerprints import Memo
from .entry import ROOT, candidate_name, identity_in, is_hex, key_folder, newest_first
from .journal import Journal, NoJournal, newer_half, summed
from .side_files import BLOCK, DiskMemo, ReadOnlyMemo

_LAST_STAMP = 16**12 - 1


def disk_size(length: int) -> int:
    """What an entry costs the disk: its own blocks, and one for its folder."""
    blocks = (length + BLOCK - 1) // BLOCK
    return (blocks + 1) * BLOCK


class Store:
    """Entries in folders by key, with the bookkeeping beside them."""

    keeps_entries = True

    def __init__(self, directory: str, max_size: int = 0) -> None:
        self.directory = directory
        self.max_size = max_size  # 0 for no limit
        self.root = f"{directory}/{ROOT}"
        self.memo: Memo = DiskMemo(self.root, max_size)
        self.counts = Journal(self.root, "counts", 128 << 10, summed)
        self.misses = Journal(self.root, "misses", 128 << 10, newer_half)
        self.recent = Journal(self.root, "recent", 512 << 10, newer_half)
        self.order_index = Journal(self.root, "order-index", 256 << 10, newer_half)
        # The running total of the cache's size. Every write reads this journal, so it is kept short.
        self.ledger = Journal(self.root, "size", 2 << 10, summed)

    def path(self, key: str, name: str) -> str:
        return f"{self.directory}/{key_folder(key)}/{name}"

    def names(self, key: str) -> list[str]:
        """A key's candidates, newest first. Raises OSError if the cache cannot be read."""
        try:
            return newest_first(os.listdir(f"{self.directory}/{key_folder(key)}"))
        except FileNotFoundError:
            return []

    def shards(self, prefix: str = "") -> list[str]:
        """The folders that group keys by their first two digits."""
        names = sorted(list_folder(f"{self.root}/entries"))
        return [f"{self.root}/entries/{name}" for name in names if is_hex(name, 2) and name.startswith(prefix[:2])]

    def walk(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        """(key, name) of every entry whose key starts with `prefix`."""
        for shard in self.shards(prefix):
            for key in sorted(list_folder(shard)):
                if is_hex(key, 64) and key.startswith(prefix):
                    for name in newest_first(list_folder(f"{shard}/{key}")):
                        yield key, name

    def _newest_name(self, identity: str, others: list[str]) -> str:
        stamp = time.time_ns() // 1_000_000
        if others:  # the machine that wrote the others may have a clock that is ahead of ours
            stamp = max(stamp, int(others[0][:12], 16) + 1)
        return candidate_name(min(stamp, _LAST_STAMP), identity)

    def put(self, key: str, identity: str, raw: bytes) -> None:
        """Add a candidate as the key's newest. Raises OSError."""
        older = self.names(key)
        new_name = self._newest_name(identity, older)
        # Count before writing. A crash in between then overstates the size, which the next scan corrects.
        self.ledger.append(f"bytes {disk_size(len(raw))}")
        write_file(self.path(key, new_name), raw, f"{self.root}/tmp")
        for name in older:
            if identity_in(name) == identity and name != new_name:
                self.discard(key, name)

    def promote(self, key: str, name: str, names: list[str]) -> None:
        """Make one of a key's candidates the first that is tried, if this user may."""
        try:
            os.rename(self.path(key, name), self.path(key, self._newest_name(identity_in(name), names)))
        except OSError:
            pass

    def discard(self, key: str, name: str) -> bool:
        path = self.path(key, name)
        removed = remove(path)
        try:
            os.rmdir(os.path.dirname(path))
        except OSError:
            pass
        return removed


class ReadOnlyStore(Store):
    """Reads a cache directory, and changes nothing in it."""

    keeps_entries = False

    def __init__(self, directory: str) -> None:
        super().__init__(directory)
        self.memo = ReadOnlyMemo(self.root)
        self.counts = self.misses = self.recent = self.order_index = self.ledger = NoJournal()

    def put(self, key: str, identity: str, raw: bytes) -> None:
        pass

    def promote(self, key: str, name: str, names: list[str]) -> None:
        pass

    def discard(self, key: str, name: str) -> bool:
        return False


class EmptyStore(ReadOnlyStore):
    """The store of a call that bypasses the cache: it has nothing, and keeps nothing."""

    def __init__(self) -> None:
        super().__init__(os.devnull)

    def names(self, key: str) -> list[str]:
        return []
