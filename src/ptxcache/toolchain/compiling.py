"""A compile inside a worker: lay out its files, run the backend, and record what it read."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from ..base.files import write_scratch
from ..base.miss import Miss
from ..base.scratch import remove_tree
from ..binary.kinds import Kind
from ..binary.ptx import with_comments
from ..binary.symbols import kernels_of, variables_of
from ..headers.walk import Walk
from ..headers.watch import Recorded, Watch, watched
from ..request.compile import CompileRequest
from ..request.option_routing import carried_to_link
from ..request.search import SOURCE_DIR
from . import overlay
from .backend import Backend, Compiled, Failed, Workspace
from .tools import Tool

if TYPE_CHECKING:
    from .workers.messages import CompileMessage, CompileReply


def _enter_job_folder(request: CompileRequest, included: list[str], scratch: str) -> str:
    # `#include "../x.h"` must find nothing above the folder that the compiler runs in.
    depth = 1 + max((name.count("../") for name in included), default=0)
    folder = os.path.join(scratch, "job", *["_"] * depth)
    os.makedirs(folder, exist_ok=True)
    for name, text in request.headers.items():
        write_scratch(f"{folder}/{name}", text)
    os.chdir(folder)
    return folder


def _compile_with(backend: Backend, request: CompileRequest, workspace: Workspace, walk: Walk) -> Compiled:
    """Compile, through an overlay if a header that `walk` found needs one."""
    included = [name for scan in walk.texts for name, _ in scan.includes]
    may_be_renamed = SOURCE_DIR not in request.search.kinds and request.callers_options is None
    if request.name in included and may_be_renamed:  # text that includes a kernel.cu
        request = request.replace(name=f"_{request.name}")
    folder = _enter_job_folder(request, included, workspace.scratch)
    view = f"{workspace.scratch}/job/overlay"
    hidden: set[str] = set()
    if overlay.is_needed(walk, request.headers):
        remove_tree(view)
        hidden = overlay.make_overlay(walk, request.headers, folder, view)
        roots = [view + os.path.realpath(root) for root in request.search.roots]
        request = request.replace(search=request.search.moved(roots))
        workspace.pch = None
    try:
        result = backend.compile(request, workspace)
    except Failed as failure:
        failure.log = failure.log.replace(view, "")
        raise
    result.log = result.log.replace(view, "")
    if isinstance(result.headers, list):
        paths = [path.removeprefix(view) for path in dict.fromkeys(result.headers) if os.path.isabs(path)]
        paths = [path for path in paths if not path.startswith(workspace.scratch)]
        result.headers = [path for path in paths if not hidden or os.path.normpath(path) not in hidden]
    return result


def _whole_walk(request: CompileRequest, tool: Tool) -> Walk:
    walk = Walk(request, tool.include_roots)
    walk.follow_macros()
    return walk


def _compile(backend: Backend, request: CompileRequest, workspace: Workspace) -> Compiled:
    walk = workspace.watch.before
    if walk.is_cut_short and (request.headers or overlay.is_needed(walk, ())):
        walk = _whole_walk(request, workspace.tool)
    try:
        return _compile_with(backend, request, workspace, walk)
    except Failed:
        # The cause may be the encoding of a header that lies beyond the first few that were looked at.
        if not walk.is_cut_short:
            raise
        walk = _whole_walk(request, workspace.tool)
        if not overlay.is_needed(walk, ()):
            raise
    return _compile_with(backend, request, workspace, walk)


def compile_job(
    backend: Backend, message: CompileMessage, source: bytes, scratch: str
) -> tuple[CompileReply, list[bytes]]:
    """The reply, with the result and the toolkit list."""
    request = CompileRequest.from_fields(message["request"], source).replace(as_called=tuple(message["as_called"]))
    tool = Tool(message["tool"])
    started = time.monotonic()

    def compile_once(watch: Watch) -> tuple[Compiled, list[str] | Recorded | None]:
        result = _compile(backend, request, Workspace(tool, scratch, watch, message["pch"]))
        return result, result.headers

    result, recorded = watched(request, tool.include_roots, compile_once)
    not_stored = None
    if isinstance(recorded, Miss):
        not_stored = recorded.reason, recorded.text
        recorded = Recorded({}, b"")
    data = result.data
    if request.output == Kind.PTX and not request.choice.verbatim:
        data = with_comments(data, request.name, carried_to_link(request.options, lto=False))
    reply: CompileReply = {
        "outcome": "done",
        "log": result.log,
        "names": result.names,
        "kernels": kernels_of(data, request.output),
        "variables": variables_of(data, request.output),
        "milliseconds": int((time.monotonic() - started) * 1000),
        "reads": recorded.facts,
        "not_stored": not_stored,
        "differences": [(severity, text) for severity, text in result.differences],
        "retire_worker": result.headers is None,
    }
    return reply, [data, recorded.toolkit]
