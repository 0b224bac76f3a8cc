"""The one path that every compile and link takes: look up, lock, look again, build, publish."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ..base import log
from ..base.config import Settings, parse_size, settings
from ..base.files import read_file, touch
from ..errors import CacheMissError
from ..request.compile import Json, PathLike, absolute
from ..store.disk import Store, disk_size
from ..store.entry import MAX_ENTRY, Damaged, Entry
from .explain import Miss

if TYPE_CHECKING:
    from ..store.shared.tier import Tier
    from .managing import EntryInfo, Removed, Stats, Verified


class Job:
    """A piece of work, as the cache sees it."""

    key: str
    # A composite only remembers the outcome of other jobs; they do the locking, counting and explaining.
    composite = False

    def describe(self) -> Json:
        raise NotImplementedError

    def check(self, entry: Entry, cache: Cache) -> Miss | None:
        """Why this candidate will not do, if it will not."""
        raise NotImplementedError

    def substitutes(self, cache: Cache) -> Iterable[Job]:
        """Other jobs whose results will do, if this one cannot be run here."""
        return ()

    def run(self, cache: Cache) -> tuple[Entry, Miss | None]:
        """Do the work. Returns its result and, if that must not be stored, why."""
        raise NotImplementedError


class Cache:
    """A cache directory, and the shared tiers behind it. An argument left out comes from the environment."""

    def __init__(
        self,
        directory: PathLike | None = None,
        *,
        max_size: int | str | None = None,
        shared: PathLike | Iterable[PathLike] | None = None,
        frozen: bool | None = None,
    ) -> None:
        now = settings()
        self._directory = now.directory if directory is None else absolute(os.path.expanduser(directory))
        self._max_size = now.max_size if max_size is None else parse_size(max_size, "max_size")
        self._frozen = now.frozen if frozen is None else bool(frozen)
        self._shared = _locations(now.shared if shared is None else shared)
        self._store = None if self._directory is None else Store(self._directory)
        self._tiers: list[Tier] | None = None
        self._notes = None if self._store is None else self._store.notes
        # Warming looks through a copy of the cache with these two set.
        self._look_only = False
        self._observer: Callable[[Job, Entry, bool], None] | None = None

    @property
    def directory(self) -> str | None:
        """Where the cache is; None only for a user with no home and no PTXCACHE_DIR."""
        return self._directory

    def __repr__(self) -> str:
        return f"ptxcache.Cache({self._directory!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuilt, (self._directory, self._max_size, self._shared, self._frozen)

    def entries(self) -> list[EntryInfo]:
        """Every whole entry, the most recently used first."""
        from . import managing as inventory

        return inventory.entries(self._store)

    def stats(self) -> Stats:
        from . import managing as inventory

        return inventory.stats(self._store, self._max_size)

    def clear(self, *, dry_run: bool = False) -> Removed:
        """Remove all that ptxcache wrote here, the counters too, and nothing else."""
        from . import managing as inventory

        return inventory.clear(self._store, dry_run)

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
        from . import managing as inventory

        limit = (self._max_size or None) if max_size is None else parse_size(max_size, "max_size") or None
        return inventory.prune(self._store, limit, older_than, arch, keys, dry_run)

    def verify(self, *, repair: bool = False) -> Verified:
        """Check every entry's checksum. `repair` removes the damaged ones, so that they are built again."""
        from . import managing as inventory

        return inventory.verify(self._store, repair)

    def _fetch(self, job: Job) -> tuple[Entry, bool]:
        """The job's result, and whether it came with no work."""
        entry, miss = self._find(job)
        if entry is None:
            for substitute in job.substitutes(self):
                if entry := self._find(substitute)[0]:
                    break
        hit = entry is not None
        if entry is None:
            entry, hit = self._after_miss(job, miss)
        if hit and self._store is not None and not self._look_only:
            self._store.counts.append(f"hits 1 saved_ms {entry.milliseconds}")
            if log.tracing(settings()):
                log.trace(f"hit  {job.key[:12]} {_title(entry.meta['request'])}")
        if self._observer is not None:
            self._observer(job, entry, hit)
        return entry, hit

    def _find(self, job: Job) -> tuple[Entry | None, Miss | None]:
        entry, miss = self._find_here(job)
        if entry is None and self._shared:
            for tier in self._open_tiers():
                for _, raw in tier.candidates(job.key):
                    entry, shared_miss = self._judge(job, raw)
                    if entry is not None:
                        if not self._look_only:
                            self._publish(entry)
                        return entry, None
                    if shared_miss is not None and shared_miss.kind == "damaged":
                        tier.complain(shared_miss.text)
                    miss = miss or shared_miss
        return entry, miss

    def _find_here(self, job: Job) -> tuple[Entry | None, Miss | None]:
        store, first = self._store, None
        try:
            for name in store.names(job.key) if store is not None else ():
                assert store is not None
                try:
                    entry, miss = self._judge(job, read_file(path := store.path(job.key, name)))
                except FileNotFoundError:  # evicted under us
                    continue
                if entry is not None:
                    touch(path)
                    return entry, None
                if miss is not None and miss.kind == "damaged":
                    self._complain(f"{miss.text}; it will be replaced")
                    store.discard(job.key, name)
                first = first or miss
        except OSError as error:
            self._complain(f"cannot be read ({error.strerror}); compiling instead")
            first = first or Miss("unreadable", f"the cache cannot be read ({error.strerror})")
        return None, first

    def _judge(self, job: Job, raw: bytes) -> tuple[Entry | None, Miss | None]:
        try:
            entry = Entry.decode(raw, job.key)
        except Damaged as damage:
            return None, Miss("damaged", f"an entry is damaged ({damage})")
        try:
            miss = job.check(entry, self)
        except (LookupError, TypeError, ValueError, AttributeError, zlib.error):
            miss = Miss("damaged", "an entry is damaged (its record makes no sense)")
        return (entry, None) if miss is None else (None, miss)

    def _after_miss(self, job: Job, miss: Miss | None) -> tuple[Entry, bool]:
        store = self._store
        if not job.composite and (self._frozen or self._look_only):
            reason = self._note_miss(job, miss)
            cure = "Warm the cache with this request, or unset PTXCACHE_FROZEN."
            error = CacheMissError(f"{_title(job.describe())} is not in the frozen cache: {reason}. {cure}")
            error.__dict__["_reason"] = reason
            raise error
        if job.composite or store is None:
            if self._directory is None and self._max_size is not None:
                log.warn_once("no home", "there is no home directory to keep the cache in; set PTXCACHE_DIR")
            return self._build(job), False
        from ..store.locks import locked

        with locked(f"{store.root}/locks/{job.key}", _title(job.describe())):
            entry, later_miss = self._find_here(job)
            if entry is not None:
                return entry, True
            self._note_miss(job, miss or later_miss)
            return self._build(job), False

    def _note_miss(self, job: Job, miss: Miss | None) -> str:
        from . import history as explain

        described = job.describe()
        if miss is None:
            # An error is worth a search through everything; before a compile, the recent entries will do.
            tiers = self._open_tiers() if self._frozen else None
            miss = explain.absent(job.key, described, self._store, tiers)
        if not self._look_only:
            explain.remember_miss(self._store, job.key, described, miss)
            log.trace(f"miss {job.key[:12]} {_title(described)}: {miss.text}")
        return miss.text

    def _build(self, job: Job) -> Entry:
        entry, refusal = job.run(self)
        if refusal is None and self._store is not None and not self._look_only:
            # Hashing the headers here and now leaves a note that spares the next process the work.
            refusal = job.check(entry, self) or self._publish(entry)
        if refusal is not None:
            entry.meta["refusal"] = refusal.text
            if not job.composite and self._store is not None:
                from . import history as explain

                explain.remember_refusal(self._store, job.key, entry.meta["request"], refusal)
                log.trace(f"not stored: {_title(entry.meta['request'])}: {refusal.text}")
        return entry

    def _publish(self, entry: Entry) -> Miss | None:
        """Store an entry, or say why not."""
        from ..store import eviction as upkeep
        from . import history as explain

        if self._store is None:
            return Miss("unwritable", "there is no cache directory")
        raw = entry.encode()
        if len(raw) > MAX_ENTRY or 0 < self._max_size < disk_size(len(raw)):
            return Miss("oversized", "it is larger than the cache's size limit")
        try:
            self._store.put(entry.meta["key"], entry.identity(), raw)
        except OSError as error:
            self._complain(f"cannot be written ({error.strerror}); kernels are compiled but not stored")
            return Miss("unwritable", f"the cache cannot be written ({error.strerror})")
        explain.remember_entry(self._store, entry)
        upkeep.after_write(self._store, self._max_size)
        return None

    def _open_tiers(self) -> list[Tier]:
        if self._tiers is None:
            from ..store.shared.tier import open_tier

            self._tiers = [open_tier(location) for location in self._shared]
        return self._tiers

    def _complain(self, problem: str) -> None:
        log.warn_once(self._directory, f"cache {self._directory}: {problem}")

    def _view(self, **changes: object) -> Cache:
        """The same cache, used in another way."""
        view = Cache.__new__(Cache)
        view.__dict__ = self.__dict__ | {f"_{name}": value for name, value in changes.items()}
        return view


