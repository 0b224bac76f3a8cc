"""A piece of work, as the cache sees it. `jobs/` has the kinds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Protocol

from ..base.miss import Miss
from ..errors import Error
from ..store.disk import Store
from ..store.entry import Entry

if TYPE_CHECKING:
    from ..base.keys import Description
    from ..store.orders import OrderItem


class Context:
    """All that a job may know about the lookup that it is part of."""

    def __init__(self, store: Store, fetch: Callable[[Job], tuple[Entry, bool]], *, frozen: bool, plain: bool) -> None:
        self.store = store
        self.memo = store.memo
        self.fetch = fetch  # for a job that is made of other jobs
        self.frozen = frozen  # nothing may be built, so entries are not compared with the installed tools
        self.plain = plain  # use nothing that earlier work has left, such as a precompiled header

    def as_frozen(self) -> Context:
        return Context(self.store, self.fetch, frozen=True, plain=self.plain)


class OrderReader(Protocol):
    """Turns the items of a stored order into the jobs that the program would ask for now."""

    def needs_results(self, item: OrderItem) -> bool:
        """Whether the item's job depends on the results of earlier items, as a link does."""

    def job_of(self, item: OrderItem, result_of: Callable[[str], Entry]) -> Job | None:
        """The item's job, or None if it cannot be repeated.

        `result_of` maps an earlier item's old key to its current entry.
        """

    def release_workers(self) -> None:
        """Called when no more jobs are expected for now, so that idle worker processes can exit."""


class Job(ABC):
    """One piece of cacheable work. A subclass needs `key`, `describe`, `check` and `run`; the rest is optional."""

    key: str
    source = b""  # the source text, to show how it differs from an earlier entry's
    target = ""  # the GPU target, like `sm_90`
    most_candidates = 1024  # how many of a tier's are tried; a wrong server must not keep us busy for ever
    compiler = "other"  # one word, under which `ptxcache stats` counts the job
    # A job that only combines the results of others leaves the locking, counting and explaining to them.
    only_combines = False
    can_be_repeated = False  # whether the job goes into recordings and stored orders

    @abstractmethod
    def describe(self) -> Description:
        """The fields of the job's key, in a form that people can read."""

    @abstractmethod
    def check(self, entry: Entry, context: Context) -> Miss | None:
        """Why this candidate cannot be used, or None if it can. Every hit runs this, so it must start no process."""

    @abstractmethod
    def run(self, context: Context) -> Entry:
        """Do the work. If the result must not be stored, its `not_stored` says why."""

    def understands(self, entry: Entry) -> bool:
        """Whether the entry has a format that this job knows.

        This is called only after `check` has raised. False turns the exception into a miss, as is right for an entry
        from a later release.
        """
        return True

    def agrees_with_new_result(self, entry: Entry, context: Context) -> bool:
        """For PTXCACHE_VERIFY: whether doing the work again gives the same result. `context` has an empty cache."""
        return self.run(context).data == entry.data

    def prepare(self, context: Context) -> None:  # noqa: B027
        """Called when `run` is likely to follow, to start whatever takes time to start."""

    def cannot_run(self, context: Context) -> bool:
        """Whether the job cannot be built here, because the cache is frozen or the tools are missing."""
        return context.frozen

    def substitutes(self, context: Context) -> Iterable[Job]:
        """Jobs whose entries are acceptable if this job has none, such as the same compile for a compatible GPU."""
        return ()

    def recheck(self, entry: Entry, context: Context) -> Entry | None:
        """Run a slower check on a candidate whose miss `needs_recheck`.

        Returns an updated entry to store, if it is usable.
        """
        return None

    def fallback_after(self, error: Error) -> Job | None:
        """The job to fetch instead after `run` has raised `error`, or None to let the error propagate."""
        return None

    def for_target(self, target: str) -> Job | None:
        """The same work for another target, or None if this kind of job cannot be retargeted."""
        return None

    def rewrite_log_paths(self, entry: Entry) -> None:  # noqa: B027
        """Replace the paths in a hit's log with this job's own paths."""

    def warnings(self, entry: Entry) -> list[str]:
        """The warnings to show whenever the entry is used. This is called only for an entry that has a log."""
        return []

    def record(self, entry: Entry, recording: str) -> None:  # noqa: B027
        """Add this job to the recording at that path."""

    def order_item(self, made_by: Mapping[str, str]) -> OrderItem:
        """This job as an item of a stored order. `made_by` maps the digest of each earlier result to its job's key."""
        return {"key": self.key}

    def order_reader(self, item: OrderItem, store: Store) -> OrderReader | None:
        """A reader for the items that followed `item`, which is this job as an earlier process requested it."""
        return None
