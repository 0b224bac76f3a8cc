"""Tells which of a program's files and strings had a part in the text that a compiler was given.

Only the program knows how it made that text, so this compares the two. A doubtful match counts as a part, because that
can only make a replay ask for a new recording. It never counts as a place to put a file's new text.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple, TypedDict

from ..base.keys import digest
from ..base.places import Place
from ..base.text import as_bytes
from .literals import Literal
from .packing import Packed, files_in, source_file_of

# Text with fewer words, such as `16` or `unsigned int`, can be in a source by chance.
_DISTINCTIVE_WORDS = 3
_WORD = re.compile(rb"\w+")
_TOKEN = re.compile(rb"\w+|\S")


class Span(TypedDict):
    """Where a file's text stands whole in a source or an in-memory header."""

    within: str  # the digest of that source or header
    start: int
    end: int
    margins: list[str] | None  # the file's `margins_of`, which the span leaves out; None if the file is all the source


class Read(TypedDict):
    """A file that the program read, and that had a part in a kernel."""

    read: str  # with `installed`, the file's `Place`
    installed: bool
    text: str  # the digest of the file's text
    span: Span | None  # None if the file is a template, or if there is any doubt about where its text went


def margins_of(text: bytes) -> list[str]:
    """The white space at both ends. A program may or may not strip it."""
    leading = text.removesuffix(text.lstrip())
    trailing = text.removeprefix(text.rstrip())
    return [leading.decode(), trailing.decode()]


def _numbers_in(text: bytes) -> Counter[bytes]:
    """Also those inside a word, as in `16u` and `float4`."""
    return Counter(re.findall(rb"\d+", text))


class Text:
    """A text, prepared for comparing it with others."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.stripped = data.strip()
        words = _WORD.findall(data)
        self.words = set(words)
        self.is_distinctive = len(words) >= _DISTINCTIVE_WORDS

    @cached_property
    def _tokens(self) -> list[bytes]:
        return _TOKEN.findall(self.data)

    @cached_property
    def _spaced(self) -> bytes:
        return b" " + b" ".join(self._tokens) + b" "

    @cached_property
    def phrases(self) -> set[tuple[bytes, ...]]:
        """Every three tokens in a row that have a word among them. Filling in a template leaves most as they are."""
        tokens = self._tokens
        triples = set(zip(tokens, tokens[1:], tokens[2:], strict=False))
        return {triple for triple in triples if _WORD.search(b"".join(triple))}

    def is_in(self, other: Text) -> bool:
        """Whether all its tokens stand in a row in `other`."""
        return bool(self.words) and self.words <= other.words and self._spaced in other._spaced


class Given(NamedTuple):
    """The text that a program made for a call. Files that the compiler found on disk are not part of it."""

    sources: list[bytes]  # sources and in-memory headers, in which a replay can replace text
    others: list[bytes]  # options, name expressions, and the files that the program wrote
    on_disk: set[str]  # the digests of the files that the compiler found, and the program did not write


def given_in(requests: Iterable[Packed], contents: Mapping[str, bytes], generated: set[str]) -> Given:
    """`generated` has the digests of the files that the program wrote."""
    given = Given([], [], set())
    for packed in requests:
        if source_file_of(packed) is None:
            given.sources.append(contents[packed["source"]])
        given.sources.extend(map(as_bytes, packed["headers"].values()))
        options = [*packed["options"], *(packed.get("callers_options") or ()), *packed["expressions"]]
        given.others.append(as_bytes(" ".join(options)))
        files = set(files_in(packed, contents).values())
        given.others.extend(contents[name] for name in files & generated)
        given.on_disk.update(files - generated)
    return given


class Origins:
    """Compares what one call was given with the files that the program has read, and with its strings."""

    def __init__(self, given: Given, files: list[tuple[Place, Text]], strings: Iterable[Text]) -> None:
        self.given = given
        self.files = files
        self.all = Text(b"\n".join([*given.sources, *given.others]))
        self.known = [*(text for _, text in files), *strings]
        possible = [text for text in self.known if text.is_distinctive and text.words <= self.all.words]
        self.copied = [text for text in possible if text.stripped in self.all.data]
        rest = self.all.data
        for text in sorted(self.copied, key=lambda text: len(text.stripped), reverse=True):
            rest = rest.replace(text.stripped, b"\n")
        self.rest = Text(rest)  # what was not copied whole from a file or a string

    def had_a_part(self, text: Text) -> bool:
        if text in self.copied:
            return True
        if text.is_in(self.all if text.is_distinctive else self.rest):
            return True
        return not text.phrases.isdisjoint(self.rest.phrases)

    def _is_template(self, text: Text) -> bool:
        return 2 * len(text.phrases & self.rest.phrases) >= len(text.phrases)

    def has_most_of(self, text: Text) -> bool:
        """A stricter test than `had_a_part`."""
        return text in self.copied or (text.is_distinctive and self._is_template(text))

    def literals_with_a_part(self, literals: Iterable[Literal], strings: Mapping[str, Text]) -> list[Literal]:
        """One Python file's strings that had a part, and its numbers that may have been put into them."""
        found = [string for string, text in strings.items() if self.had_a_part(text)]
        filled_in = _numbers_in(self.rest.data if found else b"")
        for string in found:
            if strings[string] not in self.copied:
                filled_in -= _numbers_in(strings[string].data)
        numbers = [literal for literal in literals if not isinstance(literal, str)]
        return [*found, *(number for number in numbers if filled_in & _numbers_in(b"%a" % number))]

    def _spans(self, text: Text) -> list[Span]:
        """Every place where the file's text stands, or nothing if one of them is in doubt."""
        has_another_origin = any(other is not text and text.stripped in other.data for other in self.known)
        is_elsewhere = any(text.stripped in other for other in self.given.others)
        if text not in self.copied or has_another_origin or self._is_template(text) or is_elsewhere:
            return []
        spans: list[Span] = []
        for source in self.given.sources:
            start = source.find(text.stripped)
            if source == text.data:
                spans.append({"within": digest(source), "start": 0, "end": len(source), "margins": None})
            elif start >= 0:
                starts_a_line = not source[:start].rpartition(b"\n")[2].strip()
                end = start + len(text.stripped)
                splits_a_word = _WORD.fullmatch(source[end - 1 : end + 1]) and end < len(source)
                if source.count(text.stripped) > 1 or not starts_a_line or splits_a_word:
                    return []
                spans.append({"within": digest(source), "start": start, "end": end, "margins": margins_of(text.data)})
        return spans

    def reads(self) -> list[Read]:
        """The files that had a part."""
        reads: list[Read] = []
        for place, text in self.files:
            # Unlike a string, a short file also counts inside a word, as `4` does in `float4`.
            if not self.had_a_part(text) and text.stripped not in self.rest.data:
                continue
            name = digest(text.data)
            if name in self.given.on_disk and text not in self.copied:  # a header, which the program may have hashed
                continue
            spans: list[Span | None] = [*self._spans(text)]
            for span in spans or [None]:
                reads.append({"read": place.path, "installed": place.installed, "text": name, "span": span})
        return reads
