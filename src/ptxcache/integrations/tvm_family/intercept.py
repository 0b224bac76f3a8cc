"""Lets a framework prepare its compile, preamble and flags and all, and takes over at the compiler's door.

TVM and its relatives each have a function that writes a source file and starts nvcc, and one
that calls NVRTC. We run a copy of that function in which `subprocess` and `cuda.bindings` are
ours, and which stops at the moment that it would compile.
"""

from __future__ import annotations

import builtins
import functools
import os
import subprocess
import types
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ...api.arguments import SharedArguments
from ...api.functions import fetch
from ...base.config import settings
from ...cache.compile_job import CompileJob
from ...request.compile import CompileRequest
from ...request.options import tokens
from ...request.source import read_source

# Given to frameworks as the toolkit's place: they insist on one, but we find the real one ourselves.
NO_TOOLKIT = os.path.join(os.path.dirname(__file__), "no_toolkit")
_OUTPUTS = ("ptx", "cubin", "fatbin")
# While this holds a list, compiles are collected in it and not run.
collected: ContextVar[list[CompileRequest] | None] = ContextVar("collected", default=None)


class _Stop(BaseException):
    """Carries the request out of the framework's function; None for one that we cannot take."""

    def __init__(self, request: CompileRequest | None, output_file: str | None = None) -> None:
        self.request, self.output_file = request, output_file


def _request(source: bytes, name: str, words: list[str], output: str, backend: str | None) -> CompileRequest:
    kept: list[str] = []
    for option, value in tokens(words):
        is_toolkit = option == "-I" and (str(value).startswith(NO_TOOLKIT) or os.path.isfile(f"{value}/cuda_runtime.h"))
        if not is_toolkit:
            kept += [option] if value is None else [option, value]
    call = SharedArguments(settings(), kept, backend=backend)
    return call.request(source, name, output, bool(call.flags.relocatable))


def _start_nvcc(command: list[str], **_: Any) -> None:
    options = list(tokens(command[1:]))
    names = [name for name, _ in options]
    sources = [name for name in names if name.endswith(".cu") and not name.startswith("-")]
    outputs = [output for output in _OUTPUTS if f"-{output}" in names]
    if len(sources) != 1 or len(outputs) != 1 or "-keep" in names or "-c" in names:
        raise _Stop(None)
    words = [w for name, value in options if name not in ("-o", *sources) for w in (name, value) if w is not None]
    request = _request(read_source(sources[0]), os.path.basename(sources[0]), words, outputs[0], "nvcc")
    raise _Stop(request, dict(options).get("-o"))


def _create_program(source: bytes, name: bytes, *_: Any) -> tuple[int, tuple[bytes, bytes]]:
    return 0, (source, name)


def _compile_program(program: tuple[bytes, bytes], _: int, options: list[bytes]) -> None:
    words = [option.decode() for option in options]
    output = "ptx" if str(dict(tokens(words)).get("-arch")).startswith("compute_") else "cubin"
    raise _Stop(_request(program[0], program[1].decode(), words, output, None))


_NVRTC = types.SimpleNamespace(
    nvrtcResult=types.SimpleNamespace(NVRTC_SUCCESS=0),
    nvrtcVersion=lambda: (0, 13, 0),
    nvrtcCreateProgram=_create_program,
    nvrtcCompileProgram=_compile_program,
    nvrtcDestroyProgram=lambda program: (0,),
)


def _import(name: str, *rest: Any) -> Any:
    return types.SimpleNamespace(nvrtc=_NVRTC) if name == "cuda.bindings" else builtins.__import__(name, *rest)


def through_cache(
    function: Any,
    result: Callable[[bytearray, str], Any] = lambda data, log: data,
    **replaced: Any,
) -> Callable[..., Any]:
    """`function`, compiling through the cache. `result` shapes (data, log) as it would return them."""
    stand_ins = {
        "__builtins__": vars(builtins) | {"__import__": _import},
        "subprocess": types.SimpleNamespace(**vars(subprocess) | {"Popen": _start_nvcc}),
        "nvrtc": _NVRTC,
        "find_cuda_path": lambda: NO_TOOLKIT,
    }

    @functools.wraps(function)
    def cached(*arguments: Any, **keywords: Any) -> Any:
        names = function.__code__.co_varnames
        given = dict(zip(names, arguments, strict=False)) | keywords
        copy = types.FunctionType(
            function.__code__, function.__globals__ | stand_ins | replaced, argdefs=function.__defaults__
        )
        try:
            if given.get("use_nvshmem"):  # that ends in a link of the framework's own
                raise _Stop(None)
            return copy(*arguments, **keywords)
        except _Stop as stop:
            request, output_file = stop.request, stop.output_file
        wanted = collected.get()
        if wanted is not None:
            wanted += [request] if request else []
            return result(bytearray(), "")
        if request is None:
            return function(*arguments, **keywords)
        entry, _ = fetch(CompileJob(request), None, settings())
        path = given.get("path_target") or output_file
        if path and os.path.isdir(os.path.dirname(os.path.abspath(path))):
            with open(path, "wb") as file:
                file.write(entry.data)
        return result(bytearray(entry.data), entry.record["log"])

    return cached


def collect(compile_all: Callable[[], None]) -> list[CompileRequest]:
    """The requests that `compile_all` would make."""
    requests: list[CompileRequest] = []
    token = collected.set(requests)
    try:
        compile_all()
    finally:
        collected.reset(token)
    return requests


def cuda_modules(module: Any) -> list[Any]:
    """The CUDA modules among a TVM module and all that it imports."""
    found = [module] if module.kind == "cuda" else []
    return found + [inner for imported in module.imports for inner in cuda_modules(imported)]
