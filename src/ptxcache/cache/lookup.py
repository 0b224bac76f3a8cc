"""The lookup that every job goes through. `fetch` makes the calls below, and a caller may also make them itself:

answer = lookup.ask(job)
if answer.entry is None:
    with answer.claim():  # holds the key's lock, and looks once more
        if answer.entry is None:
            answer.store(the_new_entry)  # or leave the block, to give up
answer.finish()
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from ..base import log
from ..base.config import settings
from ..base.miss import Miss, Reason
from ..errors import CacheMissError, Error, VerificationError
from ..store.disk import EmptyStore, Store, disk_size
from ..store.entry import MAX_ENTRY, Entry
from .ahead import RequestOrder, order_of
from .counters import count
from .finding import Finder, check, complain, has_result
from .job import Context, Job
from .policy import Policy

if TYPE_CHECKING:
    from ..store.shared.shared_cache import SharedCache
    from .timing import Span
_DEFAULT_POLICY = Policy()


class Lookup:
    def __init__(
        self,
        store: Store,
        policy: Policy = _DEFAULT_POLICY,
        tiers: Sequence[SharedCache] = (),
        shipped: Sequence[SharedCache] = (),
        trusted_keys: Sequence[bytes] = (),
    ) -> None:
        """With `trusted_keys`, entries from `tiers` and `shipped` bundles must be signed by one of those keys."""
        self.store = store
        self.policy = policy
        self.tiers = tiers
        self.shipped = shipped
        self.trusted_keys = trusted_keys
        self.frozen = policy.frozen
        self.is_counted = not (policy.lookup_only or policy.is_speculative)
        # Only cache warming sets an observer, and its lookups are not the program's own requests.
        self.is_program_request = self.is_counted and policy.observer is None
        self.context = Context(store, self._fetch_part, frozen=policy.frozen, plain=policy.plain)

    def under(self, **changes: object) -> Lookup:
        """The same lookup, with these fields of its policy changed."""
        return Lookup(self.store, self.policy.changed(**changes), self.tiers, self.shipped, self.trusted_keys)

    def ask(self, job: Job, *, is_a_part: bool = False) -> Answer:
        """Look for the job's entry everywhere. Nothing is built, and no lock is taken."""
        answer = Answer(self, job, is_recorded=self.is_program_request and job.can_be_repeated and not is_a_part)
        answer.search()
        return answer

    def fetch(self, job: Job) -> tuple[Entry, bool]:
        """The job's entry, and whether it was a hit."""
        try:
            return self.ask(job).complete()
        except Error as error:
            other = job.fallback_after(error)
            if other is None:
                raise
        return self.ask(other).complete()

    def _fetch_part(self, job: Job) -> tuple[Entry, bool]:
        return self.ask(job, is_a_part=True).complete()

    def keep(self, entry: Entry) -> Miss | None:
        """Put an entry into the cache directory, or say why not."""
        if not self.store.keeps_entries or self.policy.lookup_only:
            return None
        from ..store.eviction import after_write
        from .history import remember_entry

        raw = entry.encode()
        if max(len(raw), len(entry.data)) > MAX_ENTRY or 0 < self.store.max_size < disk_size(len(raw)):
            return Miss(Reason.OVERSIZED, "it is larger than the cache's size limit")
        try:
            self.store.put(entry.record["key"], entry.identity(), raw)
        except OSError as error:
            complain(self.store, f"cannot be written ({error.strerror}); kernels are compiled but not stored")
            return Miss(Reason.UNWRITABLE, f"the cache cannot be written ({error.strerror})")
        remember_entry(self.store, entry)
        after_write(self.store)
        return None


