"""A cache directory. docs/cache.md describes the layout."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterator
from zlib import crc32

from ..base.files import list_folder, read_file, remove, touch, write_file
from .entry import candidate_name, is_hex, key_folder, newest_first
from .journal import Journal, newer_half

# All that we write is under this one name, which also keeps later formats apart.
ROOT = "ptxcache-v1"
_BLOCK = 4096


def disk_size(length: int) -> int:
    """What an entry costs the disk: its own blocks and one for its folder."""
    return -(-length // _BLOCK) * _BLOCK + _BLOCK


def totals(lines: list[str]) -> dict[str, int]:
    """The sums of a journal whose lines are `name number name number ...`."""
    sums: dict[str, int] = {}
    for line, times in Counter(lines).items():
        words = line.split()
        for name, number in zip(words[::2], words[1::2], strict=False):
            if number.removeprefix("-").isdecimal():
                sums[name] = sums.get(name, 0) + times * int(number)
    return sums


def _summed(lines: list[str]) -> list[str]:
    return [" ".join(f"{name} {number}" for name, number in totals(lines).items())]


class DiskNotes:
    """Facts about this machine's compilers and headers, one file each."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._known: dict[str, bytes] = {}

    def get(self, name: str) -> bytes | None:
        if name not in self._known:
            try:
                raw = read_file(path := f"{self._root}/notes/{name}")
            except OSError:
                return None
            if raw[:8] != b"%08x" % crc32(name.encode() + raw[8:]):
                return None
            touch(path)
            self._known[name] = raw[8:]
        return self._known[name]

    def put(self, name: str, fact: bytes) -> None:
        self._known[name] = fact
        try:
            sealed = b"%08x%s" % (crc32(name.encode() + fact), fact)
            write_file(f"{self._root}/notes/{name}", sealed, f"{self._root}/tmp")
        except OSError:
            pass


class Folder:
    """Entries in folders by key: the part that a local cache and a shared directory have in common."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.root = f"{directory}/{ROOT}"

    def path(self, key: str, name: str) -> str:
        return f"{self.root}/{key_folder(key)}/{name}"

    def names(self, key: str) -> list[str]:
        """A key's candidates, newest first."""
        try:
            return newest_first(os.listdir(f"{self.root}/{key_folder(key)}"))
        except FileNotFoundError:
            return []

    def shards(self, prefix: str = "") -> list[str]:
        names = sorted(list_folder(f"{self.root}/entries"))
        return [f"{self.root}/entries/{n}" for n in names if is_hex(n, 2) and n.startswith(prefix[:2])]

    def walk(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        """(key, name) of every entry whose key starts with `prefix`."""
        for shard in self.shards(prefix):
            for key in sorted(list_folder(shard)):
                if is_hex(key, 64) and key.startswith(prefix):
                    for name in newest_first(list_folder(f"{shard}/{key}")):
                        yield key, name


class Store(Folder):
    def __init__(self, directory: str) -> None:
        super().__init__(directory)
        self.notes = DiskNotes(self.root)
        self.counts = Journal(self.root, "counts", 128 << 10, _summed)
        self.misses = Journal(self.root, "misses", 128 << 10, newer_half)
        self.recent = Journal(self.root, "recent", 512 << 10, newer_half)
        # Read at every write, so kept short.
        self.ledger = Journal(self.root, "size", 2 << 10, _summed)

    def put(self, key: str, identity: str, raw: bytes) -> None:
        """Add a candidate as the key's newest. Raises OSError."""
        older = self.names(key)
        stamp = max([time.time_ns() // 1_000_000, *(int(name[:12], 16) + 1 for name in older[:1])])
        # Counted first: a crash in between then overstates the size, which the next scan mends.
        self.ledger.append(f"bytes {disk_size(len(raw))}")
        path = self.path(key, candidate_name(min(stamp, 16**12 - 1), identity))
        write_file(path, raw, f"{self.root}/tmp")
        for name in older:
            if name.endswith(identity) and not path.endswith(name):
                self.discard(key, name)

    def discard(self, key: str, name: str) -> bool:
        path = self.path(key, name)
        removed = remove(path)
        try:
            os.rmdir(os.path.dirname(path))
        except OSError:
            pass
        return removed
