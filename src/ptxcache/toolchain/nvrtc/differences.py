"""Finds what in the user's text means one thing to NVRTC and another to nvcc.

What can be mended is, in include/. This finds the rest. It may see too much, never too little.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from ...headers.scan import Scan, without_comments
from ...headers.walk import Walk
from ...request.compile import CompileRequest
from ..backend import Severity
from ..results import Difference
from .arguments import Dialect
from .macro_differences import InText, in_macros
from .maths import FOLDED_FUNCTIONS, where_a_call_may_be_folded, where_isnans_type_shows
from .texts import line_of, place_of, place_of_name, words_of
from .tokens import with_empty_strings

# Our versions of these are CCCL's, whose types have other symbols.
_FROM_CCCL = ("type_traits", "utility", "limits")
# Of the types in those headers, these have another layout or are often a kernel's parameter.
_OTHER_IN_CCCL = {"aligned_storage", "aligned_storage_t", "aligned_union", "aligned_union_t", "pair"}
_SMALL_FLOAT = re.compile(r"(__)?half|(__)?nv_(bfloat16|fp\d\w+)")
_WIDE_INTEGER = re.compile(r"u?int(_least|_fast)?64_t|u?int(ptr|max|_fast16|_fast32)_t|U?INT(64|MAX)_C")
# The pragmas that change what gcc's preprocessor or nvcc's front end makes of the text, apart from `pack`.
_GCC_PRAGMAS = rb"push_macro|pop_macro|weak|redefine_extname|scalar_storage_order|ms_struct|GCC\s+(?:poison|error)"
_PATTERNS = (
    (
        re.compile(rb'\b(?:L|u8?|U)R?["\'](?:[^"\\\n\x80-\xff]|\\.)*+[\x80-\xff]|(?<!\\)(?:\\\\)*\\[uU][0-9a-fA-F]{4}'),
        "NVRTC encodes a wide or Unicode literal differently",
    ),
    (re.compile(rb"(?<!\\)(?:\\\\)*\\[eE]"), "NVRTC does not know the escape \\e"),
    (
        re.compile(rb'\bpragma\s+(?:%s)\b|_Pragma\s*\(\s*"\s*(?:%s)\b' % (_GCC_PRAGMAS, _GCC_PRAGMAS)),
        "NVRTC ignores this pragma",
    ),
    (
        re.compile(rb'(?:\bpragma\s+|_Pragma\s*\(\s*"\s*)pack\s*\([^)]*\b(?!push\b|pop\b)[A-Za-z_]'),
        "NVRTC expands a macro in `#pragma pack`, and nvcc does not",
    ),
    (re.compile(rb",\s*##\s*\w+\s*,"), "NVRTC drops the comma before `##` for an empty argument too"),
)
# Without one of these, a text has none of the patterns.
_SIGN_OF_A_PATTERN = re.compile(rb"[\\\x80-\xff]|[Pp]ragma|##")
# gcc joins the next line to this one, also in a comment. That is harmless if the next is blank or a comment.
_SPACE_AFTER_BACKSLASH = re.compile(rb"\\[ \t]+\r?\n(?![ \t]*(?://|\r?\n))")
_ATTRIBUTE_WARNING = re.compile(r"^(.*): warning #(?:1097|1835|1866)-D: (.*)", re.MULTILINE)
_SHIFT_WARNING = re.compile(r"^(.*): warning #6[23]-D: (.*)", re.MULTILINE)
_MAY_SHAPE_DATA = re.compile(
    rb"__attribute|__align__|__builtin_align__|\[\[|pack\s*\(|\benum\b|\balignas\b|=\s*(?:default|delete)\b"
)


def _in_spelling(texts: dict[str, Scan]) -> list[Difference]:
    found: list[Difference] = []
    suspects = [scan.code for scan in texts.values() if _SIGN_OF_A_PATTERN.search(scan.code)]
    for pattern, text in _PATTERNS:
        if any(map(pattern.search, suspects)):
            found.append((Severity.MEANING, f"{place_of(texts, pattern.pattern)}: {text}"))
    for name, scan in texts.items():
        if match := _SPACE_AFTER_BACKSLASH.search(scan.data):
            text = "a space follows the backslash; nvcc joins the next line to this one, and NVRTC does not"
            found.append((Severity.MEANING, f"{line_of(name, scan.data, match.start())}: {text}"))
    return found


def _in_maths(texts: dict[str, Scan], source_name: str) -> list[Difference]:
    found: list[Difference] = []
    constants = {name for scan in texts.values() for name in words_of(scan).constants}
    for name, scan in texts.items():
        words = words_of(scan).all
        if words & {"isnan", "isinf", "isfinite", "signbit"}:
            code = without_comments(scan.data)
            position = where_isnans_type_shows(code)
            if position is not None:
                text = "`isnan` and its kin return int under NVRTC, and bool under nvcc; write `bool(...)` around it"
                found.append((Severity.MEANING, f"{line_of(name, code, position)}: {text}"))
        if words & FOLDED_FUNCTIONS:
            code = with_empty_strings(without_comments(scan.data))
            position = where_a_call_may_be_folded(code, constants)
            if position is not None:
                text = "only one compiler works this call out in advance, so its last bits may differ; write its value"
                # Few kernels use the one function of a header that has such a call, so that is not worth a warning.
                severity = Severity.MEANING if name == source_name else Severity.PREFERENCE
                found.append((severity, f"{line_of(name, code, position)}: {text}"))
    return found


def _other_in_cccl(names: set[str]) -> list[str]:
    """The names that mean something else once a standard header is CCCL's."""
    other = names & _OTHER_IN_CCCL
    if any(map(_SMALL_FLOAT.fullmatch, names)):  # CCCL knows these types, and libstdc++ does not
        other |= names & {"numeric_limits"}
    return sorted(other)


