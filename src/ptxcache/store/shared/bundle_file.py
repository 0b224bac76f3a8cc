"""A bundle as a shared tier, read in place."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import IO

from ...base.fingerprints import signature
from ..bundle import BadBundle, Bundle
from ..entry import newest_first
from .tier import Unreachable


class BundleTier:
    def __init__(self, path: str) -> None:
        self._path = path
        self._opened: tuple[tuple[int, object], Bundle] | None = None

    def _bundle(self) -> Bundle:
        state = os.getpid(), signature(self._path)  # a forked child would share the file's position
        if self._opened is None or self._opened[0] != state:
            try:
                self._opened = state, Bundle(self._path)
            except BadBundle as error:
                raise Unreachable(str(error)) from None
        return self._opened[1]

    def get(self, path: str) -> bytes | None:
        try:
            return self._bundle().read(path)
        except KeyError:
            return None
        except BadBundle as error:
            raise Unreachable(str(error)) from None

    def put(self, path: str, data: bytes) -> None:
        raise Unreachable("it is a file; write bundles with `ptxcache export`")

    def list(self, folder: str) -> list[str]:
        return self._bundle().members.get(folder.rpartition("/")[2], [])

    def walk(self, prefix: str = "") -> Iterable[tuple[str, str]]:
        members = self._bundle().members
        return [(key, name) for key in members if key.startswith(prefix) for name in newest_first(members[key])]

    def open(self, path: str) -> IO[bytes]:
        try:
            return self._bundle().open_start(path)
        except BadBundle as error:
            raise Unreachable(str(error)) from None

    def stat(self, path: str) -> tuple[int, float]:
        return self._bundle().size_of(path), os.path.getmtime(self._path)
