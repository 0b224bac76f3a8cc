"""Finds what in the user's text means one thing to NVRTC and another to nvcc.

What can be mended is, in include/. This finds the rest. It may see too much, never too little.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from ...headers.scan import Scan, without_comments
from ...headers.walk import Walk
from ...request.compile import CompileRequest
from ..backend import Severity
from ..results import Difference
from .arguments import Dialect
from .maths import where_isnans_type_shows
from .tokens import with_empty_strings

_IDENTIFIER = re.compile(rb"\b[A-Za-z_]\w*+")
_CONDITION = re.compile(rb"^[ \t]*#[ \t]*(?:if|elif)(?:n?def)?\b(.*+)", re.MULTILINE)
_DEFINITION = re.compile(rb"^[ \t]*#[ \t]*define[ \t]+(\w+)(.*+)", re.MULTILINE)
# The macros of libstdc++ and of CCCL's configuration, which are too many to list.
LIBRARY_PREFIXES = ("_GLIBCXX", "_CCCL_", "_LIBCUDACXX_", "_CUDA_STD", "_NV_", "__glibcxx", "_PSTL")
# The front ends answer these each in their own way.
_BUILT_IN = {"__PRETTY_FUNCTION__", "__BASE_FILE__", "__FILE_NAME__", "va_list", "underlying_type", "underlying_type_t"}
_BUILT_IN |= {"__underlying_type", "__has_attribute", "__has_cpp_attribute", "__has_builtin", "__has_feature"}
_BUILT_IN |= {"__has_extension", "__has_include_next", "may_alias", "__may_alias__", "abi_tag", "__abi_tag__"}
_BUILT_IN |= {"__func__", "__FUNCTION__"}
# These say which release of the compiler it is, so they differ only if the two releases do.
_VERSION = re.compile(r"__CUDA(CC|_API)_VER_\w+|(CUDA|CUB|THRUST|CCCL)_\w*VERSION\w*")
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
_MAY_SHAPE_DATA = re.compile(
    rb"__attribute|__align__|__builtin_align__|\[\[|pack\s*\(|\benum\b|\balignas\b|=\s*(?:default|delete)\b"
)


class InText(NamedTuple):
    found: list[Difference]
    unknown_macros: list[str]


@cache
def _macro_table() -> dict[str, frozenset[str]]:
    """The sections of macros.txt, which scripts/derive-macros writes."""
    with open(os.path.join(os.path.dirname(__file__), "macros.txt")) as file:
        sections = [section.split("]") for section in file.read().split("\n[")[1:]]
    return {title: frozenset(names.split()) for title, names in sections}


def _names_in(text: bytes) -> set[str]:
    return {name.decode() for name in {match[0] for match in _IDENTIFIER.finditer(text)}}


class _Words:
    """The names in one file."""

    def __init__(self, scan: Scan) -> None:
        code = with_empty_strings(scan.code)
        self.all = _names_in(code)
        self.tested = _names_in(b" ".join(_CONDITION.findall(code)))
        self.definitions: dict[str, list[bytes]] = {}
        for name, body in _DEFINITION.findall(code):
            self.definitions.setdefault(name.decode(), []).append(body)


_words_of = lru_cache(maxsize=1024)(_Words)


def _line_of(name: str, text: bytes, position: int) -> str:
    line = text.count(b"\n", 0, position) + 1
    return f"{name}({line})"


def _place(texts: dict[str, Scan], pattern: bytes) -> str:
    """`file(line)` of the first match."""
    for name, scan in texts.items():
        code = without_comments(scan.data)
        if match := re.search(pattern, code):
            return _line_of(name, code, match.start())
    return next(iter(texts))


def _place_of_name(texts: dict[str, Scan], name: str) -> str:
    return _place(texts, rb"\b%s\b" % name.encode())


def _tested_names(words: Iterable[_Words]) -> tuple[set[str], list[str]]:
    """The names that #if depends on, through the user's macros too; and those macros that paste tokens."""
    bodies: dict[str, list[bytes]] = {}
    tested: set[str] = set()
    for file in words:
        tested |= file.tested
        for name, found in file.definitions.items():
            bodies.setdefault(name, []).extend(found)
    pasting = []
    pending = list(tested)
    while pending:
        name = pending.pop()
        body = b" ".join(bodies.get(name, ()))
        if b"##" in body:
            pasting.append(name)
        new = _names_in(body) - tested
        tested |= new
        pending += new
    return tested, sorted(pasting)


def _nvccs_macros(has_library_headers: bool) -> frozenset[str]:
    """Those that only nvcc defines, or that it gives another number."""
    table = _macro_table()
    return table["nvcc"] | table["nvcc in headers"] if has_library_headers else table["nvcc"]