def _in_includes(texts: dict[str, Scan], names: set[str], walk: Walk) -> list[Difference]:
    found: list[Difference] = []
    if any(name in _FROM_CCCL for scan in texts.values() for name, _ in scan.includes):
        for name in _other_in_cccl(names)[:1]:
            text = f"under NVRTC, `std::{name}` is CCCL's, which differs from libstdc++'s"
            found.append((Severity.MEANING, f"{place_of_name(texts, name)}: {text}"))
    for place, scan in texts.items():
        for name, _ in scan.includes:
            if name in _FROM_CCCL:
                found.append((Severity.PREFERENCE, f"{place}: under NVRTC, <{name}> is CCCL's"))
        for name, _ in scan.probes:
            is_users = name not in walk.outside
            if not is_users and not name.startswith(("cuda/", "cub/", "nv/")):
                found.append((Severity.MEANING, f"{place}: __has_include may find `{name}` only under nvcc"))
    return found


def _in_dialect(texts: dict[str, Scan], names: set[str], dialect: Dialect) -> list[Difference]:
    if dialect is Dialect.NVRTC:
        text = "it clashes with what nvcc declares unasked, so NVRTC's own maths overloads and integer types apply"
        return [(Severity.MEANING, text)]
    if dialect is Dialect.NVRTC_TYPES:
        for name in sorted(filter(_WIDE_INTEGER.fullmatch, names)):
            return [(Severity.MEANING, f"{place_of_name(texts, name)}: `{name}` is another type here than under nvcc")]
    return []


def in_text(
    request: CompileRequest, texts: dict[str, Scan], walk: Walk, dialect: Dialect, library_roots: Sequence[str]
) -> InText:
    """The differences that show without compiling. `texts` are the source and the user's headers."""
    names = {name for scan in texts.values() for name in words_of(scan).all}
    found, unknown = in_macros(request, texts, names, library_roots)
    found += _in_includes(texts, names, walk) + _in_dialect(texts, names, dialect)
    found += _in_spelling(texts) + _in_maths(texts, request.shown_path())
    return InText(found, unknown)


def in_layout(
    texts: dict[str, Scan], preprocess: Callable[[], bytes], is_library_file: Callable[[str], bool]
) -> list[Difference]:
    """The differences in how data is laid out."""
    if not any(_MAY_SHAPE_DATA.search(scan.code) for scan in texts.values()):
        return []
    from . import data_layout, tokens

    # The plain text settles most sources. Macros and #if need the preprocessor, which is slow with large headers.
    plain = [token for name, scan in texts.items() for token in tokens.of_source(scan.data, name)]
    bodies = [body for scan in texts.values() for found in words_of(scan).definitions.values() for body in found]
    if not any(map(_MAY_SHAPE_DATA.search, bodies)) and not data_layout.differences(plain, is_preprocessed=False):
        return []
    expanded = tokens.of_preprocessed(preprocess(), is_library_file)
    return data_layout.differences(expanded or plain, is_preprocessed=bool(expanded))


def in_log(log: str) -> list[Difference]:
    """The attributes that NVRTC says it ignored, and shifts that C++ leaves undefined but nvcc gives a value."""
    said = _ATTRIBUTE_WARNING.findall(log) + _SHIFT_WARNING.findall(log)
    return [(Severity.MEANING, f"{place}: NVRTC says: {text}") for place, text in said]
