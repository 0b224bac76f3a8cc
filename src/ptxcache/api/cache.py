"""`ptxcache.Cache`, and what a call's `cache=` argument means."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from ..base import log
from ..base.config import Settings, parse_size, settings
from ..base.files import PathLike, absolute
from ..cache.lookup import Lookup
from ..cache.policy import Policy
from ..store.disk import EmptyStore, ReadOnlyStore, Store

if TYPE_CHECKING:
    from ..store.shared.shared_cache import SharedCache
    from .managing import EntryInfo, Removed, Stats, Verified
if os.environ.get("PTXCACHE_PUSH"):  # at exit, it sends what this process's children have left unsent
    from ..cache import pushing  # noqa: F401

# The bundles that `use_bundle` has added. Every cache of the process reads this one list.
SHIPPED: list[SharedCache] = []


def use_bundle(place: PathLike) -> None:
    """Serve a bundle's entries in this process, whatever compiler is installed. `place` is a path or a URL."""
    if not isinstance(place, (str, os.PathLike)):
        raise TypeError(f"use_bundle takes the path or the URL of a bundle, not {type(place).__name__}")
    from ..store.shared.shared_cache import SharedCache

    location = os.fspath(place)
    if "://" not in location:
        location = absolute(os.path.expanduser(location))
    if location not in [bundle.location for bundle in SHIPPED]:
        now = settings()
        store = None if now.directory is None else Store(now.directory, now.max_size)
        SHIPPED.append(SharedCache(location, store, is_shipped=True))


def _listed(items: PathLike | Iterable[PathLike]) -> list[str]:
    """A list, one path, or a string with commas between the items."""
    if isinstance(items, str):
        return [part.strip() for part in items.split(",") if part.strip()]
    return [os.fspath(item) for item in ([items] if isinstance(items, os.PathLike) else items) if item]


def _open_tiers(locations: list[str], store: Store) -> list[SharedCache]:
    if not locations:
        return []
    from ..store.shared.shared_cache import open_shared

    return [open_shared(location, store) for location in locations]


def _public_keys(keys: str | Iterable[str] | None, what: str) -> list[bytes]:
    if keys is None or keys == [] or keys == ():
        return []
    from ..store.signing import parse_public_keys

    # A setting that holds only commas or spaces is a mistake, and must not turn the check off.
    return parse_public_keys(_listed(keys) or [""], what)


class Cache:
    """A cache directory, and the shared tiers behind it. An argument left out comes from the environment."""

    def __init__(
        self,
        directory: PathLike | None = None,
        *,
        max_size: int | str | None = None,
        shared: PathLike | Iterable[PathLike] | None = None,
        frozen: bool | None = None,
        trusted_keys: str | Iterable[str] | None = None,
    ) -> None:
        now = settings()
        self._directory = now.directory if directory is None else absolute(os.path.expanduser(directory))
        self._max_size = now.max_size if max_size is None else parse_size(max_size, "max_size")
        places = _listed(now.shared if shared is None else shared)
        self._locations = [place if "://" in place else absolute(os.path.expanduser(place)) for place in places]
        self._frozen = now.frozen if frozen is None else bool(frozen)
        if trusted_keys is None:
            if now.trusted_keys == "":
                log.warn_once("no keys", "PTXCACHE_TRUSTED_KEYS is empty, so no signature is verified")
            self._trusted_keys = _public_keys(now.trusted_keys or None, "PTXCACHE_TRUSTED_KEYS")
        else:
            self._trusted_keys = _public_keys(trusted_keys, "trusted_keys")
        self._lookup = self._make_lookup()

    def _make_lookup(self) -> Lookup:
        store = EmptyStore() if self._directory is None else Store(self._directory, self._max_size)
        store.max_size = self._max_size
        tiers = _open_tiers(self._locations, store)
        return Lookup(store, Policy(frozen=self._frozen), tiers, SHIPPED, self._trusted_keys)

    @property
    def directory(self) -> str | None:
        """Where the cache is; None only for a user with no home and no PTXCACHE_DIR."""
        return self._directory

    @property
    def frozen(self) -> bool:
        return self._frozen

    def note_uncached(self, name: str, reason: str) -> None:
        """For adapters: count a compile that was left to the framework. A frozen cache also warns."""
        from ..cache.history import remember_not_cached

        remember_not_cached(self._lookup.store, name, "adapter", f"left to the framework: {reason}")
        if self.frozen:
            log.warn_once(reason, f"the cache is frozen, but {name} is compiled outside it: {reason}")

    def __repr__(self) -> str:
        return f"ptxcache.Cache({self._directory!r})"

    def __getstate__(self) -> tuple[object, ...]:
        return self._directory, self._max_size, self._locations, self._frozen, self._trusted_keys

    def __setstate__(self, state: tuple[str | None, int, list[str], bool, list[bytes]]) -> None:
        self._directory, self._max_size, self._locations, self._frozen, self._trusted_keys = state
        self._lookup = self._make_lookup()

    def entries(self) -> list[EntryInfo]:
        """Every intact entry, the most recently used first."""
        from . import managing

        return list(managing.entries(managing.as_tier(self._lookup.store)))

    def stats(self) -> Stats:
        from . import managing

        return managing.stats(self._lookup.store)

    def clear(self, *, dry_run: bool = False) -> Removed:
        """Remove all that ptxcache wrote here, the counters too, and nothing else."""
        from . import managing

        return managing.clear(self._lookup.store, dry_run)

    def prune(
        self,
        *,
        max_size: int | str | None = None,
        older_than: float | None = None,
        arch: str | None = None,
        keys: Iterable[str] = (),
        dry_run: bool = False,
    ) -> Removed:
        """Remove the entries that match all of `keys` (prefixes), `arch` and `older_than` (seconds unused).

        Then remove the least recently used until the rest fit in `max_size`, by default the cache's limit.
        """
        from . import managing

        store = self._lookup.store
        limit = store.max_size if max_size is None else parse_size(max_size, "max_size")
        return managing.prune(store, limit, older_than, arch, keys, dry_run)

    def verify(self, *, repair: bool = False) -> Verified:
        """Check every entry's checksum. `repair` removes the damaged ones, so that they are built again."""
        from . import managing

        return managing.verify(self._lookup.store, repair)


# For a call that bypasses the cache.
NO_CACHE = Lookup(EmptyStore())


@lru_cache(maxsize=1)
def _default_lookup(now: Settings) -> Lookup:
    return lookup_for(Cache(), now)


@lru_cache(maxsize=1)
def read_only_lookup(now: Settings) -> Lookup:
    """Finds what the default cache and its tiers have, and writes nothing."""
    usual = lookup_for(None, now)
    if not usual.store.keeps_entries:
        return usual
    return Lookup(ReadOnlyStore(usual.store.directory), usual.policy, usual.tiers, usual.shipped, usual.trusted_keys)


def lookup_for(cache: Cache | bool | None, now: Settings) -> Lookup:
    """The lookup that a call's `cache=` argument means."""
    if cache is False or now.disabled:
        return NO_CACHE
    if cache is None or cache is True:
        return _default_lookup(now)
    if not isinstance(cache, Cache):
        raise TypeError(f"cache must be a ptxcache.Cache, False or None, not {cache!r}; try Cache(directory)")
    if cache.directory is None:
        log.warn_once("no home", "there is no home directory to keep the cache in; set PTXCACHE_DIR")
    return lookup_of(cache)


def lookup_of(cache: Cache) -> Lookup:
    """The cache's lookup, for internal use. This is a function so that it is not part of the public class."""
    return cache._lookup  # noqa: SLF001
