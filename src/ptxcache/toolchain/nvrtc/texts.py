"""The source and the user's headers: the names in them, and where something stands."""

from __future__ import annotations

import re
from functools import lru_cache

from ...headers.scan import Scan, without_comments
from .maths import named_constants
from .tokens import with_empty_strings

# Among the texts, the name of the one that holds the -D options as #define lines.
OPTIONS = "the options"
_IDENTIFIER = re.compile(rb"\b[A-Za-z_]\w*+")
_CONDITION = re.compile(rb"^[ \t]*#[ \t]*(?:if|elif)(?:n?def)?\b(.*+)", re.MULTILINE)
_DEFINITION = re.compile(rb"^[ \t]*#[ \t]*define[ \t]+(\w+)(.*+)", re.MULTILINE)


def names_in(text: bytes) -> set[str]:
    return {name.decode() for name in {match[0] for match in _IDENTIFIER.finditer(text)}}


class Words:
    """The names in one file."""

    def __init__(self, scan: Scan) -> None:
        code = with_empty_strings(scan.code)
        self.all = names_in(code)
        self.tested = names_in(b" ".join(_CONDITION.findall(code)))
        self.constants = named_constants(code)
        self.definitions: dict[str, list[bytes]] = {}
        for name, body in _DEFINITION.findall(code):
            self.definitions.setdefault(name.decode(), []).append(body)


words_of = lru_cache(maxsize=1024)(Words)


def line_of(name: str, text: bytes, position: int) -> str:
    line = text.count(b"\n", 0, position) + 1
    return f"{name}({line})"


def place_of(texts: dict[str, Scan], pattern: bytes) -> str:
    """`file(line)` of the first match."""
    for name, scan in texts.items():
        code = without_comments(scan.data)
        if match := re.search(pattern, code):
            return line_of(name, code, match.start())
    return next(iter(texts))


def place_of_name(texts: dict[str, Scan], name: str) -> str:
    return place_of(texts, rb"\b%s\b" % name.encode())
