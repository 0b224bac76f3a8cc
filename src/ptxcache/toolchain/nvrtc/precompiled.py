"""Precompiled headers for NVRTC. One works only in the process that made it, so they live here.

NVRTC would go on using a PCH after one of its headers was edited, and its trace leaves out the
headers inside one. So each PCH keeps the facts and the list of the compile that made it, and
serves only sources whose every #include is in the very same opening lines.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from typing import NamedTuple

from ...headers.check import check_user, toolkit_holds
from ...headers.scan import without_comments
from ...headers.watch import Refusal, Watch
from ...request.compile import CompileRequest, Json, key_of
from ..commands import Failed
from ..compiling import Compiled
from ..discovery import Tool
from .compile import compile_with_nvrtc

# CUB's takes 180 MB of disk.
_MAX_KEPT = 2
# Making one adds 40% to a compile. After this many in a row went unused, wait for a second request.
_MAX_WASTED = 2
_OPENING = re.compile(rb"(?:\s*#(?:[^\n\\]|\\.)*)*", re.DOTALL)
_LINE_DIRECTIVE = re.compile(rb"#\s*(?:line\b|\d)")  # with a PCH, NVRTC crashes on it


class _Pch(NamedTuple):
    folder: str
    headers: list[str]
    reads: Json
    toolkit: bytes


_kept: dict[str, _Pch] = {}
_asked: set[str] = set()
_wasted = 0


def _key(request: CompileRequest) -> tuple[str, bool] | None:
    """What a PCH for this request depends on, and whether it would hold any header; None if none can serve."""
    code = without_comments(request.source)
    match = _OPENING.match(code)
    opening = match[0] if match else b""
    if b"include" in code[len(opening) :] or _LINE_DIRECTIVE.search(code) or request.headers:
        return None
    search = request.search
    key = key_of(
        opening=[line.strip() for line in opening.decode(errors="replace").splitlines() if line.strip()],
        option=request.options,
        output=(request.arch, request.output, str(request.relocatable), str(b"__int128" in request.source)),
        search=(search.kinds, *search.roots, *search.pre_include_paths()),
        # Debug information says on which line of which file each header came in.
        place=(request.name, str(request.source.rfind(b"include"))) if "-G" in request.options else (),
    )
    return key, b"include" in opening or bool(search.pre_includes)


def _holds(pch: _Pch, request: CompileRequest, tool: Tool) -> bool:
    if check_user(pch.reads, pch.toolkit, request.search, None, no_toolkit=False):
        return False
    return "toolkit" not in pch.reads or toolkit_holds(pch.reads, pch.toolkit, tool.include_roots, None)


def _compile(request: CompileRequest, tool: Tool, scratch: str, folder: str) -> Compiled | None:
    try:
        result = compile_with_nvrtc(request, tool, scratch, ["--pch", f"--pch-dir={folder}", "--pch-messages=false"])
    except Failed as failure:
        if failure.spoiled:
            raise
        return None
    # Whatever NVRTC has to say about the PCH itself is nothing that the user's source caused.
    return None if re.search(r"PCH|precompiled header", result.log) else result


def _use(key: str, request: CompileRequest, tool: Tool, scratch: str) -> Compiled | None:
    global _wasted
    pch = _kept.pop(key)
    result = _compile(request, tool, scratch, pch.folder) if _holds(pch, request, tool) else None
    # An edit from here on is one during the compile, which the caller's Watch refuses to store.
    if result is not None and result.headers is None:
        _kept[key], _wasted = pch, 0
        return result._replace(headers=pch.headers)
    shutil.rmtree(pch.folder, ignore_errors=True)
    return result


def _make(key: str, request: CompileRequest, tool: Tool, watch: Watch, scratch: str) -> Compiled | None:
    global _wasted
    _wasted += 1
    folder = tempfile.mkdtemp(dir=scratch)
    result = _compile(request, tool, scratch, folder)
    # A warning from inside a header would be missing from the logs of later compiles.
    places = set(re.findall(r"^(.+)\(\d+\): ", result.log, re.MULTILINE)) if result else set()
    if result is not None and result.headers is not None and not places & set(result.headers):
        try:
            facts = watch.facts([path for path in result.headers if os.path.isabs(path)])
        except Refusal:
            pass
        else:
            _kept[key] = _Pch(folder, result.headers, *facts)
            if len(_kept) > _MAX_KEPT:
                shutil.rmtree(_kept.pop(next(iter(_kept))).folder, ignore_errors=True)
            return result
    shutil.rmtree(folder, ignore_errors=True)
    return result


def compile_with_pch(request: CompileRequest, tool: Tool, watch: Watch, scratch: str) -> Compiled:
    """Compile, through a PCH where that pays. On any doubt, the plain compile decides."""
    result = None
    if tool.release >= (13,) and (found := _key(request)):
        key, has_headers = found
        if key in _kept:
            result = _use(key, request, tool, scratch)
        elif key in _asked or (has_headers and _wasted < _MAX_WASTED):
            result = _make(key, request, tool, watch, scratch)
        _asked.add(key)
    return result if result is not None and result.headers is not None else compile_with_nvrtc(request, tool, scratch)
