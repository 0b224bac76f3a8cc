"""The caller's side of a miss: choose a tool, hand the job to a worker, and explain a failure."""

from __future__ import annotations

import os
import re
import threading

from ..base.fingerprints import Notes
from ..cache.explain import tool_name
from ..errors import CompileError, Error, LinkError, ToolchainError
from ..request.arch import number
from ..request.compile import CompileRequest, Json, LinkRequest
from .discovery import Family, Tool, family
from .translate import for_nvrtc
from .workers import pool

INSTALL_HINT = "Install NVIDIA's wheels with pip install \".[cu13]\" in ptxcache's checkout, or put nvcc on PATH."
_NVRTC_LIMITS = re.compile(
    r"unrecognized option|considered a host function|host functions are not allowed"
    r"|host variables are not allowed|cannot open source file|crashed"
)
_probing = threading.Lock()


def probe(note: str, question: Json, known: dict[str, Family]) -> Family:
    """Ask a worker what is installed. Threads that ask at once share one answer."""
    with _probing:
        if note in known and known[note].holds():
            return known[note]
        loads = object() if question["op"] == "probe_nvrtc" else None
        try:
            found = Family(pool.call(question, toolchain=loads)[0])
        except (pool.Crashed, ToolchainError) as error:
            return Family({"problem": f"looking for it failed ({error})"})
        if loads is not None:
            pool.relabel(loads, _libraries(found))
        known[note] = found
        return found


def _after_fork() -> None:
    global _probing
    _probing = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _libraries(found: Family) -> object:
    return tuple((tool.path, tool.version) for tool in found.tools.values())


def _call(job: Json, blobs: list[bytes], tool: Tool, notes: Notes | None) -> tuple[Json, list[bytes]]:
    loads = _libraries(family("nvrtc", notes)) if tool.name in ("nvrtc", "nvjitlink") else None
    try:
        reply, results = pool.call(job | {"tool": tool.fields}, blobs, loads)
    except pool.Crashed as crash:
        return {"failed": f"{tool_name(tool.name)} crashed ({crash})", "crashed": True}, []
    if "broken" in reply:
        raise ToolchainError(f"{tool_name(tool.name)} cannot work in its temporary folder: {reply['broken']}")
    return reply, results


def _unsupported(tool: Tool, arch: str) -> ToolchainError | None:
    if not tool.targets or number(arch) in tool.targets:
        return None
    cure = "a newer CUDA" if number(arch) > max(tool.targets) else "CUDA 12 (the cu12 extra) for older GPUs"
    return ToolchainError(
        f"{tool_name(tool.name)} {tool.version} cannot build for {arch}. It knows "
        f"{', '.join(f'sm_{n}' for n in sorted(tool.targets))}. Name one of those, or install {cure}."
    )


def _compile_error(request: CompileRequest, logs: list[tuple[Tool, str]], absent: list[str]) -> CompileError:
    # When NVRTC only stumbled over what it lacks, nvcc's log is the one about the user's mistake.
    limited = logs[0][0].name == "nvrtc" and bool(_NVRTC_LIMITS.search(logs[0][1]))
    if limited:
        logs = logs[::-1]
    log = "\n\n".join([logs[0][1], *(f"{tool_name(tool.name)} said:\n{text}" for tool, text in logs[1:])])
    message = f"{tool_name(logs[0][0].name)} cannot compile {request.name} for {request.arch}:\n{logs[0][1]}"
    if limited and not logs[1:] and "crashed" not in logs[0][1]:
        why = absent[0] if absent else "the backend is set to nvrtc"
        message += f"\nHost code, most standard headers and some options need nvcc, but {why}."
    return CompileError(message, log)


def compile_request(request: CompileRequest, notes: Notes | None, nvcc: str | None) -> tuple[Tool, Json, list[bytes]]:
    """`auto` means NVRTC, then nvcc."""
    backends = ["nvrtc", "nvcc"] if request.backend == "auto" else [request.backend]
    absent: list[str] = []
    refusals: list[Error] = []
    logs: list[tuple[Tool, str]] = []
    if len(backends) > 1 and (tool := family("nvrtc", notes).tools.get("nvrtc")) and tool.release < (13,):
        from ..headers.watch import includes_anything

        if includes_anything(request):  # this NVRTC cannot list them, so its result could not be stored
            backends.reverse()
    for backend in backends:
        found = family(backend, notes, request.host_compiler, nvcc, fresh=True)
        needs_nvcc = for_nvrtc(request.options)[1] + ["a fatbin"] * (request.output == "fatbin")
        if (tool := found.tools.get(backend)) is None:
            absent.append(found.problem)
        elif backend == "nvrtc" and needs_nvcc:
            absent.append(f"NVRTC cannot do {needs_nvcc[0]}")
        elif refusal := _unsupported(tool, request.arch):
            refusals.append(refusal)
        else:
            job = {"op": "compile", "request": request.to_json(), "pch": True}
            reply, results = _call(job, [], tool, notes)
            if "crashed" in reply:  # perhaps for what earlier jobs left in the worker
                reply, results = _call(job | {"pch": False}, [], tool, notes)
            if "failed" not in reply:
                return tool, reply, results
            logs.append((tool, reply["failed"]))
    if logs:
        raise _compile_error(request, logs, absent)
    raise (
        refusals[0]
        if refusals
        else ToolchainError(f"no compiler for {request.name}: {'; '.join(absent)}. {INSTALL_HINT}")
    )


def choose_linker(backend: str, notes: Notes | None) -> Tool:
    """The newest: a linker refuses what a newer compiler made."""
    found = {
        name: family(own, notes, fresh=True)
        for name, own in (("nvjitlink", "nvrtc"), ("nvlink", "nvcc"))
        if backend in ("auto", own)
    }
    tools = [tools.tools[name] for name, tools in found.items() if name in tools.tools]
    if not tools:
        problems = "; ".join(tools.problem or "nvlink is missing" for tools in found.values())
        raise ToolchainError(f"no linker: {problems}. {INSTALL_HINT}")
    return max(tools, key=lambda tool: tool.release[:2])


def link_request(request: LinkRequest, tool: Tool, notes: Notes | None) -> tuple[Json, bytes]:
    if refusal := _unsupported(tool, request.arch):
        raise refusal
    inputs = [[item.kind, name] for item, name in zip(request.inputs, request.labels(), strict=True)]
    job = {"op": "link", "inputs": inputs, "options": request.options}
    job_data = [item.data for item in request.inputs]
    reply, results = _call(job | {"arch": request.arch, "relocatable": request.relocatable}, job_data, tool, notes)
    if "failed" not in reply:
        return reply, results[0]
    log: str = reply["failed"]
    if not request.options and re.search(
        r"refuses the target|Unsupported gpu architecture|is not defined for option", log
    ):
        raise ToolchainError(
            f"{tool_name(tool.name)} {tool.version} cannot link for {request.arch}; check the target:\n{log}"
        )
    hint = ""
    if re.search(r"Undefined reference|Unresolved extern", log):
        hint = "\nAdd the module that defines it."
        if re.search(r"cudaLaunchDevice|cudaGetParameterBuffer|__cudaCDP", log):
            hint = '\nLaunching a kernel from a kernel needs libraries=["cudadevrt"].'
    elif re.search(r"Unsupported \.version|newer than|[Ii]ncompatible.*version", log):
        hint = f"\nThe input comes from a newer CUDA than {tool_name(tool.name)} {tool.version}; upgrade the linker."
    raise LinkError(f"cannot link {', '.join(request.labels())} for {request.arch}:\n{log}{hint}", log)
