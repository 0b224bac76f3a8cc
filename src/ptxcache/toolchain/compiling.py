"""A compile inside a worker: run the compiler, and find out what it read."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable
from typing import NamedTuple

from ..binary.elf import NAME_COMMENT
from ..binary.symbols import symbols_of
from ..headers.watch import Refusal, Watch, watched
from ..request.compile import CompileRequest, Json
from ..request.source import decode
from .commands import Failed, write
from .discovery import Tool


class Compiled(NamedTuple):
    data: bytes
    log: str
    names: dict[str, str]  # name expression -> symbol
    headers: list[str] | None  # None if the compiler cannot say


def seed(request: CompileRequest) -> list[str]:
    """Without a seed, the names of symbols with internal linkage can differ from run to run."""
    if any(option.startswith("-frandom-seed") for option in request.options):
        return []
    return [f"--frandom-seed={int(request.key()[:7], 16)}"]


def _mirror(dirty: Iterable[str], mirror: str) -> None:
    """Make `mirror` show the file system through symlinks, but with the dirty files cleaned."""
    folders: set[str] = set()
    for path in dirty:
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        with open(path, "rb") as file:
            write(mirror + path, decode(file.read()).encode())
        while path != (path := os.path.dirname(path)):
            folders.add(path)
    for folder in folders:
        for name in os.listdir(folder):
            if not os.path.lexists(link := os.path.join(mirror + folder, name)):
                os.symlink(os.path.join(folder, name), link)


def _compile(request: CompileRequest, tool: Tool, watch: Watch, scratch: str, use_pch: bool) -> Compiled:
    included = [name for scan in watch.before.texts for name, _ in scan.includes]
    if request.name in included and "q" not in request.search.kinds:  # text that includes a file called kernel.cu
        request = request.replace(name=f"_{request.name}")
    # `#include "../x.h"` must find nothing above the folder that the compiler runs in.
    folder = os.path.join(scratch, "job", *"_" * (1 + max((name.count("../") for name in included), default=0)))
    os.makedirs(folder, exist_ok=True)
    for name, text in request.headers.items():
        write(f"{folder}/{name}", text)
    os.chdir(folder)
    if tool.name == "nvrtc" and not request.headers and sys.platform == "linux":
        os.rmdir(folder)  # or its random name ends up in LTO-IR and line info, and no two builds are alike
    # NVRTC rejects a byte-order mark, and neither compiler reads UTF-16.
    dirty = [watch.before.path(place) for place, scan in watch.before.files.items() if scan.dirty and place[0] >= 0]
    mirror, roots = f"{scratch}/job/mirror", request.search.roots
    if dirty and os.name != "nt" and not os.path.exists(mirror):
        _mirror(dirty, mirror)
    if os.path.exists(mirror):
        request = request.replace(search=request.search.moved([mirror + os.path.realpath(root) for root in roots]))
    try:
        if tool.name == "nvcc":
            from .nvcc.compile import compile_with_nvcc

            result = compile_with_nvcc(request, tool, f"{scratch}/job")
        elif use_pch and not dirty:
            from .nvrtc.precompiled import compile_with_pch

            result = compile_with_pch(request, tool, watch, scratch)
        else:
            from .nvrtc.compile import compile_with_nvrtc

            result = compile_with_nvrtc(request, tool, scratch)
    except Failed as failure:
        raise Failed(failure.log.replace(mirror, ""), failure.spoiled) from None
    headers = result.headers and [path.removeprefix(mirror) for path in result.headers if os.path.isabs(path)]
    return result._replace(
        log=result.log.replace(mirror, ""),
        headers=headers and [p for p in headers if not p.startswith(scratch)],
    )


def compile_job(job: Json, scratch: str) -> tuple[Json, list[bytes]]:
    request, tool, started = CompileRequest.from_json(job["request"]), Tool(job["tool"]), time.monotonic()

    def compile_once(watch: Watch) -> tuple[Compiled, list[str] | None]:
        result = _compile(request, tool, watch, scratch, job["pch"])
        return result, result.headers

    result, facts = watched(request, tool.include_roots, compile_once)
    reads, toolkit = ({}, b"") if isinstance(facts, Refusal) else facts
    reply: Json = {"reads": reads, "log": result.log, "names": result.names}
    reply |= {"refusal": [facts.kind, str(facts)]} if isinstance(facts, Refusal) else {}
    reply["spoiled"] = result.headers is None and tool.release >= (13,)
    reply["milliseconds"] = int((time.monotonic() - started) * 1000)
    data = result.data
    if request.output == "ptx":
        data = data.rstrip(b"\0") + NAME_COMMENT + request.name.encode("ascii", "replace") + b"\n"
    return reply | symbols_of(data, request.output), [data, toolkit]
