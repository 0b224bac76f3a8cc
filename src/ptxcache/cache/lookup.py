"""The one route that every compile and link takes: look, lock, look again, build, store."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from itertools import chain
from typing import TYPE_CHECKING

from ..base import log
from ..base.config import Settings, settings
from ..base.files import read_file, touch
from ..base.miss import Miss, Reason
from ..errors import CacheMissError, TargetTooNewError
from ..store.disk import EmptyStore, Store, disk_size
from ..store.entry import MAX_ENTRY, BadEntry, Entry, NotUnderstood
from .ahead import Trail, trail_of
from .counters import count
from .entries import warnings_in
from .job import Context, Job

if TYPE_CHECKING:
    from ..store.pch import PchPlan
    from ..store.shared.shared_cache import SharedCache

# Told of every job that is fetched, with its result and whether that was a hit.
Observer = Callable[[Job, Entry, bool], None]

_SIGN_IT = "write it again with PTXCACHE_SIGNING_KEY set"
_TRUST_IT = "if you trust its maker, add their key to PTXCACHE_TRUSTED_KEYS"


class Mode(Enum):
    NORMAL = auto()
    FROZEN = auto()  # a miss is an error, and the installed tools are not compared
    CHECK_ONLY = auto()  # a miss is an error, and nothing is stored or counted
    CHECK_FROZEN = auto()  # only check, as a frozen process would see it
    GUESS = auto()  # the program has not asked yet, so nothing is counted or said


class _Verdicts:
    """What a search through candidates has found so far."""

    __slots__ = ("in_tiers", "miss", "second_choice", "undecided")

    def __init__(self) -> None:
        self.miss: Miss | None = None  # why the newest candidate will not do
        self.second_choice: Entry | None = None  # the newest whose miss is tolerable
        self.undecided: Entry | None = None  # the newest whose miss may not matter
        self.in_tiers: dict[SharedCache, Miss] = {}  # why each one's newest candidate will not do

    def note(self, miss: Miss, entry: Entry | None = None) -> None:
        if miss.may_not_matter:
            self.undecided = self.undecided or entry
        if not miss.tolerable:
            self.miss = self.miss or miss
        elif self.second_choice is None:
            self.second_choice = entry


def _decode(raw: bytes, key: str | None) -> Entry | Miss:
    try:
        return Entry.decode(raw, key)
    except NotUnderstood as problem:
        return Miss(Reason.UNKNOWN_FORMAT, f"an entry comes from a later release ({problem})")
    except BadEntry as problem:
        return Miss(Reason.DAMAGED, f"an entry is damaged ({problem})")


def _known_to_be_wrong(entry: Entry) -> Miss | None:
    """With NVRTC's warning 20044, a `static const` member reads 0. Releases before 0.3.0 stored such code."""
    if "warning #20044" in entry.record["log"] and "touched" not in entry.record["parts"][0]:
        return Miss(Reason.RECIPE, "an earlier release of ptxcache built it, with a constant that reads 0")
    return None


