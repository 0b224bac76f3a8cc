"""A piece of work, as the cache sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ..base.fingerprints import Memo
from ..base.miss import Miss
from ..store.entry import Entry

if TYPE_CHECKING:
    from ..request.keys import Description
    from ..store.pch import PchPlan


class Context:
    """All that a job may know about the lookup that it is part of."""

    def __init__(
        self, memo: Memo, frozen: bool, pch: PchPlan | None, fetch: Callable[[Job], tuple[Entry, bool]]
    ) -> None:
        self.memo = memo
        self.frozen = frozen  # nothing may be built, so the installed tools are not compared
        self.pch = pch
        self.fetch = fetch  # for a job that is made of other jobs

    def as_if(self, *, frozen: bool) -> Context:
        return Context(self.memo, frozen, self.pch, self.fetch)


class Job(ABC):
    key: str
    # A composite only remembers the outcome of other jobs. They do the locking, counting and explaining.
    composite = False
    is_recordable = True  # `recorder.py` knows how to write it down
    source = b""  # for explaining a miss

    @abstractmethod
    def describe(self) -> Description:
        """Only asked for on a miss."""

    @abstractmethod
    def check(self, entry: Entry, context: Context) -> Miss | None:
        """Why this candidate will not do; None if it will. This is the hit path: it starts no compiler."""

    @abstractmethod
    def run(self, context: Context) -> Entry:
        """Do the work. If the result must not be stored, its `not_stored` says why."""

    @abstractmethod
    def repeat(self, entry: Entry, context: Context) -> Entry:
        """Do the work again with the tools that made `entry`, for PTXCACHE_VERIFY."""

    def reconsider(self, entry: Entry, context: Context) -> Entry | None:
        """For a candidate whose miss `may_not_matter`: the entry to store in its place, if it serves after all."""
        return None

    def as_made_here(self, entry: Entry) -> None:  # noqa: B027
        """Put this request's paths into the messages of a hit."""

    def cannot_run(self, context: Context) -> bool:
        """Whether a miss is the end: the cache is frozen, or the tools are not here."""
        return context.frozen

    def substitutes(self, context: Context) -> Iterable[Job]:
        """Other jobs whose results will do, if this one cannot be run here."""
        return ()

    def for_target(self, arch: str) -> Job | None:
        """The same work for another GPU, if that can be told."""
        return None

    def prepare(self, context: Context) -> None:  # noqa: B027
        """Called when `run` is likely to follow, to start whatever takes time to start."""
