"""Why a lookup missed, or why a result was not stored."""

from __future__ import annotations

from enum import StrEnum


class Reason(StrEnum):
    """The values are what `ptxcache stats` counts under."""

    # No candidate has the key. These say what differs from the most similar request.
    NEW = "new"
    EVICTED = "evicted"
    SOURCE = "source"
    NAME = "name"
    TARGET = "target"
    OPTION = "option"
    OUTPUT = "output"
    EXPRESSION = "expression"
    INPUT = "input"
    # A candidate has the key, but will not do.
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
    # The candidates could not be looked at.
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
    """A reason to count, and a text for people.

    With `is_second_choice`, the candidate is used after all if no better one is found.
    """

    __slots__ = ("is_second_choice", "may_not_matter", "reason", "text")

    def __init__(self, reason: Reason, text: str, is_second_choice: bool = False) -> None:
        self.reason = reason
        self.text = text
        self.is_second_choice = is_second_choice
        self.may_not_matter = False  # the candidate is from another folder, and may not name it
