"""A source's opening: the lines up to its last #include, which a precompiled header can stand for."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .preprocessed import Line
from .texts import Text, without_comments

# A precompiled header keeps macros and declarations. It loses the state of pragmas, and what was printed.
_KEPT = (b"include", b"define", b"undef", b"if", b"ifdef", b"ifndef", b"elif", b"else", b"endif")
_DIRECTIVE = re.compile(rb"(?:\s|\\\n)*+#[ \t]*(\w*)(?:[^\n\\]++|\\.)*+", re.DOTALL)
_LINE_DIRECTIVE = re.compile(rb"#\s*(?:line\b|\d)")  # with a precompiled header, NVRTC crashes on it
# After preprocessing, any directive that is left is a pragma, and a pragma from a macro is spelled out.
_PRAGMA = re.compile(rb"^\s*(?:#|%:|\?\?=)|\b_+[Pp]ragma\b")
_HARMLESS_PRAGMA = re.compile(
    rb'(?:^\s*#\s*pragma\s+|\b_Pragma\s*\(\s*")(?:once|unroll|nv_exec_check_disable|hd_warning_disable|nv_hdrstop)\b'
)
_CHANGING_MACROS = re.compile(rb"__BASE_FILE__|__COUNTER__|__DATE__|__TIME")
_LONGEST = 1 << 16


def opening_of(source: bytes) -> bytes | None:
    """Without its comments, but with its line numbers. None if no precompiled header can serve this source."""
    code = without_comments(source)
    at = end = depth = 0
    has_new_include = False
    while (match := _DIRECTIVE.match(code, at)) and match[1] in _KEPT:
        at = match.end()
        depth += match[1].startswith(b"if") - (match[1] == b"endif")
        has_new_include |= match[1] == b"include"
        if has_new_include and depth == 0:
            end = at
            has_new_include = False
    opening, rest = code[:end], code[end:]
    # The facts that are kept with the header must cover every file that the compile reads or asks about.
    if b"include" in rest.replace(b"\\\n", b"") or _LINE_DIRECTIVE.search(code):
        return None
    return opening if len(opening) < _LONGEST else None


def uses_changing_macro(text: Text) -> bool:
    """Whether a header expands a macro whose value a precompiled header would freeze."""
    return bool(_CHANGING_MACROS.search(text.code))


def has_lasting_pragma(preprocessed: Iterable[Line]) -> bool:
    """Whether the lines have a pragma whose effect a precompiled header would forget."""
    return any(_PRAGMA.search(_HARMLESS_PRAGMA.sub(b"", line.text)) for line in preprocessed)
