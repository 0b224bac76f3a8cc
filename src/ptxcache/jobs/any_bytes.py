"""`ptxcache.cached`: the bytes that any function makes."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from hashlib import file_digest
from pathlib import Path

from ..base.fingerprints import signature
from ..base.keys import ANY_TARGET, BYTES, Description, digest, key_of
from ..base.miss import Miss, Reason
from ..cache.job import Context, Job
from ..store.entry import Entry
from .entries import make_entry

# The keys and results that PTXCACHE_VERIFY has checked. A `make` can call `cached`, and would check its parts again.
_verified: set[tuple[str, str]] = set()


def _state_of(path: str) -> object:
    """Differs after any change to the file, or to a symbolic link on the way to it."""
    links = [part.lstat() for part in (Path(path), *Path(path).parents) if part.is_symlink()]
    return signature(path), [(link.st_ino, link.st_ctime_ns) for link in links]


def _digest_of(path: str) -> str:
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is not a regular file")
    with open(path, "rb") as file:
        return file_digest(file, "sha256").hexdigest()


class BytesJob(Job):
    compiler = "cached"

    def __init__(self, text: bytes, make: Callable[[], bytes], name: str, paths: Sequence[str]) -> None:
        self.source = text
        self.make = make
        self.name = name
        self.paths = paths
        self.states = list(map(_state_of, paths))
        self.digests = list(map(_digest_of, paths))
        self.key = key_of(bytes1=[digest(text)], file=self.digests)

    def describe(self) -> Description:
        files: dict[str, list[str]] = {}
        for path, contents in zip(self.paths, self.digests, strict=True):
            files.setdefault(f"`{os.path.basename(path)}`", []).append(contents[:16])
        return {
            "name": self.name,
            "arch": ANY_TARGET,
            "output": BYTES,
            "source": digest(self.source)[:16],
            "options": [],
            "more": files,
        }

    def check(self, entry: Entry, context: Context) -> Miss | None:
        return None  # everything that the result depends on is in the key

    def _files_are_unchanged(self) -> bool:
        return list(map(_state_of, self.paths)) == self.states and list(map(_digest_of, self.paths)) == self.digests

    def agrees_with_new_result(self, entry: Entry, context: Context) -> bool:
        subject = self.key, digest(entry.data)
        if subject in _verified:
            return True
        new = self.run(context)
        if new.data == entry.data:
            _verified.add(subject)
        return new.data == entry.data or new.not_stored is not None

    def run(self, context: Context) -> Entry:
        started = time.monotonic()
        data = self.make()
        if not isinstance(data, (bytes, bytearray, memoryview)):
            raise TypeError(f"make() must return bytes, not {type(data).__name__}")
        entry = make_entry(self, BYTES, bytes(data), milliseconds=int((time.monotonic() - started) * 1000))
        if not self._files_are_unchanged():
            entry.not_stored = Miss(Reason.CHANGED, "one of its files changed while it was made")
        return entry
