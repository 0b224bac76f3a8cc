"""Precompiled headers on disk: in the cache directory, or in a worker's own."""

from __future__ import annotations

import json
import os
import time
import zlib
from typing import TypedDict

from ...base.files import TEMP_PREFIX, remove, touch
from ...base.fingerprints import Signature, signature
from ...headers.facts import HeaderFacts
from ...store.side_files import DiskMemo, trim
from ..workers.scratch import UNFINISHED

_CHUNK = 1 << 20
# Marking a file as used changes its signature, and every worker then checks it again.
_MARK_EVERY = 60


class PchInfo(TypedDict):
    """What is known about one precompiled header. It is kept in the memo, under the same key."""

    checksum: int
    heap_size: int
    facts: HeaderFacts
    toolkit: str  # the packed `ToolkitList`, in hexadecimal


_checked: set[tuple[Signature | None, int]] = set()


def _checksum(path: str) -> int:
    """CRC-32, since it is several times quicker than SHA-256 over these hundreds of megabytes."""
    checksum = 0
    buffer = memoryview(bytearray(_CHUNK))
    with open(path, "rb", buffering=0) as file:
        while count := file.readinto(buffer):
            checksum = zlib.crc32(buffer[:count], checksum)
    return checksum


class PchFolder:
    def __init__(self, root: str, budget: int) -> None:
        self.root = root
        self.budget = budget

    def _path(self, key: str) -> str:
        return f"{self.root}/pch/{key}.pch"

    def lock_path(self, key: str) -> str:
        return f"{self.root}/locks/{key}{key}"

    def info(self, key: str) -> PchInfo | None:
        raw = DiskMemo(self.root).get(key) if os.path.exists(self._path(key)) else None
        return json.loads(raw) if raw else None

    def open_checked(self, key: str, info: PchInfo) -> int | None:
        """A descriptor of the file, if it is whole. Through that, it stays readable even if it is evicted."""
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

    def new_file(self, scratch: str) -> str:
        """A path to write one at. If the worker ends before `add`, the file goes with it."""
        name = os.urandom(8).hex()
        path = f"{self.root}/tmp/{TEMP_PREFIX}{name}.pch"
        os.makedirs(f"{self.root}/tmp", exist_ok=True)
        os.symlink(path, f"{scratch}/{UNFINISHED}{name}")
        return path

    def add(self, key: str, path: str, heap_size: int, facts: HeaderFacts, toolkit: bytes) -> None:
        import shutil

        info = PchInfo(checksum=_checksum(path), heap_size=heap_size, facts=facts, toolkit=toolkit.hex())
        os.makedirs(f"{self.root}/pch", exist_ok=True)
        trim(f"{self.root}/pch", max(0, self.budget - os.path.getsize(path)))
        shutil.move(path, self._path(key))
        DiskMemo(self.root).put(key, json.dumps(info).encode())
        _checked.add((signature(self._path(key)), info["checksum"]))