def _in_macros(texts: dict[str, Scan], names: set[str], only_nvccs: frozenset[str]) -> InText:
    table = _macro_table()
    tested, pasting = _tested_names(map(_words_of, texts.values()))
    # Outside #if, a macro that only one compiler has is an error under the other, unless it is made a string.
    reserved = {name for name in names if name.startswith("__")}
    differing = (tested | reserved) & only_nvccs | tested & table["nvrtc"] | names & _BUILT_IN
    differing |= {name for name in tested if name.startswith(LIBRARY_PREFIXES)}
    versions = set(filter(_VERSION.fullmatch, names)) | (names & {"CUDART_VERSION"}) - differing
    found: list[Difference] = []
    for name in sorted(differing - versions)[:5]:
        found.append((Severity.MEANING, f"{_place_of_name(texts, name)}: `{name}` differs between NVRTC and nvcc"))
    for name in pasting[:1]:
        text = f"#if uses `{name}`, which pastes names together, so it may test a macro that only nvcc has"
        found.append((Severity.MEANING, f"{_place_of_name(texts, name)}: {text}"))
    for name in sorted(versions)[:1]:
        found.append(
            (Severity.PREFERENCE, f"{_place_of_name(texts, name)}: `{name}` depends on the compiler's release")
        )
    return InText(found, sorted(tested - differing - table["both"] - {"defined"}))


def _in_options(options: Iterable[str], only_nvccs: frozenset[str]) -> list[Difference]:
    found: list[Difference] = []
    for word in options:
        name = word[2:].partition("=")[0]
        if word.startswith("-environment="):
            found.append((Severity.MEANING, f"only nvcc reads {word.split('=')[1]}"))
        elif word.startswith("-D") and not name.startswith("_") and name in only_nvccs:
            found.append((Severity.MEANING, f"the headers that nvcc includes unasked define `{name}` again"))
    return found


def _in_spelling(texts: dict[str, Scan]) -> list[Difference]:
    found: list[Difference] = []
    suspects = [scan.code for scan in texts.values() if _SIGN_OF_A_PATTERN.search(scan.code)]
    for pattern, text in _PATTERNS:
        if any(map(pattern.search, suspects)):
            found.append((Severity.MEANING, f"{_place(texts, pattern.pattern)}: {text}"))
    for name, scan in texts.items():
        if match := _SPACE_AFTER_BACKSLASH.search(scan.data):
            text = "a space follows the backslash; nvcc joins the next line to this one, and NVRTC does not"
            found.append((Severity.MEANING, f"{_line_of(name, scan.data, match.start())}: {text}"))
        if _words_of(scan).all & {"isnan", "isinf", "isfinite", "signbit"}:
            code = without_comments(scan.data)
            position = where_isnans_type_shows(code)
            if position is not None:
                text = "`isnan` and its kin return int under NVRTC, and bool under nvcc; write `bool(...)` around it"
                found.append((Severity.MEANING, f"{_line_of(name, code, position)}: {text}"))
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
            found.append((Severity.MEANING, f"{_place_of_name(texts, name)}: {text}"))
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
            return [(Severity.MEANING, f"{_place_of_name(texts, name)}: `{name}` is another type here than under nvcc")]
    return []


def _may_include_a_library(request: CompileRequest, texts: dict[str, Scan], library_roots: Sequence[str]) -> bool:
    if request.search.pre_includes or any(scan.has_macro_include for scan in texts.values()):
        return True
    included = {name for scan in texts.values() for name, _ in scan.includes}
    return any(os.path.isfile(os.path.join(root, name)) for name in included for root in library_roots)


def in_text(
    request: CompileRequest, texts: dict[str, Scan], walk: Walk, dialect: Dialect, library_roots: Sequence[str]
) -> InText:
    """The differences that show without compiling. `texts` are the source and the user's headers."""
    names = {name for scan in texts.values() for name in _words_of(scan).all}
    only_nvccs = _nvccs_macros(_may_include_a_library(request, texts, library_roots))
    found, unknown = _in_macros(texts, names, only_nvccs)
    found += _in_includes(texts, names, walk) + _in_dialect(texts, names, dialect)
    found += _in_spelling(texts) + _in_options(request.options, only_nvccs)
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
    bodies = [body for scan in texts.values() for found in _words_of(scan).definitions.values() for body in found]
    if not any(map(_MAY_SHAPE_DATA.search, bodies)) and not data_layout.differences(plain, is_preprocessed=False):
        return []
    expanded = tokens.of_preprocessed(preprocess(), is_library_file)
    return data_layout.differences(expanded or plain, is_preprocessed=bool(expanded))


def in_log(log: str) -> list[Difference]:
    """The attributes that NVRTC says it ignored."""
    return [(Severity.MEANING, f"{place}: NVRTC says: {text}") for place, text in _ATTRIBUTE_WARNING.findall(log)]
