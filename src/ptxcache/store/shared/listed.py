"""A cloud tier as one listing showed it, for the commands that look through a whole tier."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import IO

from ..entry import ROOT, is_candidate_name, is_hex, key_folder
from .tier import ManagedTier


class ListedTier:
    def __init__(self, tier: ManagedTier, prefix: str = "") -> None:
        """Only keys that start with `prefix` need to be listed. Raises OSError."""
        self.get = tier.get
        self.put = tier.put
        self.delete = tier.delete
        self.list = tier.list
        folder = f"{ROOT}/entries/{prefix[:2]}" if len(prefix) >= 2 else f"{ROOT}/entries"
        self._files = {path: (size, written) for path, size, written in tier.files(folder)}

    def walk(self, prefix: str = "") -> Iterable[tuple[str, str]]:
        for path in self._files:
            key, name = path.split("/")[-2:]
            is_entry = is_hex(key, 64) and is_candidate_name(name) and path == f"{key_folder(key)}/{name}"
            if is_entry and key.startswith(prefix):
                yield key, name

    def open(self, path: str) -> IO[bytes]:
        return io.BytesIO(self.get(path) or b"")

    def stat(self, path: str) -> tuple[int, float]:
        return self._files[path]
