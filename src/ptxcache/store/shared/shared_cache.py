"""Wraps a tier with what every tier needs: the index of a key's candidates, and back-off after a failure."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextvars import copy_context
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit

from ...base import log
from ...base.lazy import lazy_property
from ..disk import Store
from ..entry import key_folder, newest_first
from .outages import Outage
from .schemes import make_tier
from .tier import LONG_TIMEOUT, ListingTier, LocalTier, Tier, Unreachable, obeys_retry_after, read_timeout
from .token import opened_tiers

# A tier that failed is not asked again for this many seconds, so that it costs one timeout and not one per kernel.
_BACKOFF_SECONDS = 300.0
# We also back off from a tier that has cost this many seconds more than it has saved, unless its average lookup takes
# less than `_FAST_LOOKUP_SECONDS` seconds.
_LOSS_ALLOWED = 2.5
_FAST_LOOKUP_SECONDS = 0.25


def redacted(location: str) -> str:
    """For display only: a URL without its user, password, query and fragment."""
    if "://" not in location:
        return location
    try:
        url = urlsplit(location)
    except ValueError:
        return f"{location.partition('://')[0]}://..."
    user, _, host = url.netloc.rpartition("@")
    # In Azure's URLs, the user part is the container's name.
    if url.scheme in ("abfs", "abfss", "az") and user and ":" not in user:
        host = url.netloc
    # A password with a bare slash in it looks like a port and a path.
    if "@" in url.path and ":" in host and not host.rpartition(":")[2].isdigit():
        return f"{url.scheme}://...@{url.path.rpartition('@')[2]}"
    return f"{url.scheme}://{host}{url.path}"


def index_path(key: str) -> str:
    return f"{key_folder(key)}.index"


class Fetched(NamedTuple):
    data: bytes | None  # None if the tier has no such file


class SharedCache:
    def __init__(self, location: str, store: Store | None = None, *, is_shipped: bool = False) -> None:
        """This never fails: a bad location is reported when it is first used.

        A bundle at a URL is copied into `store`. `is_shipped` marks a bundle that a library added with `use_bundle`, as
        opposed to one that the user configured.
        """
        self.location = location
        self.name = redacted(location)
        self.is_shipped = is_shipped
        is_url = "://" in location and not location.startswith("file://")
        self.is_download = is_url and (is_shipped or self.name.lower().endswith(".zip"))
        self.is_remote = is_url and not self.is_download
        self.take_fetched: Callable[[str], Fetched | None] = lambda path: None  # see cache/ahead/fetching.py
        self._store = store
        self._outage = Outage(store if self.is_remote else None, self.name)
        if self.is_remote:
            opened_tiers[location] = None
        self._backoff_until = 0.0
        self._failure = ""
        self._lookups = 0
        self._seconds_spent = 0.0
        self._seconds_saved = 0.0

    @lazy_property
    def tier(self) -> Tier:
        tier: Any = make_tier(self.location)
        if not self.is_download:
            return cast(Tier, tier)
        from .download import DownloadedBundle

        return DownloadedBundle(tier, self.location, self.name, self._store)

    @lazy_property
    def local(self) -> LocalTier | None:
        """The tier if it is a `LocalTier`, else None. Raises OSError for a bundle that cannot be downloaded."""
        return self.tier if isinstance(self.tier, LocalTier) else None

    @property
    def is_bundle(self) -> bool:
        return self.is_download or self.is_shipped or os.path.isfile(self.location.removeprefix("file://"))

    def _get(self, path: str) -> bytes | None:
        fetched = self.take_fetched(path)
        return self.tier.get(path) if fetched is None else fetched.data

    def indexed(self, key: str) -> list[str]:
        """The candidates that a key's index names, newest first. HTTP cannot list, so `push` keeps an index."""
        index = self._get(index_path(key)) or b""
        if index.strip(b"0123456789abcdef-\n") and self.local is None:
            raise Unreachable("the server's answer is not a cache's")
        return newest_first(index.decode("latin-1").split())

    def listed(self, key: str) -> list[str]:
        """The candidates that are in a key's folder, if the tier can say."""
        try:
            return newest_first(self.tier.list(key_folder(key))) if isinstance(self.tier, ListingTier) else []
        except OSError:  # a writer may lack the right to list
            return []

    def names(self, key: str) -> list[str]:
        """A key's candidates, newest first. Raises OSError."""
        if self.local is not None:
            return newest_first(self.local.list(key_folder(key)))
        return self.indexed(key)

    def complain(self, problem: str) -> None:
        log.warn_once(("tier", self.name), f"shared cache {self.name}: {problem}; going on without it")

    def note_saving(self, milliseconds: int) -> None:
        self._seconds_saved += milliseconds / 1000

    def _back_off(self, problem: str) -> None:
        self._backoff_until = time.monotonic() + _BACKOFF_SECONDS
        self._failure = problem
        self._lookups = 0
        self._seconds_spent = self._seconds_saved = 0.0
        self.complain(problem)

    def _is_slower_than_compiling(self) -> bool:
        lost = self._seconds_spent - self._seconds_saved
        return (
            not self.is_download and lost > _LOSS_ALLOWED and self._seconds_spent > _FAST_LOOKUP_SECONDS * self._lookups
        )

    def candidates(self, key: str, can_compile: bool, most: int = 1024) -> Iterator[bytes]:
        """A key's entries, unverified, newest first. Raises Unreachable.

        A process that `can_compile` backs off from a tier that fails or is slow. A process that cannot compile has no
        alternative, so it keeps asking, and uses a longer timeout until the tier first fails.
        """
        if can_compile and self._is_slower_than_compiling():
            self._back_off("it is slower than compiling")
        if can_compile and time.monotonic() < self._backoff_until:
            raise Unreachable(self._failure)
        if can_compile and (problem := self._outage.problem()):
            raise Unreachable(problem)
        asking = copy_context()
        asking.run(obeys_retry_after.set, not can_compile)
        if not can_compile and not self._failure:
            asking.run(read_timeout.set, LONG_TIMEOUT)
        self._lookups += 1
        started = time.monotonic()
        try:
            for name in asking.run(self.names, key)[:most]:
                raw = asking.run(self._get, f"{key_folder(key)}/{name}")
                self._seconds_spent += time.monotonic() - started
                if raw is not None:
                    yield raw
                started = time.monotonic()
            self._seconds_spent += time.monotonic() - started
        except OSError as error:
            problem = error.strerror or str(error)
            if can_compile:
                self._back_off(problem)
                self._outage.note(problem, started)
            self._failure = problem
            raise Unreachable(problem) from None


_servers: dict[str, SharedCache] = {}


def open_shared(location: str, store: Store | None = None) -> SharedCache:
    """The `SharedCache` for a location. A process has one per URL, so that a dead server costs one timeout in total."""
    if "://" not in location or location.startswith("file://"):
        return SharedCache(location)
    return _servers.setdefault(location, SharedCache(location, store))


def forget_servers() -> None:
    _servers.clear()
    opened_tiers.clear()
