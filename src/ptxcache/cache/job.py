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
    from ..store.orders import OrderStep


class Context:
    """All that a job may know about the lookup that it is part of."""

    def __init__(self, store: Store, fetch: Callable[[Job], tuple[Entry, bool]], *, frozen: bool, plain: bool) -> None:
        self.store = store
        self.memo = store.memo
        self.fetch = fetch  # for a job that is made of other jobs
        self.frozen = frozen  # nothing may be built, so the installed tools are not compared
        self.plain = plain  # use nothing that earlier work has left, such as a precompiled header

    def as_frozen(self) -> Context:
        return Context(self.store, self.fetch, frozen=True, plain=self.plain)


class OrderReader(Protocol):
    """Turns the steps of a stored order into the jobs that the program would ask for today."""

    def needs_results(self, step: OrderStep) -> bool:
        """Whether the step's job is known only once earlier steps are done."""

    def job_of(self, step: OrderStep, result_of: Callable[[str], Entry]) -> Job | None:
        """`result_of` gives today's entry for an earlier step's key. None if the step cannot be repeated."""

    def rest(self) -> None:
        """No more is asked for now, so whatever was started for the jobs can end."""


class Job(ABC):
    """A new kind needs a `key`, `describe`, `check` and `run`. The other methods have defaults that do nothing."""

    key: str
    source = b""  # its text, to show what differs from an earlier entry's
    target = ""  # what it is made for, like `sm_90`
    # A job that only combines the results of others leaves the locking, counting and explaining to them.
    only_combines = False
    can_be_repeated = False  # whether recordings and orders have it

    @abstractmethod
    def describe(self) -> Description:
        """What its key is made of, for people."""

    @abstractmethod
    def check(self, entry: Entry, context: Context) -> Miss | None:
        """Why this candidate will not do; None if it will. Every hit pays for this, so it starts no process."""

    @abstractmethod
    def run(self, context: Context) -> Entry:
        """Do the work. If the result must not be stored, its `not_stored` says why."""

    def understands(self, entry: Entry) -> bool:
        """Asked only after `check` has raised. An entry of a later release may be beyond it, and is then a miss."""
        return True

    def agrees_with_new_result(self, entry: Entry, context: Context) -> bool:
        """For PTXCACHE_VERIFY. `context` is that of an empty cache."""
        return self.run(context).data == entry.data

    def prepare(self, context: Context) -> None:  # noqa: B027
        """Called when `run` is likely to follow, to start whatever takes time to start."""

    def cannot_run(self, context: Context) -> bool:
        """Whether a miss is the end: the cache is frozen, or the tools are not here."""
        return context.frozen

    def substitutes(self, context: Context) -> Iterable[Job]:
        """Other jobs whose entries will do, if this one has none."""
        return ()

    def reconsider(self, entry: Entry, context: Context) -> Entry | None:
        """For a candidate whose miss `may_not_matter`: the entry to store in its place, if it serves after all."""
        return None

    def instead(self, error: Error) -> Job | None:
        """Another job to fetch, after `run` has raised this."""
        return None

    def for_target(self, target: str) -> Job | None:
        """The same work for another target, if that can be told."""
        return None

    def reword(self, entry: Entry) -> None:  # noqa: B027
        """For a hit that has a log: put this job's own paths into it."""

    def warnings(self, entry: Entry) -> list[str]:
        """For an entry that has a log: what to tell the user each time that it is used."""
        return []

    def record(self, entry: Entry, recording: str) -> None:  # noqa: B027
        """Add this job to the recording at that path."""

    def order_step(self, made_by: Mapping[str, str]) -> OrderStep:
        """What an order keeps of it. `made_by` has, for the digest of each earlier result, its job's key."""
        return {"key": self.key}

    def order_reader(self, step: OrderStep, store: Store) -> OrderReader | None:
        """For the steps that followed `step`, which is this job as an earlier process asked for it."""
        return None