class Answer:
    """The state of one job's lookup."""

    def __init__(self, lookup: Lookup, job: Job, *, is_recorded: bool) -> None:
        """With `is_recorded`, the job goes into recordings and into the order of this process's requests."""
        self.lookup = lookup
        self.job = job
        self.entry: Entry | None = None
        self.hit = False
        self._origin = "local"  # or bundle, or tier
        self._settings = settings()
        self._is_recorded = is_recorded
        self._found_for = job  # or one of its substitutes
        self._finder = Finder(job, lookup.context)
        self._order: RequestOrder | None = None
        if is_recorded and self._settings.ahead and lookup.store.keeps_entries:
            self._order = order_of(lookup.store)
        if self._settings.push and lookup.is_counted and lookup.store.keeps_entries:
            from .pushing import pusher_for

            pusher_for(lookup.store, self._settings.push)

    def span(self, what: str) -> Span:
        """Times a `with` block as "compiling", "fetching" or "waiting"."""
        from .timing import Span

        is_counted = self.lookup.is_counted and not (what == "compiling" and self.job.only_combines)
        return Span(what, self.job, self.lookup.store if is_counted else None)

    def _find(self, finder: Finder) -> Entry | None:
        lookup = self.lookup
        entry = finder.in_store(promotes=not lookup.policy.lookup_only)
        if entry is not None or lookup.policy.only_local or not (lookup.shipped or lookup.tiers):
            return entry
        with self.span("fetching"):
            return self._find_elsewhere(finder)

    def _find_elsewhere(self, finder: Finder) -> Entry | None:
        lookup = self.lookup
        for bundle in lookup.shipped:
            if entry := finder.in_shipped(bundle, lookup.trusted_keys):
                self._origin = "bundle"
                return entry  # not copied into the cache, where it would be checked against the installed tools
        for tier in lookup.tiers:
            if entry := finder.in_tier(tier, lookup.trusted_keys):
                self._origin = "bundle" if tier.is_bundle else "tier"
                tier.note_saving(entry.milliseconds)
                if self._order is not None and tier.is_remote:
                    from .ahead.fetching import fetch_ahead

                    fetch_ahead(self._order, tier, finder.job.key)
                entry.restore_source(finder.job.source)
                lookup.keep(entry)
                return entry
        return None

    def search(self) -> None:
        job, context = self.job, self.lookup.context
        if self._order is not None and self._order.followers:
            with self.span("waiting"):
                self._order.announce(job)
        entry = self._find(self._finder)
        if entry is None and self._finder.to_recheck and (entry := job.recheck(self._finder.to_recheck, context)):
            self.keep_and_push(entry)
        for substitute in job.substitutes(context) if entry is None else ():
            if entry := self._find(Finder(substitute, context)):
                self._found_for = substitute
                break
        self.entry, self.hit = entry, entry is not None

    @contextmanager
    def claim(self) -> Iterator[None]:
        """After a miss: wait for the key's lock, and look once more. Raises CacheMissError if nothing may be built."""
        lookup, job = self.lookup, self.job
        if lookup.is_program_request and not lookup.frozen:
            self._before_building()
        if not job.only_combines and (lookup.frozen or lookup.policy.lookup_only):
            raise self._miss_error()
        if job.only_combines or not lookup.store.keeps_entries:
            yield
            return
        if lookup.is_counted:
            job.prepare(lookup.context)
        from ..store.locks import locked
        from .explain import title

        with ExitStack() as stack:
            with self.span("waiting"):
                stack.enter_context(locked(f"{lookup.store.root}/locks/{job.key}", title(job.describe())))
            again = Finder(job, lookup.context)
            self.entry = again.in_store(promotes=True)
            self.hit = self.entry is not None
            if not self.hit and lookup.is_counted:
                self._explain(self._finder.miss or again.miss)
            yield

    def store(self, entry: Entry) -> None:
        """Make a new entry the answer. If it cannot be stored, its `not_stored` says why."""
        lookup = self.lookup
        self.entry = entry
        if lookup.policy.lookup_only:
            return
        if entry.not_stored is None and lookup.store.keeps_entries:
            # Checking the new entry now fills the memo, which spares the next process the hashing.
            miss = check(self.job, entry, lookup.context)
            entry.not_stored = self.keep_and_push(entry) if miss is None or miss.is_second_choice else miss
        if lookup.is_counted and not self.job.only_combines:
            from .history import remember_build

            remember_build(lookup.store, entry)

    def take_as_hit(self, entry: Entry) -> None:
        """After a miss: make an entry the answer that the caller has made from stored ones, with no compile."""
        self.store(entry)
        self.hit = True

    def finish(self) -> tuple[Entry, bool]:
        """Count a hit, show warnings, and add the job to the order and the recordings. Returns the entry and `hit`."""
        lookup, job, entry = self.lookup, self.job, self.entry
        assert entry is not None
        if self.hit and lookup.is_counted:
            self._count_hit(entry)
        if lookup.policy.observer is not None:
            lookup.policy.observer(job, entry, self.hit)
        elif self.hit and entry.record["log"]:
            self._found_for.rewrite_log_paths(entry)
        if entry.record["log"] and not lookup.policy.is_speculative:
            for warning in job.warnings(entry):
                log.warn_once(warning, warning)
        if self._order is not None:
            self._order.add(job, entry, is_new_here=not self.hit or bool(self._order.followers))
        for recording in self._settings.recordings if self._is_recorded else ():
            job.record(entry, recording)
        return entry, self.hit

    def complete(self) -> tuple[Entry, bool]:
        """After a miss, build the entry with the job's `run` and store it. Then `finish`."""
        if self.entry is None:
            # A `with` block would set a field of the job's exception, which a frozen dataclass does not allow.
            claimed = ExitStack()
            try:
                claimed.enter_context(self.claim())
                if self.entry is None:
                    with self.span("compiling"):
                        entry = self.job.run(self.lookup.context)
                    self.store(entry)
            finally:
                claimed.close()
        return self.finish()

    def keep_and_push(self, entry: Entry) -> Miss | None:
        miss = self.lookup.keep(entry)
        store = self.lookup.store
        if miss is None and self._settings.push and store.keeps_entries and not self.lookup.policy.lookup_only:
            from .pushing import pusher_for

            pusher_for(store, self._settings.push).add(entry)
        return miss

    def _count_hit(self, entry: Entry) -> None:
        job, now = self._found_for, self._settings
        if now.verify and not job.agrees_with_new_result(entry, Lookup(EmptyStore(), Policy(plain=True)).context):
            from .explain import failed_verification

            sources = [tier for tier in (*self.lookup.shipped, *self.lookup.tiers) if has_result(tier, entry)]
            raise VerificationError(failed_verification(job.key, entry.record, sources))
        count(self.lookup.store, f"hits 1 saved_ms {entry.milliseconds} by:{job.compiler}:{self._origin} 1", now)
        if now.run_traces:
            from .timing import trace_event

            trace_event("i", f"{self._origin} hit", job)
        if log.tracing(now):
            from .explain import title

            log.trace(f"hit  {job.key[:12]} {title(job.describe())}")

    def _before_building(self) -> None:
        lookup = self.lookup
        for bundle in (*lookup.shipped, *lookup.tiers):
            if bundle.is_bundle:
                from .passed_over import warn_if_unusable

                warn_if_unusable(bundle, self.job, self._finder.in_tiers.get(bundle))
        if self._order is not None and (keys := self._order.earlier_keys(self.job, self._finder.miss)):
            from .ahead.building import build_ahead

            build_ahead(lookup, self._order, self.job, keys)

    def _miss_error(self) -> CacheMissError:
        from .explain import title

        miss = self._explain(self._finder.miss)
        cure = "Warm the cache with this request, or unset PTXCACHE_FROZEN."
        if miss.reason is Reason.UNREACHABLE:
            cure = "Try again once it is back."
        message = f"{title(self.job.describe())} is not in the frozen cache: {miss.text}. {cure}"
        error = CacheMissError(log.printable(message))
        error.miss = miss
        return error

    def why_not(self, miss: Miss | None = None) -> Miss:
        """Why there is no entry. Nothing is counted."""
        from . import history

        lookup, job = self.lookup, self.job
        if miss := miss or self._finder.miss:
            return miss
        # A frozen miss is an error, which justifies searching everything. Otherwise the recent entries are enough.
        tiers = [] if lookup.policy.only_local else [*lookup.shipped, *lookup.tiers]
        return history.why_absent(job.key, job.describe(), job.source, lookup.store, tiers if lookup.frozen else None)

    def _explain(self, miss: Miss | None) -> Miss:
        from . import history
        from .explain import title

        lookup, job = self.lookup, self.job
        request = job.describe()
        miss = self.why_not(miss)
        if not lookup.policy.lookup_only:
            history.remember_miss(lookup.store, job.key, request, miss, job.compiler)
            log.trace(f"miss {job.key[:12]} {title(request)}: {miss.text}")
        return miss
