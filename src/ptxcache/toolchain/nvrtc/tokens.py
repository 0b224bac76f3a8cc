"""C++ text as tokens, each with the place that it came from. Just enough to find attributes and braces."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ...headers.scan import without_comments

_TOKEN = re.compile(rb"""\w++|::|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]|\\.){1,12}+'|\S""")
_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"')
_LINE_MARKER = re.compile(rb'#(?:line)? (\d+)(?: "(.*)")?')
_PACK_PRAGMA = re.compile(rb'(?:#\s*pragma\s+|_Pragma\s*\(\s*")pack\b')
PACK = "#pragma pack"  # stands for the whole pragma


class Token(NamedTuple):
    text: str
    file: str
    line: int


def with_empty_strings(code: bytes) -> bytes:
    """So that the words in a string are not taken for names."""
    return _STRING.sub(b'""', code)


def _of_line(text: bytes, file: str, line: int) -> list[Token]:
    pragma = [Token(PACK, file, line)] if b"pack" in text and _PACK_PRAGMA.search(text) else []
    if text.lstrip().startswith(b"#"):
        return pragma
    return pragma + [Token(word.decode("latin-1"), file, line) for word in _TOKEN.findall(text)]


def of_source(data: bytes, file: str) -> list[Token]:
    """Leaves out the preprocessor's lines."""
    tokens = []
    in_directive = False
    for number, text in enumerate(without_comments(data).split(b"\n"), 1):
        if not in_directive:
            tokens += _of_line(text.removesuffix(b"\\"), file, number)
        in_directive = (in_directive or text.lstrip().startswith(b"#")) and text.endswith(b"\\")
    return tokens


def of_preprocessed(data: bytes, is_library_file: Callable[[str], bool]) -> list[Token]:
    """Leaves out what came from NVRTC's and the libraries' own headers."""
    is_skipped = cache(lambda file: file.startswith("__nv_") or is_library_file(file))
    tokens = []
    file = "__nv_"
    line = 1
    for text in data.split(b"\n"):
        if marker := _LINE_MARKER.match(text):
            line = int(marker[1])
            file = os.fsdecode(marker[2]) if marker[2] else file
            continue
        if not is_skipped(file):
            tokens += _of_line(text, file, line)
        line += 1
    return tokens
