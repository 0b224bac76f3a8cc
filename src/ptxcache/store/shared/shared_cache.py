"""Adds to any tier what they all need: the index of a key's candidates, and giving up on a tier that fails."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextvars import copy_context
from urllib.parse import urlsplit

from ...base import log
from ...base.lazy import lazy_property
from ..entry import key_folder, newest_first
from .schemes import make_tier
from .tier import LocalTier, Tier, Unreachable, is_patient

# A tier that failed is left alone this long, so that it costs one timeout and not one per kernel.
_REST = 300.0
# A wrong server must not keep us busy with an endless list.
_MAX_INDEXED = 1024
# A tier is dropped once it has cost this many seconds more than it has saved, unless it answers promptly.
_LOSS_ALLOWED = 2.5
_PROMPT = 0.25


def redacted(location: str) -> str:
    """For display only: a URL without its user, password, query and fragment."""
    if "://" not in location:
        return location
    try:
        url = urlsplit(location)
    except ValueError:
        return f"{location.partition('://')[0]}://..."
    user, _, host = url.netloc.rpartition("@")
    if url.scheme in ("abfs", "abfss", "az") and user and ":" not in user:  # there it is the container's name
        host = url.netloc
    # A password with a bare slash in it looks like a port and a path.
    if "@" in url.path and ":" in host and not host.rpartition(":")[2].isdigit():
        return f"{url.scheme}://...@{url.path.rpartition('@')[2]}"
    return f"{url.scheme}://{host}{url.path}"


def index_path(key: str) -> str:
    return f"{key_folder(key)}.index"


class SharedCache:
    def __init__(self, location: str) -> None:
        """Never fails: whatever is wrong with a location shows when it is used."""
        self.location = location
        self.name = redacted(location)
        self._resting_until = 0.0
        self._failure = ""
        self._lookups = 0
        self._seconds_spent = 0.0
        self._seconds_saved = 0.0

    @lazy_property
    def tier(self) -> Tier:
        return make_tier(self.location)

    @lazy_property
    def local(self) -> LocalTier | None:
        return self.tier if isinstance(self.tier, LocalTier) else None

    def indexed(self, key: str) -> list[str]:
        """The candidates that a key's index names, newest first. HTTP cannot list, so `push` keeps an index."""
        index = self.tier.get(index_path(key)) or b""
        if index.strip(b"0123456789abcdef-\n") and self.local is None:
            raise Unreachable("the server's answer is not a cache's")
        return newest_first(index.decode("latin-1").split())

    def names(self, key: str) -> list[str]:
        """A key's candidates, newest first. Raises OSError."""
        if self.local is not None:
            return newest_first(self.local.list(key_folder(key)))
        return self.indexed(key)[:_MAX_INDEXED]

    def complain(self, problem: str) -> None:
        log.warn_once(("tier", self.name), f"shared cache {self.name}: {problem}; going on without it")

    def note_saving(self, milliseconds: int) -> None:
        self._seconds_saved += milliseconds / 1000

    def _rest(self, problem: str) -> None:
        self._resting_until = time.monotonic() + _REST
        self._failure = problem
        self._lookups = 0
        self._seconds_spent = self._seconds_saved = 0.0
        self.complain(problem)

    def _is_slower_than_compiling(self) -> bool:
        lost = self._seconds_spent - self._seconds_saved
        return lost > _LOSS_ALLOWED and self._seconds_spent > _PROMPT * self._lookups

    def candidates(self, key: str, can_compile: bool) -> Iterator[bytes]:
        """A key's entries, unverified, newest first. Raises Unreachable.

        A process that `can_compile` gives up for a while on a tier that fails or is slow. One that
        cannot has nothing better to do than to ask again.
        """
        if can_compile and self._is_slower_than_compiling():
            self._rest("it is slower than compiling")
        if can_compile and time.monotonic() < self._resting_until:
            raise Unreachable(self._failure)
        asking = copy_context()
        asking.run(is_patient.set, not can_compile)
        self._lookups += 1
        started = time.monotonic()
        try:
            for name in asking.run(self.names, key):
                raw = asking.run(self.tier.get, f"{key_folder(key)}/{name}")
                self._seconds_spent += time.monotonic() - started
                if raw is not None:
                    yield raw
                started = time.monotonic()
            self._seconds_spent += time.monotonic() - started
        except OSError as error:
            problem = error.strerror or str(error)
            if can_compile:
                self._rest(problem)
            raise Unreachable(problem) from None


_servers: dict[str, SharedCache] = {}


def open_shared(location: str) -> SharedCache:
    """There is one for each server in a process, so that a dead one costs one timeout in all."""
    if "://" not in location or location.startswith("file://"):
        return SharedCache(location)
    return _servers.setdefault(location, SharedCache(location))


def forget_servers() -> None:
    _servers.clear()
