"""A compile inside a worker: lay out its files, run the backend, and record what it read."""

from __future__ import annotations

import os
import re
import time
from typing import TYPE_CHECKING

from ..base.files import write_scratch
from ..base.miss import Miss
from ..base.scratch import remove_tree
from ..base.text import as_bytes
from ..binary.kinds import Kind
from ..binary.ptx import with_comments
from ..binary.symbols import kernels_of, variables_of
from ..request.compile import CompileRequest
from ..request.option_routing import carried_to_link
from ..request.search import SOURCE_DIR
from ..watching.named import with_paths
from ..watching.record import CompilePaths, record
from ..watching.trace import READ, RESOLVED, Trace
from . import overlay
from .backend import Backend, Compiled, Failed, Workspace
from .tools import Tool, anchors_of

if TYPE_CHECKING:
    from .workers.messages import CompileMessage, ToolReply


def _enter_job_folder(request: CompileRequest, trace: Trace) -> None:
    # `#include "../x.h"` must find nothing above the folder that the compiler runs in.
    steps_up = re.findall(rb"(?:\.\./)+", b" ".join([request.source, *request.headers.values()]))
    depth = 1 + min(max((len(steps) // 3 for steps in steps_up), default=0), 64)
    trace.directory = os.path.join(trace.temporary, *["_"] * depth)
    os.makedirs(trace.directory, exist_ok=True)
    for name, text in request.headers.items() if request.callers_options is None else ():
        write_scratch(f"{trace.directory}/{name}", text)
    os.chdir(trace.directory)


def _compile_once(backend: Backend, request: CompileRequest, workspace: Workspace) -> Compiled | Failed:
    _enter_job_folder(request, workspace.trace)
    try:
        return backend.compile(request, workspace)
    except Failed as failure:
        return failure


def _compile(backend: Backend, request: CompileRequest, workspace: Workspace) -> Compiled:
    """Compile.

    If the compiler read a header that has to be replaced (see overlay.py), compile again with an overlay.
    """
    may_be_renamed = SOURCE_DIR not in request.search.kinds and request.callers_options is None
    if may_be_renamed and re.search(rb'include\s*["<]' + re.escape(as_bytes(request.name)), request.source):
        request = request.replace(name=f"_{request.name}")  # otherwise the source would include itself
    trace = workspace.trace
    view = f"{workspace.scratch}/overlay"  # outside the job's folder, whose files are not watched
    real_roots = list(map(os.path.realpath, request.search.roots))
    below_roots = tuple(f"{root}/" for root in (*request.search.roots, *real_roots))
    result = _compile_once(backend, request, workspace)
    replaced: dict[str, bytes] = {}
    while request.callers_options is None:
        headers = [path for path in trace.paths(READ) if path.startswith(below_roots)]
        needed = overlay.replacements(headers, request.headers, reads_utf8_mark=backend.name == "nvcc")
        if needed.keys() <= replaced.keys():
            break
        replaced |= needed
        remove_tree(view)
        overlay.make_overlay(replaced, headers, real_roots, view)
        in_view = request.replace(search=request.search.moved([view + root for root in real_roots]))
        inner = Workspace(workspace.tool, workspace.scratch, Trace(trace.temporary), None)
        must_retire = isinstance(result, Failed) and result.retire_worker
        result = _compile_once(backend, in_view, inner)
        result.log = result.log.replace(view, "")
        if isinstance(result, Failed):
            result.retire_worker |= must_retire
        for kind, process, path, detail in inner.trace.events:
            path = path.removeprefix(view)
            # Skip the state of a replaced file: the first run recorded the original's.
            if not detail or kind == RESOLVED or os.path.normpath(path) not in replaced:
                trace.add(kind, path, detail.removeprefix(view), process)
    if isinstance(result, Failed):
        raise result
    return result


def _request_in(message: CompileMessage, source: bytes) -> CompileRequest:
    return CompileRequest.from_fields(message["request"], source)


def preprocess_job(message: CompileMessage, source: bytes, scratch: str) -> bytes:
    from .nvrtc.compile import preprocess_with_nvrtc

    request = _request_in(message, source)
    workspace = Workspace(Tool(message["tool"]), scratch, Trace(f"{scratch}/job"), None)
    _enter_job_folder(request, workspace.trace)
    return preprocess_with_nvrtc(request, workspace)


def compile_job(
    backend: Backend, message: CompileMessage, source: bytes, scratch: str
) -> tuple[ToolReply, list[bytes]]:
    request = _request_in(message, source)
    tool = Tool(message["tool"])
    started = time.monotonic()
    trace = Trace(f"{scratch}/job")
    result = _compile(backend, request, Workspace(tool, scratch, trace, message["pch"]))
    return reply_for(request, tool, result, trace, started)


def reply_for(
    request: CompileRequest, tool: Tool, result: Compiled, trace: Trace, started: float
) -> tuple[ToolReply, list[bytes]]:
    """The reply for a finished compile, and its blobs: the result, its dependency lists, and any other outputs."""
    data = result.data
    if request.output == Kind.PTX and not request.choice.verbatim:
        data = with_comments(data, request.name, carried_to_link(request.options, lto=False))
    reply: ToolReply = {
        "outcome": "done",
        "log": result.log,
        "names": result.names,
        "kernels": kernels_of(data, request.output),
        "variables": variables_of(data, request.output),
        "milliseconds": int((time.monotonic() - started) * 1000),
        "outputs": list(result.outputs),
        "touched": {},
        "not_stored": None,
        "differences": result.differences,
    }
    spellings = request.spellings()
    anchors = request.search.anchors() | anchors_of(tool)
    keyed_files = [request.shown_path()] if request.is_on_disk() else []
    compile_paths = CompilePaths(
        anchors, spellings, result.source, request.keyed_text(), keyed_files, request.own_names()
    )
    recorded = record(trace, compile_paths)
    if isinstance(recorded, Miss):
        reply["not_stored"] = recorded.reason, recorded.text
        return reply, [data, b"", *result.outputs.values()]
    results = None if request.hides_debug_information() else [data, *result.ptx]
    reply["touched"] = with_paths(recorded, spellings, results, result.preprocessed, result.log)
    return reply, [data, recorded.lists, *result.outputs.values()]
