"""Shared tiers: places that are read after a local miss, and written only on request."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator

from ...base import log
from ...base.files import read_file, write_file
from ..disk import ROOT, Folder
from ..entry import key_folder, newest_first

# For each wait on the network. About what a heavy compile costs: waiting longer would be no gain.
TIMEOUT = 2.0
# A tier that failed is left alone this long, so that it costs one timeout and not one per kernel.
_REST = 300.0
# A wrong server must not keep us busy with an endless list.
_MAX_CANDIDATES = 64


class Unreachable(OSError):
    """A tier does not answer, or not as it should. The text never holds a credential."""


def redacted(location: str) -> str:
    """A URL without its user, password, query and fragment."""
    scheme, mark, rest = location.partition("://")
    if not mark:
        return location
    return f"{scheme}://{rest.partition('?')[0].partition('#')[0].rpartition('@')[2]}"


class Tier:
    """Two methods, `get` and `put`, on paths like those in a cache directory."""

    def __init__(self, location: str) -> None:
        self.name = redacted(location)
        self._resting_until = 0.0

    def get(self, path: str) -> bytes | None:
        """None if there is no such file. Raises OSError for any other failure."""
        raise NotImplementedError

    def put(self, path: str, data: bytes) -> None:
        raise NotImplementedError

    def names(self, key: str) -> list[str]:
        """A key's candidates, newest first. HTTP cannot list, so `push` keeps an index beside them."""
        return newest_first((self.get(f"{ROOT}/{key_folder(key)}.index") or b"").decode("latin-1").split())

    def listed(self, key: str) -> list[str]:
        """The candidates that are there, whatever the index says, as far as this tier can tell."""
        return []

    def everything(self) -> Iterator[bytes]:
        """Every entry, if they are cheap to go through."""
        return iter(())

    def complain(self, problem: str) -> None:
        log.warn_once(("tier", self.name), f"shared cache {self.name}: {problem}; going on without it")

    def candidates(self, key: str) -> Iterator[tuple[str, bytes]]:
        """(name, unverified bytes), newest first. A failure ends the list, with one warning."""
        if time.monotonic() < self._resting_until:
            return
        try:
            for name in self.names(key)[:_MAX_CANDIDATES]:
                if (raw := self.get(f"{ROOT}/{key_folder(key)}/{name}")) is not None:
                    yield name, raw
        except OSError as error:
            self._resting_until = time.monotonic() + _REST
            self.complain(error.strerror or str(error))


class PathTier(Tier):
    """A directory that `push` filled, or that is itself a cache."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._folder = Folder(location)

    def get(self, path: str) -> bytes | None:
        try:
            return read_file(f"{self.name}/{path}")
        except FileNotFoundError:
            return None

    def put(self, path: str, data: bytes) -> None:
        write_file(f"{self.name}/{path}", data, f"{self._folder.root}/tmp")

    def names(self, key: str) -> list[str]:
        names = self._folder.names(key)
        if not names and not os.path.isdir(self.name):
            raise Unreachable("there is no such directory or bundle")
        return names

    def listed(self, key: str) -> list[str]:
        return self._folder.names(key)

    def everything(self) -> Iterator[bytes]:
        for key, _ in self._folder.walk():
            yield from (raw for _, raw in self.candidates(key))


class _Unusable(Tier):
    def __init__(self, location: str, why: str) -> None:
        super().__init__(location)
        self._why = why

    def get(self, path: str) -> bytes | None:
        raise Unreachable(self._why)

    def put(self, path: str, data: bytes) -> None:
        raise Unreachable(self._why)


_open: dict[str, Tier] = {}


def open_tier(location: str) -> Tier:
    """Never fails: whatever is wrong with a location shows when it is used."""
    scheme, mark, rest = location.partition("://")
    if not mark or scheme == "file":
        if mark:
            from urllib.parse import unquote

            location = unquote(rest)
        if os.path.isfile(location):
            from ..bundle import BundleTier

            return BundleTier(location)
        return PathTier(location)
    if location not in _open:  # one per process, so that a dead server costs one timeout in all
        if scheme in ("http", "https"):
            from .http import HttpTier

            _open[location] = HttpTier(location)
        elif scheme in ("s3", "gs", "az", "abfs", "abfss"):
            from .cloud import CloudTier

            _open[location] = CloudTier(location)
        else:
            _open[location] = _Unusable(location, f"{scheme}:// is not one of http, https, s3, gs and az")
    return _open[location]
