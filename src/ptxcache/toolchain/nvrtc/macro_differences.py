"""Macros and built-in names that NVRTC and nvcc do not agree on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from ...headers.scan import Scan
from ...request.compile import CompileRequest
from ..backend import Severity
from ..results import Difference
from .texts import OPTIONS, Words, names_in, place_of, place_of_name, words_of

# The macros of libstdc++ and of CCCL's configuration, which are too many to list.
LIBRARY_PREFIXES = ("_GLIBCXX", "_CCCL_", "_LIBCUDACXX_", "_CUDA_STD", "_NV_", "__glibcxx", "_PSTL")
# The front ends answer these each in their own way.
_BUILT_IN = {"__PRETTY_FUNCTION__", "__BASE_FILE__", "__FILE_NAME__", "va_list", "underlying_type", "underlying_type_t"}
_BUILT_IN |= {"__underlying_type", "__has_attribute", "__has_cpp_attribute", "__has_builtin", "__has_feature"}
_BUILT_IN |= {"__has_extension", "__has_include_next", "may_alias", "__may_alias__", "abi_tag", "__abi_tag__"}
_BUILT_IN |= {"__func__", "__FUNCTION__", "__VA_OPT__", "elifdef", "elifndef", "to_underlying", "max_align_t"}
# These say which release of the compiler it is, so they differ only if the two releases do.
_VERSION = re.compile(r"__CUDA(CC|_API)_VER_\w+|(CUDA|CUB|THRUST|CCCL)_\w*VERSION\w*")
_SETS_NDEBUG = re.compile(rb"#[ \t]*(?:define|undef)[ \t]+NDEBUG\b")


class InText(NamedTuple):
    found: list[Difference]
    unknown_macros: list[str]


@cache
def macro_table() -> dict[str, frozenset[str]]:
    """The sections of macros.txt, which scripts/derive-macros writes."""
    with open(os.path.join(os.path.dirname(__file__), "macros.txt")) as file:
        sections = [section.split("]") for section in file.read().split("\n[")[1:]]
    return {title: frozenset(names.split()) for title, names in sections}


def _tested_names(words: Iterable[Words]) -> tuple[set[str], list[str]]:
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
        new = names_in(body) - tested
        tested |= new
        pending += new
    return tested, sorted(pasting)


def _nvccs_macros(has_library_headers: bool) -> frozenset[str]:
    """Those that only nvcc defines, or that it gives another number."""
    table = macro_table()
    return table["nvcc"] | table["nvcc in headers"] if has_library_headers else table["nvcc"]


def _may_include_a_library(request: CompileRequest, texts: dict[str, Scan], library_roots: Sequence[str]) -> bool:
    if request.search.pre_includes or any(scan.has_macro_include for scan in texts.values()):
        return True
    included = {name for scan in texts.values() for name, _ in scan.includes} - {"assert.h", "cassert"}
    return any(os.path.isfile(os.path.join(root, name)) for name in included for root in library_roots)


def _in_uses(texts: dict[str, Scan], names: set[str], only_nvccs: frozenset[str]) -> InText:
    table = macro_table()
    tested, pasting = _tested_names(map(words_of, texts.values()))
    # Outside #if, a macro that only one compiler has is an error under the other, unless it is made a string.
    reserved = {name for name in names if name.startswith("__")}
    differing = (tested | reserved) & only_nvccs | tested & table["nvrtc"] | names & _BUILT_IN
    differing |= {name for name in tested if name.startswith(LIBRARY_PREFIXES)}
    versions = set(filter(_VERSION.fullmatch, names)) | (names & {"CUDART_VERSION"}) - differing
    found: list[Difference] = []
    for name in sorted(differing - versions)[:5]:
        found.append((Severity.MEANING, f"{place_of_name(texts, name)}: `{name}` differs between NVRTC and nvcc"))
    for name in pasting[:1]:
        text = f"#if uses `{name}`, which pastes names together, so it may test a macro that only nvcc has"
        found.append((Severity.MEANING, f"{place_of_name(texts, name)}: {text}"))
    for name in sorted(versions)[:1]:
        found.append((Severity.PREFERENCE, f"{place_of_name(texts, name)}: `{name}` depends on the compiler's release"))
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


def _in_what_libraries_define(texts: dict[str, Scan]) -> list[Difference]:
    """Under nvcc, NVIDIA's headers include the host's, which set `assert` and the limits anew."""
    found: list[Difference] = []
    table = macro_table()
    defined = {name for scan in texts.values() for name in words_of(scan).definitions}
    limits = {name for name in defined & table["both"] if name.endswith(("_MAX", "_MIN"))}
    for name in sorted(defined & table["nvcc in headers"] | limits)[:1]:
        text = f"a header may define `{name}` again under only one compiler"
        found.append((Severity.MEANING, f"{place_of_name(texts, name)}: {text}"))
    sources = {name: scan for name, scan in texts.items() if name != OPTIONS}
    if any(_SETS_NDEBUG.search(scan.code) for scan in sources.values()):
        text = "NVIDIA's headers include <assert.h> only under nvcc; give NDEBUG as an option"
        found.append((Severity.MEANING, f"{place_of(sources, _SETS_NDEBUG.pattern)}: {text}"))
    return found


def in_macros(request: CompileRequest, texts: dict[str, Scan], names: set[str], library_roots: Sequence[str]) -> InText:
    has_library = _may_include_a_library(request, texts, library_roots)
    only_nvccs = _nvccs_macros(has_library)
    found, unknown = _in_uses(texts, names, only_nvccs)
    found += _in_options(request.options, only_nvccs)
    if has_library:
        found += _in_what_libraries_define(texts)
    return InText(found, unknown)
