"""The macros that a source sees under nvcc without including anything."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from ...base.fingerprints import Memo, memo_name
from ..commands import run
from ..tools import Tool


def macros_under_nvcc(tool: Tool, source: str = os.devnull, options: Iterable[str] = ()) -> dict[str, str]:
    """Each macro's name and the rest of its definition, in the device pass over the file `source`."""
    command = [tool.path, "-E", "-x", "cu", source, "-Xcompiler", "-dM", "-Wno-deprecated-gpu-targets", *options]
    if ccbin := tool.fields.get("ccbin"):
        command += ["-ccbin", ccbin]
    return dict(re.findall(r"^#define (\w+)(.*)", run(command)[1], re.MULTILINE))


def predefined_macros(tool: Tool, memo: Memo) -> set[str]:
    name = memo_name("macros", tool.version, tool.path, tool.include_roots)
    names = memo.get(name)
    if not names:
        names = " ".join(macros_under_nvcc(tool)).encode()
        memo.put(name, names)
    return set(names.decode().split())
