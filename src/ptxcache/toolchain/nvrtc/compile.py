"""Compiling with NVRTC."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from typing import Any

from cuda.bindings import nvrtc

from ...request.arch import virtual
from ...request.compile import CompileRequest, Search
from ..commands import Failed
from ..compiling import Compiled, seed
from ..discovery import Tool
from ..translate import for_nvrtc
from . import unused_data as slim

BUILTIN_HEADER = "__nv_nvrtc_builtin_header.h"
_IMPLICIT_UNDER_NVCC = re.compile(
    r'"(INFINITY|NAN|HUGE_VALF?|M_\w+|U?(INT|L?LONG|SHRT|CHAR)_M(AX|IN)|offsetof)" is undefined|"std" has no member'
)


def _arguments(request: CompileRequest, tool: Tool) -> list[str]:
    target = request.arch if request.output == "cubin" else virtual(request.arch)
    arguments = [f"-arch={target}", *for_nvrtc(request.options)[0]]
    arguments += ["-rdc=true"] * request.relocatable + ["-dlto"] * (request.output == "ltoir")
    if tool.release >= (12, 9):
        arguments += ["--no-cache", *seed(request)]  # with its own cache on, NVRTC starts the driver
    if b"__int128" in request.source and "-device-int128" not in arguments and os.name != "nt":
        arguments.append("-device-int128")  # as nvcc has it
    folders = [*(["."] if request.headers else []), *request.search.directories("Is"), *tool.include_roots]
    arguments += [f"--include-path={folder}" for folder in folders]
    return arguments + [f"--pre-include={path}" for path in request.search.pre_include_paths()]


def _get(program: Any, what: str) -> bytes:
    buffer = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
    return bytes(buffer)


def _without_our_noise(log: str, tool: Tool) -> str:
    """CCCL defines INFINITY and NAN again after our <math.h> has, which is nothing that the user can mend."""
    ours = f" of {tool.include_roots[0]}/"
    said = [text for text in log.split("\n\n") if not ("#47-D" in text and ours in text)]
    return "" if all(text.startswith("Remark: ") for text in said) else "\n\n".join(said)


def _traced_headers(path: str) -> list[str] | None:
    """NVRTC has no -M. Its time trace names each header, and some things that are not files."""
    try:
        with open(path, "rb") as file:
            events = json.loads(os.fsdecode(file.read()), strict=False)["traceEvents"]
        os.unlink(path)  # NVRTC appends
        return [event["args"]["detail"] for event in events if event.get("name") == "Processing Header File"]
    except (OSError, ValueError, KeyError):
        return None


def compile_with_nvrtc(request: CompileRequest, tool: Tool, scratch: str, extra: Sequence[str] = ()) -> Compiled:
    try:
        return _compile(request, tool, scratch, extra)
    except Failed as failure:
        if failure.spoiled or not _IMPLICIT_UNDER_NVCC.search(failure.log):
            raise
    return _compile(request, tool, scratch, [*extra, f"--pre-include={tool.include_roots[0]}/ptxcache_implicit.h"])


def _slimmed(cubin: bytes, ptx: bytes, request: CompileRequest, tool: Tool, scratch: str) -> bytes:
    ptx, removed = slim.without_unused(ptx)
    if removed < slim.WORTH_ASSEMBLING or request.relocatable or b".loc\t" in ptx:
        return cubin
    options = tuple(option for option in request.options if option[:2] not in ("-D", "-U"))
    again = request.replace(
        source=slim.as_source(ptx), options=options, headers={}, search=Search("", [], []), expressions=()
    )
    try:
        smaller = _compile(again, tool, scratch, ()).data
    except Failed as failure:
        if failure.spoiled:
            raise
        return cubin
    return smaller if slim.same_code(cubin, smaller) else cubin


def _compile(request: CompileRequest, tool: Tool, scratch: str, extra: Sequence[str]) -> Compiled:
    # NVRTC looks for quoted includes beside the name that it is given.
    name = os.path.join(*request.search.directories("q"), os.path.basename(request.name))
    trace = f"{scratch}/job/trace{os.urandom(4).hex()}"
    arguments = [*_arguments(request, tool), *extra]
    if tool.release >= (13,):
        arguments.append(f"--fdevice-time-trace={trace}")
    headers = request.headers
    status, program = nvrtc.nvrtcCreateProgram(
        request.source,
        os.fsencode(name),
        len(headers),
        list(headers.values()),
        [os.fsencode(n) for n in headers],
    )
    if status:
        raise Failed(f"NVRTC cannot take the source: {status.name}")
    try:
        for expression in request.expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(arguments), [os.fsencode(a) for a in arguments])
        log = _get(program, "ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
        log = _without_our_noise(log, tool)
        if status:
            # Once NVRTC has given up in the middle of a header, its later traces leave headers out.
            raise Failed(log or status.name, spoiled="Compilation terminated" in log or "catastrophic" in log)
        data = _get(program, request.output.upper())
        if not data:
            raise Failed(f"{log}\nNVRTC made no {request.output} with these options".strip())
        ptx = _get(program, "PTX") if request.output == "cubin" else b""
        names = {e: nvrtc.nvrtcGetLoweredName(program, e.encode())[1].decode() for e in request.expressions}
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    listed = _traced_headers(trace + ".json")
    data = slim.without_unused(data)[0] if request.output == "ptx" else _slimmed(data, ptx, request, tool, scratch)
    # A trace that lacks even the built-in header lists no headers at all, or a PCH was used.
    return Compiled(data, log, names, listed if listed and BUILTIN_HEADER in listed else None)
