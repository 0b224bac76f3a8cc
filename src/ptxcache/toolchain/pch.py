"""Precompiled headers on disk: in the cache directory, or in a worker's own."""

from __future__ import annotations

import json
import os
import time
import zlib
from contextlib import AbstractContextManager
from typing import TypedDict

from ..base.files import TEMP_PREFIX, make_folders, remove, touch
from ..base.fingerprints import Memo, ProcessMemo, Signature, signature
from ..store.disk import Store
from ..store.eviction import after_write
from ..store.locks import locked
from ..store.side_files import DiskMemo, pch_budget, trim
from ..watching.trace import Event

_CHUNK = 1 << 20
# Marking a file as used changes its signature, and every worker then checks it again.
_MARK_EVERY = 60


class PchSettings(TypedDict):
    """Tells a worker where precompiled headers may be kept."""

    directory: str | None  # the cache; None to keep them only for the worker's life
    max_size: int


class PchInfo(TypedDict):
    """What is known about one precompiled header. It is kept in the memo, under the same key."""

    checksum: int
    heap_size: int
    events: list[Event]  # what NVRTC touched while making the precompiled header


_checked: set[tuple[Signature | None, int]] = set()


def _checksum(path: str) -> int:
    """CRC-32, since it is several times quicker than SHA-256 over these hundreds of megabytes."""
    checksum = 0
    buffer = memoryview(bytearray(_CHUNK))
    with open(path, "rb", buffering=0) as file:
        while count := file.readinto(buffer):
            checksum = zlib.crc32(buffer[:count], checksum)
    return checksum


_workers_history = ProcessMemo()


class PchFolder:
    """Precompiled headers in a worker's own directory."""

    def __init__(self, root: str, budget: int) -> None:
        self.root = root
        self.budget = budget
        self.history: Memo = _workers_history  # the last outcome for each include prefix

    def _path(self, key: str) -> str:
        return f"{self.root}/pch/{key}.pch"

    def making(self, key: str) -> AbstractContextManager[bool]:
        """The lock for making a precompiled header. Yields False at once if another process holds the lock."""
        return locked(f"{self.root}/locks/{key}{key}", wait=False)

    def info(self, key: str) -> PchInfo | None:
        raw = DiskMemo(self.root).get(key) if os.path.exists(self._path(key)) else None
        return json.loads(raw) if raw else None

    def open_checked(self, key: str, info: PchInfo) -> int | None:
        """Open the file if it is intact and this user's.

        The descriptor keeps the file readable even if it is evicted.
        """
        try:
            descriptor = os.open(self._path(key), os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return None
        path = f"/proc/self/fd/{descriptor}"
        status = os.fstat(descriptor)
        # The file is an image of the compiler's memory, so another user's could run any code in it.
        if status.st_uid == os.geteuid():
            if time.time() - status.st_mtime > _MARK_EVERY:
                touch(path)
            state = signature(path), info["checksum"]
            if state in _checked or _checksum(path) == info["checksum"]:
                _checked.add(state)
                return descriptor
            self.discard(key)
        os.close(descriptor)
        return None

    def discard(self, key: str) -> None:
        remove(self._path(key))

    def new_file(self) -> str:
        """A temporary path at which to write a precompiled header, before passing it to `add`."""
        make_folders(f"{self.root}/tmp")
        return f"{self.root}/tmp/{TEMP_PREFIX}{os.urandom(8).hex()}.pch"

    def add(self, key: str, path: str, heap_size: int, events: list[Event]) -> None:
        import shutil

        info = PchInfo(checksum=_checksum(path), heap_size=heap_size, events=events)
        make_folders(f"{self.root}/pch")
        trim(f"{self.root}/pch", max(0, self.budget - os.path.getsize(path)))
        shutil.move(path, self._path(key))
        DiskMemo(self.root).put(key, json.dumps(info).encode())
        _checked.add((signature(self._path(key)), info["checksum"]))


class CachePchFolder(PchFolder):
    """Precompiled headers in a cache directory, where they count towards its size limit."""

    def __init__(self, directory: str, max_size: int) -> None:
        self._store = Store(directory, max_size)
        super().__init__(self._store.root, pch_budget(max_size))
        self.history = self._store.memo

    def add(self, key: str, path: str, heap_size: int, events: list[Event]) -> None:
        self._store.ledger.append(f"bytes {os.path.getsize(path)}")
        super().add(key, path, heap_size, events)
        after_write(self._store)
