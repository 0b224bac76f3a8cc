"""Why a lookup missed, or why a result was not stored."""

from __future__ import annotations

from enum import StrEnum


class Reason(StrEnum):
    """The values are the names under which `ptxcache stats` counts misses."""

    # No entry is stored under the key. These reasons say how the request differs from the most similar stored one.
    NEW = "new"
    EVICTED = "evicted"
    SOURCE = "source"
    NAME = "name"
    TARGET = "target"
    OPTION = "option"
    OUTPUT = "output"
    EXPRESSION = "expression"
    INPUT = "input"
    # An entry is stored under the key (a candidate), but cannot be used.
    HEADER = "header"
    PATH = "path"
    TOOLKIT = "toolkit"
    TOOLCHAIN = "toolchain"
    BACKEND = "backend"
    RECIPE = "recipe"
    DRIVER = "driver"
    UNKNOWN_FORMAT = "format"
    DAMAGED = "damaged"
    UNTRUSTED = "untrusted"
    REVOKED = "revoked"
    # The candidates could not be read.
    UNREADABLE = "unreadable"
    UNREACHABLE = "unreachable"
    # A result was returned, but not stored.
    VOLATILE = "volatile"
    CHANGED = "changed"
    UNWATCHED = "unwatched"
    OVERSIZED = "oversized"
    UNWRITABLE = "unwritable"
    SUBSTITUTE = "substitute"


class Miss:
    """A `Reason` for the statistics, and an explanation for people.

    With `is_second_choice`, the candidate is used after all if no better one is found.
    """

    __slots__ = ("is_second_choice", "needs_recheck", "reason", "text")

    def __init__(self, reason: Reason, text: str, is_second_choice: bool = False) -> None:
        self.reason = reason
        self.text = text
        self.is_second_choice = is_second_choice
        # True if the candidate was built in another folder, and only the preprocessor can tell whether that path is in
        # the result. See `Job.recheck`.
        self.needs_recheck = False
