"""NVRTC's command line for a request."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from enum import Enum

from ...request.arch import virtual
from ...request.compile import CompileRequest
from ...request.option_table import Nvrtc
from ...request.search import INCLUDE_DIR, SYSTEM_DIR
from ...request.steps import Parsed, effective
from ..tools import Tool

PRELUDE = "ptxcache/prelude.h"
# Options of the host compiler that cannot change device code.
_HARMLESS_FOR_HOST = re.compile(r"-W(?!p,).*|-w|-O\w?|-g\w*|-f(PI[CE]|pi[ce]|no-strict-aliasing|visibility=\w+)|-pipe")
# The other kinds of -Werror are about host code.
_WARNING_KINDS = {
    "all-warnings": ("-Xcudafe=--promote_warnings", "-Xptxas=--warning-as-error"),  # NVRTC 13.0 has no -Werror
    "reorder": ("-Werror=reorder",),
    "deprecated-declarations": ("-Werror=deprecated-declarations",),
}


class Dialect(Enum):
    """How far the compile is made to look like nvcc's. A source written for NVRTC alone may need a later one."""

    NVCC = "nvcc"
    NVRTC_TYPES = "NVRTC's integer types"  # `int64_t` is `long long`, as CCCL has it under NVRTC
    NVRTC = "NVRTC's own"  # also without the constants and overloads that nvcc has with no #include


def _translated(parsed: Parsed) -> list[str] | None:
    """None if only nvcc can honour the option."""
    word, option, value = parsed
    if option.name == "-Xcompiler" and _HARMLESS_FOR_HOST.fullmatch(value):
        return []
    if option.name == "-Werror":
        return [word for kind in value.split(",") for word in _WARNING_KINDS.get(kind, ())]
    if isinstance(option.nvrtc, tuple):
        return list(option.nvrtc)
    return {Nvrtc.SAME: [word], Nvrtc.NOTHING: [], Nvrtc.CANNOT: None}[option.nvrtc]


def options_for_nvcc_only(options: Iterable[str]) -> list[str]:
    return [parsed.word for parsed in effective(options) if _translated(parsed) is None]


def arguments_for(request: CompileRequest, tool: Tool, dialect: Dialect) -> list[str]:
    """All but the seed, which differs from source to source."""
    supplied, *toolkit = tool.include_roots
    arguments = [f"-arch={request.arch if request.output == 'cubin' else virtual(request.arch)}"]
    folders = ["."] if request.headers else []
    folders += request.search.directories(INCLUDE_DIR + SYSTEM_DIR)
    pre_includes = request.search.pre_include_paths()
    if request.verbatim:
        arguments += request.options
        folders += toolkit
    else:
        arguments += [word for parsed in effective(request.options) for word in _translated(parsed) or ()]
        folders += [supplied, *toolkit]
        if os.name != "nt" and "-device-int128" not in arguments:
            arguments.append("-device-int128")
        if dialect is not Dialect.NVCC:
            arguments.append("-DPTXCACHE_NVRTC_TYPES")
        if dialect is not Dialect.NVRTC:
            pre_includes.insert(0, f"{supplied}/{PRELUDE}")
    if request.relocatable:
        arguments.append("-rdc=true")
    if request.output == "ltoir":
        arguments.append("-dlto")
    if tool.release >= (12, 9):
        arguments.append("--no-cache")  # with its own cache on, NVRTC starts the driver
    arguments += [f"--include-path={folder}" for folder in folders]
    return arguments + [f"--pre-include={path}" for path in pre_includes]


def headers_in(opened: list[str], tool: Tool) -> list[str]:
    """The paths in NVRTC's list, without the prelude's own. The recipe's number stands for those."""
    supplied = tool.include_roots[0]
    paths = []
    in_prelude = False
    for line in opened:
        if not line.startswith(" "):
            in_prelude = line == f"{supplied}/{PRELUDE}"
        path = line.lstrip(" ")
        if os.path.isabs(path) and not (in_prelude and path.startswith(supplied)):
            paths.append(path)
    return list(dict.fromkeys(paths))


def is_library_root(root: str) -> bool:
    """Whether an include directory is NVIDIA's. Its headers are written for both compilers."""
    landmarks = ("cuda_runtime.h", "cuda/std/version", "cub/config.cuh", "thrust/version.h")
    return any(os.path.exists(f"{root}/{name}") for name in landmarks)
