"""A source's include prefix: the lines up to its last #include, which a precompiled header can replace."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .preprocessed import Line
from .texts import Text, without_comments

# The directives that an include prefix may have. A precompiled header keeps macros and declarations, but loses the
# state of pragmas and any messages.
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


def include_prefix_of(source: bytes) -> bytes | None:
    """The include prefix, with comments removed and line numbers kept.

    None if the source cannot use a precompiled header.
    """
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
    prefix, rest = code[:end], code[end:]
    # The trace that is stored with a precompiled header must cover every file that the compile reads or looks for, so
    # no `#include` or `__has_include` may follow the prefix.
    if b"include" in rest.replace(b"\\\n", b"") or _LINE_DIRECTIVE.search(code):
        return None
    return prefix if len(prefix) < _LONGEST else None


def uses_changing_macro(text: Text) -> bool:
    """Whether a header expands a macro whose value a precompiled header would freeze."""
    return bool(_CHANGING_MACROS.search(text.code))


def has_stateful_pragma(preprocessed: Iterable[Line]) -> bool:
    """Whether the lines have a pragma whose effect a precompiled header would forget."""
    return any(_PRAGMA.search(_HARMLESS_PRAGMA.sub(b"", line.text)) for line in preprocessed)
