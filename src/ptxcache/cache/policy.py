"""What a lookup may do."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..store.entry import Entry
    from .job import Job


class Policy:
    """The class attributes are the defaults, which suit a program's own request. `Lookup.under` overrides them."""

    frozen = False  # a miss is an error, and the installed tools are not compared
    lookup_only = False  # a miss is an error, and nothing is stored or counted
    is_speculative = False  # the program has not asked for the job yet, so nothing is counted or reported
    only_local = False  # no tier or bundle is asked
    plain = False  # see `Context`
    # Called for every job that is fetched, with its entry and whether that was a hit.
    observer: Callable[[Job, Entry, bool], None] | None = None

    def __init__(self, **changes: object) -> None:
        if unknown := changes.keys() - Policy.__dict__.keys():
            raise TypeError(f"a policy has no {unknown}")
        vars(self).update(changes)

    def changed(self, **changes: object) -> Policy:
        return Policy(**vars(self) | changes)