def _rebuilt(directory: str | None, max_size: int, shared: list[str], frozen: bool) -> Cache:
    return Cache(directory, max_size=max_size, shared=shared, frozen=frozen)


def _title(described: Json) -> str:
    return f"{described['name']} ({described['output']}, {described['arch']})"


def _locations(shared: PathLike | Iterable[PathLike]) -> list[str]:
    if isinstance(shared, str):
        shared = [part.strip() for part in shared.split(",")]
    places = [os.fspath(place) for place in ([shared] if isinstance(shared, os.PathLike) else shared)]
    return [place if "://" in place else absolute(os.path.expanduser(place)) for place in places if place]


BYPASS = Cache.__new__(Cache)
BYPASS.__dict__ = dict.fromkeys(
    ("_directory", "_max_size", "_frozen", "_shared", "_store", "_tiers", "_notes", "_look_only", "_observer")
)


def resolve(cache: Cache | bool | None, now: Settings) -> Cache:
    """The cache that a call's `cache=` argument means."""
    if cache is False or now.disabled:
        return BYPASS
    if cache is None or cache is True:
        default: Cache | None = now.derived.get(Cache)
        if default is None:
            default = now.derived[Cache] = Cache()
        return default
    if not isinstance(cache, Cache):
        raise TypeError(f"cache must be a ptxcache.Cache, False or None, not {cache!r}; try Cache(directory)")
    return cache
