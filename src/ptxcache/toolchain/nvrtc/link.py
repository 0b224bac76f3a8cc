"""Linking with nvJitLink."""

from __future__ import annotations

import contextlib
import re

from ...binary.kinds import Kind
from ...request.link import LinkRequest
from ...request.option_routing import split_link_options
from ..backend import Failed
from ..linking import link_in_two_steps, link_named, mixes_ltoir
from ..tools import Tool
from .jit_link import NvJitLink, readable
from .printed import captured_output

# The start of a line that reports an error. The word alone may be part of a kernel's name.
_ERROR_LINE = re.compile(r"^(?:\w+ +)?(?:error|fatal) *:|Multiple definition of", re.MULTILINE)
# What nvJitLink prints by itself starts with a mark for its severity, such as `@E@`.
_SEVERITY_MARK = re.compile(r"^(?:@[A-Z]@)+", re.MULTILINE)


def _options(request: LinkRequest, tool: Tool) -> list[str]:
    by_tool = split_link_options(request.options)
    options = [f"-arch={request.arch}", *by_tool.linker]
    if tool.release >= (12, 5):
        options.append("-no-cache")
    for word in by_tool.ptxas:
        is_its_own = word in ("-g", "-lineinfo") or word.startswith("-maxrregcount=")
        options.append(word if is_its_own else f"-Xptxas={word}")
    if any(item.kind == Kind.LTOIR for item in request.inputs):
        options += ["-lto", *by_tool.lto]
    if request.relocatable:
        options.append("-r")
    return options


def link_with_nvjitlink(request: LinkRequest, tool: Tool) -> tuple[bytes, str]:
    def link_once(request: LinkRequest, files: list[str]) -> tuple[bytes, str]:
        inputs = [(item.kind, item.data, file) for item, file in zip(request.inputs, files, strict=True)]
        with captured_output() as output:
            image, logs = NvJitLink(tool.path).link(_options(request, tool), inputs)
        log = "\n".join(map(readable, logs)).strip()
        # For a duplicate symbol, or declarations that disagree, nvJitLink prints an error but reports success.
        printed = _SEVERITY_MARK.sub("", output.getvalue().decode(errors="replace"))
        said = f"{log}\n{printed}".strip()
        if _ERROR_LINE.search(said):
            raise Failed(said, retire_worker=True)  # after such an error, nvJitLink can crash in the next link
        return image, log

    try:
        return link_named(request, link_once)
    except Failed as failure:
        # nvJitLink can drop LTO-IR functions that only the other inputs call, and then report them as undefined.
        if not mixes_ltoir(request) or "Undefined reference" not in failure.log:
            raise
        with contextlib.suppress(Failed):
            return link_in_two_steps(request, link_once)
        hint = "If LTO-IR defines it, compile every module the same way, or link with backend='nvcc'."
        failure.log += f"\n{hint}"
        raise
