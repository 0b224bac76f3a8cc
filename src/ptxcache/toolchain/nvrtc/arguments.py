"""NVRTC's command line for a request."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from enum import Enum

from ...binary.kinds import Kind
from ...request.arch import virtual, with_targets
from ...request.compile import CompileRequest
from ...request.option_routing import Parsed, effective
from ...request.option_table import Nvrtc
from ..tools import Tool

PRELUDE = "ptxcache/prelude.h"
# Our headers include each other by paths that are relative to these folders.
_SUPPLIED_FOLDERS = ("ptxcache", "cuda/std", "cuda/std/__cuda")
# NVRTC gives a `static const` member that is used by reference no value, and only warns.
_REFUSE_UNDEFINED_STATICS = "-diag-error=20044"
# Options of the host compiler that cannot change device code.
_HARMLESS_FOR_HOST = re.compile(r"-W(?!p,).*|-w|-O\w?|-g\w*|-f(PI[CE]|pi[ce]|no-strict-aliasing|visibility=\w+)|-pipe")
# The other kinds of -Werror are about host code.
_WARNING_KINDS = {
    "all-warnings": ("-Xcudafe=--promote_warnings", "-Xptxas=--warning-as-error"),  # NVRTC 13.0 has no -Werror
    "reorder": ("-Werror=reorder",),
    "deprecated-declarations": ("-Werror=deprecated-declarations",),
}


class Dialect(Enum):
    """How closely the compile imitates nvcc, closest first.

    A source that was written for NVRTC may need a later dialect.
    """

    NVCC = "nvcc"
    NVRTC_TYPES = "NVRTC's integer types"  # `int64_t` is `long long`, as CCCL has it under NVRTC
    NVRTC = "NVRTC's own"  # also without the constants and overloads that nvcc has with no #include


def _translated(parsed: Parsed) -> list[str] | None:
    """The NVRTC arguments for an nvcc option, or None if only nvcc can honour the option."""
    word, option, value = parsed
    if option.name == "-Xcompiler" and _HARMLESS_FOR_HOST.fullmatch(value):
        return []
    if option.name == "-w":
        return ["-Xptxas=-w"]  # we need the front end's warnings, and remove them from the log afterwards
    if option.name == "-Werror":
        return [word for kind in value.split(",") for word in _WARNING_KINDS.get(kind, ())]
    if isinstance(option.nvrtc, tuple):
        return list(option.nvrtc)
    return {Nvrtc.SAME: [word], Nvrtc.NOTHING: [], Nvrtc.CANNOT: None}[option.nvrtc]


def options_for_nvcc_only(options: Iterable[str]) -> list[str]:
    return [parsed.word for parsed in effective(options) if _translated(parsed) is None]


def _translated_options(options: tuple[str, ...]) -> list[str]:
    parsed = effective(options)
    if "-w" in options:  # under nvcc, a warning that is turned off cannot become an error
        parsed = [item for item in parsed if item.option.name != "-Werror"]
    return [word for item in parsed for word in _translated(item) or ()]


def _callers_arguments(request: CompileRequest, tool: Tool) -> list[str]:
    """The arguments for a compile that was intercepted at NVRTC's C API.

    Nothing is added that could change the result.
    """
    spellings = request.callers_spellings()
    spelled = request.replace(search=request.search.moved([spellings[anchor] for anchor in request.search.anchors()]))
    arguments = with_targets(request.callers_options or (), request.arch)
    arguments += [f"-I{folder}" for _, folder in spelled.include_path(tool.include_roots[1:])]
    arguments += [f"--pre-include={path}" for path in spelled.search.pre_include_paths()]
    has_own_cache = tool.release >= (12, 9) and not any(word.endswith("-no-cache") for word in arguments)
    # With NVRTC's automatic precompiled header, we would not see which headers the compile depends on.
    arguments = [word for word in arguments if not re.fullmatch(r"--?(pch|pch-dir=.*)", word)]
    return [*arguments, "--no-cache"] if has_own_cache else arguments


def arguments_for(request: CompileRequest, tool: Tool, dialect: Dialect) -> list[str]:
    """NVRTC's arguments for a request, except the random seed, which differs from source to source."""
    if request.callers_options is not None:
        return _callers_arguments(request, tool)
    supplied, *toolkit = tool.include_roots
    arguments = [f"-arch={request.arch if request.output == 'cubin' else virtual(request.arch)}"]
    folders = ["."] if request.headers and not request.choice.verbatim else []
    folders += [folder for _, folder in request.include_path(toolkit)]
    pre_includes = request.search.pre_include_paths()
    if request.choice.verbatim:
        arguments += request.options
        folders += [folder for folder in toolkit if folder not in folders]
    else:
        arguments += [*_translated_options(request.options), _REFUSE_UNDEFINED_STATICS]
        folders += [supplied, *toolkit]
        if any(word.lstrip("-") == "no-source-include" for word in request.options):
            folders += [f"{supplied}/{folder}" for folder in _SUPPLIED_FOLDERS]
        if os.name != "nt" and "-device-int128" not in arguments:
            arguments.append("-device-int128")
        if dialect is not Dialect.NVCC:
            arguments.append("-DPTXCACHE_NVRTC_TYPES")
        if dialect is not Dialect.NVRTC:
            pre_includes.insert(0, f"{supplied}/{PRELUDE}")
    if request.relocatable:
        arguments.append("-rdc=true")
    if request.output == Kind.LTOIR:
        arguments.append("-dlto")
    if tool.release >= (12, 9):
        arguments.append("--no-cache")  # with its own cache on, NVRTC starts the driver
    arguments += [f"--include-path={folder}" for folder in folders]
    return arguments + [f"--pre-include={path}" for path in pre_includes]
