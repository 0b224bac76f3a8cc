"""A shared tier in a directory: one that `push` filled, or that is itself a cache."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

from ...base.files import OPEN_FLAGS, read_file, write_file
from ..disk import Store
from .tier import Unreachable


class DirectoryTier:
    def __init__(self, directory: str) -> None:
        self._store = Store(directory)
        self._directory = directory

    def get(self, path: str) -> bytes | None:
        try:
            return read_file(f"{self._directory}/{path}")
        except FileNotFoundError:
            return None

    def put(self, path: str, data: bytes) -> None:
        write_file(f"{self._directory}/{path}", data, f"{self._store.root}/tmp")

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._directory}/{path}")
        with suppress(OSError):  # it is not empty
            os.rmdir(os.path.dirname(f"{self._directory}/{path}"))

    def list(self, folder: str) -> list[str]:
        try:
            return os.listdir(f"{self._directory}/{folder}")
        except FileNotFoundError:
            if not os.path.isdir(self._directory):
                raise Unreachable("there is no such directory or bundle") from None
            return []

    def walk(self, prefix: str = "") -> Iterable[tuple[str, str]]:
        return self._store.walk(prefix)

    def open(self, path: str) -> IO[bytes]:
        return open(os.open(f"{self._directory}/{path}", os.O_RDONLY | OPEN_FLAGS), "rb")

    def stat(self, path: str) -> tuple[int, float]:
        status = os.stat(f"{self._directory}/{path}")
        return status.st_size, status.st_mtime
