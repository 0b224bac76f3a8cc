"""Compares the files that had a part in a recording's kernels with those files as they are now."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..base.fingerprints import read_regular
from ..base.keys import digest
from ..base.places import Place
from ..base.text import clean
from ..jobs.literals import by_digest, literals_in
from ..jobs.origins import Read, Span, margins_of

_GONE = "it had a part in a kernel, and is gone from this checkout"


def _replacement(span: Span | None, today: bytes) -> bytes | None:
    """What the program puts in the span today, or None if that is in doubt."""
    if span is None:
        return None
    if span["margins"] is None:
        return today
    return today.strip() if margins_of(today) == span["margins"] else None


class CurrentSources:
    def __init__(self, projects: list[str], has_checkout: bool) -> None:
        self.projects = projects
        self.has_checkout = has_checkout
        self.problems: dict[str, str] = {}  # for each file that the replay cannot follow, why
        # For the digest of a recorded source, the new text for each (start, end) in it.
        self._edits: dict[str, dict[tuple[int, int], bytes]] = {}

    def _today(self, place: Place) -> bytes | None:
        for path in place.candidates(self.projects):
            if (data := read_regular(path)) is not None:
                return data
        if self.has_checkout and place.is_in_project():
            self.problems[place.path] = _GONE
        return None

    def compare_files(self, reads: Iterable[Read]) -> None:
        by_place: dict[Place, list[Read]] = {}
        for read in reads:
            by_place.setdefault(Place(read["read"], read["installed"]), []).append(read)
        for place, uses in by_place.items():
            try:
                if (data := self._today(place)) is not None:
                    self._follow(uses, clean(data, place.path))
            except ValueError as error:
                self.problems[place.path] = str(error)

    def _follow(self, uses: list[Read], today: bytes) -> None:
        outdated = [use["span"] for use in uses if use["text"] != digest(today)]
        is_recorded_too = len(outdated) < len(uses)
        if not is_recorded_too and any(_replacement(span, today) is None for span in outdated):
            raise ValueError("it has changed, and is a template, or where its text goes in a kernel is in doubt")
        for span in filter(None, outdated):
            if (text := _replacement(span, today)) is not None:
                self._edits.setdefault(span["within"], {})[span["start"], span["end"]] = text

    def compare_literals(self, recorded: Mapping[Place, Mapping[str, int]]) -> None:
        for place, literals in recorded.items():
            try:
                code = self._today(place) if any(literals.values()) else None
                today = literals if code is None else by_digest(literals_in(code))
            except ValueError as error:
                self.problems[place.path] = str(error)
                continue
            if any(today.get(name, 0) < count for name, count in literals.items()):
                self.problems[place.path] = "a string or a number in it that had a part in a kernel has changed"

    def updated(self, source: bytes) -> bytes:
        """A recorded source or in-memory header, with today's text of the files that stand whole in it."""
        pieces = []
        position = 0
        for (start, end), text in sorted(self._edits.get(digest(source), {}).items()):
            if start < position:
                raise ValueError("two files that have changed claim the same part of its source")
            pieces += [source[position:start], text]
            position = end
        return b"".join([*pieces, source[position:]])