class Lookup:
    def __init__(
        self,
        store: Store,
        tiers: Sequence[SharedCache] = (),
        mode: Mode = Mode.NORMAL,
        trusted_keys: Sequence[bytes] = (),
        observer: Observer | None = None,
        pch: PchPlan | None = None,
        shipped: Sequence[SharedCache] = (),
    ) -> None:
        """With `trusted_keys`, only entries that one of them has signed come in. With no `pch`, none is used.

        The entries of the `shipped` bundles serve whatever compiler is installed.
        """
        self.shipped = shipped
        self.store = store
        self.tiers = tiers
        self.mode = mode
        self.trusted_keys = trusted_keys
        self.observer = observer
        self.frozen = mode in (Mode.FROZEN, Mode.CHECK_FROZEN)
        self.check_only = mode in (Mode.CHECK_ONLY, Mode.CHECK_FROZEN)
        self.is_counted = mode in (Mode.NORMAL, Mode.FROZEN)
        # An observer is warming the cache, which is no request of the program's.
        self.is_the_programs = self.is_counted and observer is None
        self.context = Context(store.memo, self.frozen, pch, self._fetch_step)

    def checking(self, frozen: bool = False) -> Lookup:
        mode = Mode.CHECK_FROZEN if frozen or self.frozen else Mode.CHECK_ONLY
        return Lookup(self.store, self.tiers, mode, self.trusted_keys, self.observer, self.context.pch)

    def without_tiers(self) -> Lookup:
        return Lookup(self.store, (), self.mode, self.trusted_keys, self.observer, self.context.pch)

    def observed_by(self, observer: Observer) -> Lookup:
        return Lookup(self.store, self.tiers, self.mode, self.trusted_keys, observer, self.context.pch)

    def guessing(self) -> Lookup:
        return Lookup(self.store, self.tiers, Mode.GUESS, self.trusted_keys, None, self.context.pch, self.shipped)

    def fetch(self, job: Job) -> tuple[Entry, bool]:
        """The job's result, and whether it came with no work. Every request of a program comes in here."""
        now = settings()
        is_noted = self.is_the_programs and job.is_recordable
        trail = trail_of(self.store) if is_noted and now.ahead and self.store.keeps_entries else None
        if trail is not None and trail.followers:
            trail.announce(job)
        try:
            entry, hit = self._fetch_step(job, trail)
        except TargetTooNewError as error:
            from .newer_gpu import stand_in_for

            job = stand_in_for(job, error)
            entry, hit = self._fetch_step(job, trail)
        # Warnings are repeated on every hit. An entry that has any has them in its log too.
        for step in entry.record["parts"] if entry.record["log"] and self.mode is not Mode.GUESS else ():
            for warning in warnings_in(step):
                log.warn_once(warning, warning)
        if trail is not None:
            trail.add(job, entry, is_new_here=not hit or bool(trail.followers))
        if is_noted and job.is_recordable and now.recordings:
            from .recorder import record

            for recording in now.recordings:
                record(recording, (job, entry))
        return entry, hit

    def _fetch_step(self, job: Job, trail: Trail | None = None) -> tuple[Entry, bool]:
        """As `fetch`, for a job that may be only a part of another. With a `trail`, it may look ahead."""
        verdicts = _Verdicts()
        answered = job
        entry = self._find(job, verdicts, trail)
        if entry is None and verdicts.undecided and (entry := job.reconsider(verdicts.undecided, self.context)):
            self._store_new(entry)
        if entry is None:
            for answered in job.substitutes(self.context):
                if entry := self._find(answered, _Verdicts(), trail):
                    break
        hit = entry is not None
        if entry is None:
            answered = job
            if self.is_the_programs and not self.frozen:
                self._before_build(job, verdicts, trail)
            entry, hit = self._after_miss(job, verdicts.miss)
        if hit and self.is_counted:
            self._after_hit(answered, entry, settings())
        if self.observer is not None:
            self.observer(job, entry, hit)
        elif hit and entry.record["log"]:
            answered.as_made_here(entry)
        return entry, hit

    def admit(self, raw: bytes, key: str | None, needs_signature: bool = True) -> Entry | Miss:
        """Verify an entry from outside: a tier's, a bundle's or a remote worker's. `keep` then stores it."""
        entry = _decode(raw, key)
        if isinstance(entry, Miss):
            return entry
        if self.trusted_keys and needs_signature:
            from ..store.signing import is_signed_by

            if "signature" not in entry.record:
                return Miss(Reason.UNTRUSTED, f"an entry is not signed, and only signed ones are trusted ({_SIGN_IT})")
            if not is_signed_by(entry, self.trusted_keys):
                return Miss(Reason.UNTRUSTED, f"an entry has no valid signature by a trusted key ({_TRUST_IT})")
        return entry.with_signature(None)

    def keep(self, entry: Entry) -> Miss | None:
        """Store an entry, or say why not."""
        if not self.store.keeps_entries:
            return None
        from ..store.eviction import after_write
        from .history import remember_entry

        raw = entry.encode()
        if len(raw) > MAX_ENTRY or 0 < self.store.max_size < disk_size(len(raw)):
            return Miss(Reason.OVERSIZED, "it is larger than the cache's size limit")
        try:
            self.store.put(entry.record["key"], entry.identity(), raw)
        except OSError as error:
            self._complain(f"cannot be written ({error.strerror}); kernels are compiled but not stored")
            return Miss(Reason.UNWRITABLE, f"the cache cannot be written ({error.strerror})")
        remember_entry(self.store, entry)
        after_write(self.store)
        return None

    def _check(self, job: Job, entry: Entry, context: Context | None = None) -> Miss | None:
        try:
            return _known_to_be_wrong(entry) or job.check(entry, context or self.context)
        except Exception:
            # The record's shape is looked at only now, so that a hit does not pay for it.
            from .shapes import is_understood

            if is_understood(entry):
                raise
            return Miss(Reason.UNKNOWN_FORMAT, "an entry comes from a later release (its record is not understood)")

    def _find(self, job: Job, verdicts: _Verdicts, trail: Trail | None) -> Entry | None:
        entry = self._find_here(job, verdicts)
        if entry is None and self.shipped:
            entry = self._find_shipped(job, verdicts)
        for shared in self.tiers if entry is None else ():
            if entry := self._find_in(shared, job, verdicts, self.context):
                shared.note_saving(entry.milliseconds)
                log.trace(f"found {job.key[:12]} in {shared.name}")
                if trail is not None and shared.is_remote:
                    from .ahead.fetching import fetch_ahead

                    fetch_ahead(trail, shared, job.key)
                if not self.check_only:
                    self.keep(entry)
                break
        return entry

    def _find_shipped(self, job: Job, verdicts: _Verdicts) -> Entry | None:
        """These are not copied into the cache, where the installed compiler would decide."""
        trusting = self.context.as_if(frozen=True)
        for bundle in self.shipped:
            for variant in chain([job], job.substitutes(trusting)):
                own = _Verdicts()
                if entry := self._find_in(bundle, variant, own, trusting):
                    log.trace(f"found {variant.key[:12]} in {bundle.name}")
                    entry.is_shipped = True
                    return entry
                verdicts.in_tiers = own.in_tiers | verdicts.in_tiers
                if self.frozen:
                    verdicts.miss = verdicts.miss or own.miss
        return None

    def _find_here(self, job: Job, verdicts: _Verdicts) -> Entry | None:
        store = self.store
        try:
            names = store.names(job.key)
            for name in names:
                path = store.path(job.key, name)
                try:
                    entry = _decode(read_file(path), job.key)
                except FileNotFoundError:  # evicted or promoted since the listing
                    if store.names(job.key) != names and not os.path.lexists(path):
                        return self._find_here(job, verdicts)
                    continue
                if isinstance(entry, Miss):
                    if entry.reason is Reason.DAMAGED:
                        self._complain(f"{entry.text}; it will be replaced")
                        store.discard(job.key, name)
                    verdicts.note(entry)
                    continue
                miss = self._check(job, entry)
                if miss is None or miss.tolerable:
                    touch(path)
                if miss is None:
                    if name is not names[0] and not self.check_only:
                        store.promote(job.key, name, names)
                    return entry
                verdicts.note(miss, entry)
        except OSError as error:
            self._complain(f"cannot be read ({error.strerror}); compiling instead")
            verdicts.note(Miss(Reason.UNREADABLE, f"the cache cannot be read ({error.strerror})"))
        return verdicts.second_choice

    def _find_in(self, shared: SharedCache, job: Job, verdicts: _Verdicts, context: Context) -> Entry | None:
        # A shipped bundle's hit must not have to look for a compiler.
        can_compile = not (self.frozen if shared.is_shipped else job.cannot_run(self.context))
        try:
            for raw in shared.candidates(job.key, can_compile):
                entry = self.admit(raw, job.key)
                if isinstance(entry, Miss):
                    if entry.reason is not Reason.UNKNOWN_FORMAT:
                        shared.complain(entry.text)
                    verdicts.note(Miss(entry.reason, f"in {shared.name}, {entry.text}"))
                    verdicts.in_tiers.setdefault(shared, entry)
                elif miss := self._check(job, entry, context):
                    if miss.reason is Reason.DRIVER and shared.is_shipped:
                        miss.tolerable = job.cannot_run(self.context)
                    verdicts.note(miss, entry)
                    verdicts.in_tiers.setdefault(shared, miss)
                else:
                    return entry
        except OSError as error:
            # The tier may well have it, so this comes before whatever is wrong with a local candidate.
            verdicts.miss = Miss(Reason.UNREACHABLE, f"shared cache {shared.name} cannot be used ({error})")
        return verdicts.second_choice

    def _after_hit(self, job: Job, entry: Entry, now: Settings) -> None:
        if now.verify:
            from .verification import verify_hit

            verify_hit(job, entry, Lookup(EmptyStore()).context)
        count(self.store, f"hits 1 saved_ms {entry.milliseconds}", now)
        if log.tracing(now):
            from .explain import title

            log.trace(f"hit  {job.key[:12]} {title(job.describe())}")

    def _before_build(self, job: Job, verdicts: _Verdicts, trail: Trail | None) -> None:
        for bundle in (*self.shipped, *self.tiers):
            if bundle.is_bundle:
                from .passed_over import say_why

                say_why(bundle, job, verdicts.in_tiers.get(bundle))
        if trail is not None and (keys := trail.earlier_keys(job, verdicts.miss)):
            from .ahead.building import build_ahead

            build_ahead(self, trail, job, keys)

    def _after_miss(self, job: Job, miss: Miss | None) -> tuple[Entry, bool]:
        if job.composite:
            return self._build(job), False
        if self.frozen or self.check_only:
            raise self._miss_error(job, miss)
        if not self.store.keeps_entries:
            return self._build(job), False
        if self.is_counted:
            job.prepare(self.context)
        from ..store.locks import locked

        request = job.describe()
        with locked(
            f"{self.store.root}/locks/{job.key}", f"{request['name']} ({request['output']}, {request['arch']})"
        ):
            verdicts = _Verdicts()
            if entry := self._find_here(job, verdicts):
                return entry, True
            if self.is_counted:
                self._explain(job, miss or verdicts.miss)
            return self._build(job), False

    def _miss_error(self, job: Job, miss: Miss | None) -> CacheMissError:
        from .explain import title

        miss = self._explain(job, miss)
        if miss.reason is Reason.UNREACHABLE:
            cure = "Try again once it is back."
        else:
            cure = "Warm the cache with this request, or unset PTXCACHE_FROZEN."
        error = CacheMissError(
            log.printable(f"{title(job.describe())} is not in the frozen cache: {miss.text}. {cure}")
        )
        error.miss = miss
        return error

    def _explain(self, job: Job, miss: Miss | None) -> Miss:
        from . import history
        from .explain import title

        request = job.describe()
        if miss is None:
            # An error is worth a search through everything. Before a compile, the recent entries will do.
            everywhere: Iterable[SharedCache] | None = [*self.shipped, *self.tiers] if self.frozen else None
            miss = history.why_absent(job.key, request, job.source, self.store, everywhere)
        if not self.check_only:
            history.remember_miss(self.store, job.key, request, miss)
            log.trace(f"miss {job.key[:12]} {title(request)}: {miss.text}")
        return miss

    def _store_new(self, entry: Entry) -> Miss | None:
        miss = None if self.check_only else self.keep(entry)
        if miss is None and not self.check_only and (location := settings().push):
            from .pushing import push_later

            push_later(self.store, entry, location)
        return miss

    def _build(self, job: Job) -> Entry:
        entry = job.run(self.context)
        if self.check_only:
            return entry
        if entry.not_stored is None and self.store.keeps_entries:
            # Checking the files here and now leaves a memo that spares the next process the hashing.
            miss = self._check(job, entry)
            entry.not_stored = miss if miss is not None and not miss.tolerable else self._store_new(entry)
        if self.is_counted and not job.composite:
            from .history import remember_build

            remember_build(self.store, entry)
        return entry

    def _complain(self, problem: str) -> None:
        log.warn_once(self.store.directory, f"cache {self.store.directory}: {problem}")
