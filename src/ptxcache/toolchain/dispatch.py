"""The caller's side of a compile: find the compiler, hand the job to a worker, and explain a failure."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from ..base.fingerprints import Memo
from ..errors import CompileError, TargetTooNewError, ToolchainError
from ..request.arch import number
from ..request.compile import CompileRequest
from ..store.record import title_of
from .discovery import installation, with_toolkit
from .registry import NVRTC, compiler_for
from .tools import Tool
from .wheels import missing_header_hint
from .workers import pool

if TYPE_CHECKING:
    from .pch import PchSettings
    from .workers.messages import CompileMessage, Failure, PreprocessReply, ToolReply

INSTALL_NVCC = 'pip install "cuda-toolkit[nvcc,nvvm,cudart,cccl,crt]"'
INSTALL_NVRTC = 'pip install "cuda-toolkit[nvrtc,nvjitlink,cudart,cccl,crt]"'
# Errors that suggest that the source is valid, but needs a feature that nvcc has and NVRTC lacks.
_LIMITS = re.compile(
    r"unrecognized option|considered a host function|host functions are not allowed"
    r"|host variables are not allowed|cannot open source file"
)


class Built(NamedTuple):
    tool: Tool
    reply: ToolReply
    data: bytes
    lists: bytes
    outputs: dict[str, bytes]


def unsupported_target(tool: Tool, arch: str) -> ToolchainError | None:
    if not tool.targets or number(arch) in tool.targets:
        return None
    is_too_new = number(arch) > max(tool.targets)
    cure = "a newer CUDA" if is_too_new else "CUDA 12 for older GPUs"
    known = ", ".join(f"sm_{target}" for target in sorted(tool.targets))
    text = f"{title_of(tool.name)} {tool.version} cannot build for {arch}. It knows {known}. "
    text += f"Name one of those, or install {cure}."
    if not is_too_new:
        return ToolchainError(text)
    error = TargetTooNewError(text)
    error.newest = f"sm_{max(tool.targets)}"
    return error


def first_error(log: str) -> str:
    lines = log.splitlines() or [""]
    return next((line for line in lines if "error" in line or "fatal" in line), lines[0])[:300]


def checked(failure: Failure, tool: Tool) -> Failure:
    """The failure, with a log that is fit to show. Raises ToolchainError if the worker's folder was the problem."""
    if failure["outcome"] == "broken":
        raise ToolchainError(f"{title_of(tool.name)} cannot work in its temporary folder: {failure['log']}")
    if failure["outcome"] == "crashed":
        failure["log"] = f"{title_of(tool.name)} crashed ({failure['log']})"
    return failure


def _no_compiler(request: CompileRequest, problem: str) -> ToolchainError:
    if compiler_for(request.choice) is NVRTC:
        return ToolchainError(f"no compiler for {request.name}: {problem}. Install NVRTC: {INSTALL_NVRTC}")
    cure = "g++" if "host compiler" in problem else f"g++ and ptxcache's `nvcc` extra, which is {INSTALL_NVCC}"
    return ToolchainError(
        f"no compiler for {request.name}: {problem}. Install {cure}. "
        'Or use NVRTC, which is close to nvcc but not equal: backend="nvrtc" or PTXCACHE_BACKEND=nvrtc'
    )


def _compiler(request: CompileRequest, memo: Memo, program: str | None) -> Tool:
    backend = compiler_for(request.choice)
    found = installation(backend, memo, request.host_compiler, program, fresh=True)
    tool = found.tools.get(backend.compiler)
    if found.may_be_installed:
        raise ToolchainError(f"cannot compile {request.name}: {found.problem}")
    if tool is None:
        raise _no_compiler(request, found.problem)
    if reason := backend.accepts(request):
        raise ToolchainError(
            f"cannot compile {request.name}: {reason}. That needs nvcc, but the backend is set to nvrtc."
        )
    if error := unsupported_target(tool, request.arch):
        raise error
    return with_toolkit(tool, request.toolkit_folders())


def _message(request: CompileRequest, tool: Tool, pch: PchSettings | None) -> CompileMessage:
    return {
        "op": "compile",
        "backend": compiler_for(request.choice).name,
        "tool": tool.fields,
        "request": request.fields(),
        "pch": pch,
    }


def _compile_error(request: CompileRequest, tool: Tool, said: str) -> CompileError:
    message = f"{title_of(tool.name)} cannot compile {request.name} for {request.arch}:\n{said}"
    if hint := missing_header_hint(said, tool.release):
        message += hint
    elif tool.name == NVRTC.compiler and _LIMITS.search(said) and not request.choice.verbatim:
        message += "\nHost code, most standard headers and some options need nvcc, but the backend is set to nvrtc."
    return CompileError(message, said)


def run_compile(request: CompileRequest, memo: Memo, pch: PchSettings | None, program: str | None) -> Built:
    tool = _compiler(request, memo, program)
    sticky_options = compiler_for(request.choice).sticky_options(request)
    reply: ToolReply | Failure
    reply, blobs = pool.call(_message(request, tool, pch), [request.source], tool, sticky_options)
    if reply["outcome"] == "crashed":  # earlier jobs may have corrupted the worker, so retry once, with no PCH
        reply, blobs = pool.call(_message(request, tool, None), [request.source], tool, sticky_options)
    if reply["outcome"] != "done":
        raise _compile_error(request, tool, checked(reply, tool)["log"])
    return Built(tool, reply, blobs[0], blobs[1], dict(zip(reply.get("outputs", ()), blobs[2:], strict=True)))


def run_preprocessor(request: CompileRequest, memo: Memo, program: str | None) -> bytes | None:
    """Preprocess the source with NVRTC. Returns None if that fails."""
    tool = _compiler(request, memo, program)
    message = _message(request, tool, None)
    message["op"] = "preprocess"
    reply: PreprocessReply | Failure
    reply, blobs = pool.call(message, [request.source], tool, NVRTC.sticky_options(request))
    return blobs[0] if reply["outcome"] == "preprocessed" else None
