"""Finds out which tools are installed, and their versions, without starting them on every run.

A worker runs the tools once to ask them; we call that a probe. The answer is stored in the memo under the probe's
inputs, and stays valid while the files that it lists keep their stat signatures.
"""

from __future__ import annotations

import json
import os
from functools import lru_cache
from typing import TYPE_CHECKING

from ..base.config import settings
from ..base.fingerprints import Memo, ProcessMemo, memo_name
from ..errors import ToolchainError
from ..request.choice import Choice
from .registry import NVRTC, TOOLCHAIN_OF_TOOL, compiler_for, linkers_of
from .tools import RECIPE, Installation, ProbeInputs, Tool

if TYPE_CHECKING:
    from .backend import Toolchain

_NO_MEMO = ProcessMemo()
# The installations that this process has already checked, so that a later hit needs no stat call.
_seen: dict[tuple[object, ...], Installation] = {}


def _recall_or_probe(backend: Toolchain, inputs: ProbeInputs, memo: Memo) -> Installation:
    name = memo_name("probe", RECIPE, backend.name, inputs)
    remembered = memo.get(name)
    if remembered:
        found = Installation(json.loads(remembered))
        if found.is_current():
            return found
    from .workers.probes import probe

    try:
        found = probe(name, backend, inputs)
    except ToolchainError as error:  # no worker can be started; a hit must not fail for that
        return Installation.absent(f"looking for it failed ({error})", may_be_installed=True)
    if found.tools or found.answer.get("is_lasting"):  # any other failure may be temporary, so it is not stored
        memo.put(name, json.dumps(found.answer).encode())
    return found


def installation(
    backend: Toolchain,
    memo: Memo = _NO_MEMO,
    host_compiler: str | None = None,
    program: str | None = None,
    *,
    fresh: bool = False,
) -> Installation:
    """A backend's installed tools. Without `fresh`, this process's last answer is reused and not checked again."""
    now = settings()
    subject = (backend, memo, host_compiler, program, now.tool_search, now.nvcc_flags)
    found = _seen.get(subject)
    if found is None or fresh:
        inputs = backend.probe_inputs(host_compiler, program)
        if found is None or found.inputs != inputs or not found.is_current():
            found = Installation.absent(inputs) if isinstance(inputs, str) else _recall_or_probe(backend, inputs, memo)
            found.inputs = inputs
            _seen[subject] = found
    return found


def find_tool(
    name: str, memo: Memo = _NO_MEMO, host_compiler: str | None = None, program: str | None = None
) -> Tool | None:
    return installation(TOOLCHAIN_OF_TOOL[name], memo, host_compiler, program).tools.get(name)


@lru_cache(maxsize=16)
def with_toolkit(tool: Tool, folders: tuple[str, ...]) -> Tool:
    """The compiler, with `folders` counted among the toolkit's include directories."""
    known = set(map(os.path.realpath, tool.include_roots))
    others = [folder for folder in dict.fromkeys(folders) if os.path.realpath(folder) not in known]
    after_supplied = 1 if tool.name == NVRTC.compiler else 0
    fields = tool.fields.copy()
    fields["include_roots"] = [*tool.include_roots[:after_supplied], *others, *tool.include_roots[after_supplied:]]
    return Tool(fields)


def has_compiler(choice: Choice, memo: Memo, host_compiler: str | None = None, program: str | None = None) -> bool:
    if choice is Choice.CXX:
        return True
    backend = compiler_for(choice)
    return backend.compiler in installation(backend, memo, host_compiler, program, fresh=True).tools


def installed_linkers(choice: Choice, memo: Memo = _NO_MEMO) -> list[Tool]:
    tools = [find_tool(backend.linker, memo) for backend in linkers_of(choice)]
    return [tool for tool in tools if tool is not None]
