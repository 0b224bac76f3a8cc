"""The user's source and headers, for the checks of what NVRTC would get wrong."""

from __future__ import annotations

import os
import re
from collections.abc import Container
from functools import cached_property

from ...base.fingerprints import PerFileCache, signature
from ...request.compile import CompileRequest
from ...watching.trace import READ, Trace

_COMMENT_OR_LITERAL = re.compile(
    rb"//[^\n]*+"
    rb"|/\*.*?(?:\*/|\Z)"
    rb'|R"([^(\s"]{0,16})\(.*?(?:\)\1"|\Z)'
    rb'|"(?:[^"\\\n]++|\\.)*+"'
    # After a digit, an apostrophe separates digits.
    rb"|'(?:(?<![0-9a-fA-F]')|(?<=u8'))(?:[^'\\\n]|\\.){1,12}+'",
    re.DOTALL,
)


def without_comments(text: bytes) -> bytes:
    """Each comment becomes a space. Its line breaks stay, as continuations, so lines keep their numbers."""

    def replacement(match: re.Match[bytes]) -> bytes:
        if not match[0].startswith(b"/"):
            return match[0]
        return b" " + b"\\\n" * match[0].count(b"\n")

    return _COMMENT_OR_LITERAL.sub(replacement, text)


class Text:
    def __init__(self, data: bytes) -> None:
        self.data = data

    @cached_property
    def code(self) -> bytes:
        """The text with continued lines joined and comments removed."""
        return without_comments(self.data.replace(b"\\\n", b"")).replace(b"\\\n", b"")


_texts = PerFileCache(Text)


def text_at(path: str) -> Text | None:
    sign = signature(path)
    return sign and _texts.of(path, sign)


def user_texts(request: CompileRequest, trace: Trace, nvidias: Container[str]) -> dict[str, Text]:
    """The source, its options and the user's headers that were read so far, by the names that messages use."""
    defines = [word[2:].replace("=", " ", 1) for word in request.options if word.startswith("-D")]
    options = Text(os.fsencode("".join(f"#define {macro}\n" for macro in defines)))
    texts = {request.shown_path(): Text(request.source), "the options": options}
    texts |= {name: Text(data) for name, data in request.headers.items()}
    for _, _, path, _ in trace.of_kind(READ):
        is_a_header = not path.startswith("/proc/") and path not in texts
        if is_a_header and path not in nvidias and (text := text_at(trace.full_path(path))):
            texts[path] = text
    return texts
