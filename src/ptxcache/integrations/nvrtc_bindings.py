"""Serves compiles that a framework makes through `cuda.bindings.nvrtc`.

TVM, TileLang and Kernel Tuner put their preamble and flags together in the same function that calls
NVRTC, and offer no callback in between. So the one place where the exact compile can be seen is the
call itself. Outside a function that is wrapped in `serving`, the bindings work as they always do.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ..base.config import NO_TOOLKIT
from ..cache.public import Cache
from ..runtime.artifact import Artifact
from ..toolchain.discovery import find_tool
from .host_compile import HostCompile, Release, may_lack_a_compiler, nvrtc_output
from .patches import Patches, Theirs

Compile = Callable[[HostCompile, Release], Artifact | None]
_serving: ContextVar[Compile | None] = ContextVar("serving", default=None)
_real: dict[str, Any] = {}
_hooks = Patches("cuda.bindings")  # they stay for as long as any adapter uses them
_users: list[Patches] = []
# Frameworks choose flags by NVRTC's version. This is the answer on a machine that has none.
_ASSUMED_VERSION = (13, 0)


def _success() -> Any:
    from cuda.bindings import nvrtc

    return nvrtc.nvrtcResult.NVRTC_SUCCESS


def _release() -> str:
    return "{1}.{2}".format(*_real["nvrtcVersion"]())


class _Program:
    """Stands where NVRTC's program would. It gets a real one only if the compile is handed back."""

    def __init__(self, source: bytes, name: bytes, compile_cached: Compile) -> None:
        self.source = source
        self.name = name
        self.compile_cached = compile_cached
        self.expressions: list[bytes] = []
        self.artifact: Artifact | None = None
        self.options: list[bytes] = []
        self.real: Any = None

    def compile_for_real(self) -> tuple[Any, ...]:
        _, self.real = _real["nvrtcCreateProgram"](self.source, self.name, 0, [], [])
        for expression in self.expressions:
            _real["nvrtcAddNameExpression"](self.real, expression)
        options = self.options
        if any(NO_TOOLKIT.encode() in option for option in options) and (ours := find_tool("nvrtc")):
            options = [*options, *(f"-I{folder}".encode() for folder in ours.include_roots[1:])]
        return tuple(_real["nvrtcCompileProgram"](self.real, len(options), options))

    def compile(self, count: int, options: list[bytes]) -> tuple[Any, ...]:
        self.options = options
        words = [option.decode() for option in options]
        expressions = tuple(expression.decode() for expression in self.expressions)
        call = HostCompile("nvrtc", self.source.decode(), words, nvrtc_output(words), self.name.decode(), expressions)
        self.artifact = self.compile_cached(call, _release)
        return self.compile_for_real() if self.artifact is None else (_success(),)

    def contents(self, what: str) -> bytes:
        """NVRTC's texts end in a NUL."""
        assert self.artifact is not None
        if what == "ProgramLog":
            return self.artifact.log.encode() + b"\0"
        return self.artifact.data.rstrip(b"\0") + b"\0" if what == "PTX" else self.artifact.data

    def answer(self, function: str, *arguments: Any) -> tuple[Any, ...]:
        what = function.removeprefix("nvrtcGet")
        kind = what.removesuffix("Size").lower()
        if self.real is None and self.artifact and kind in ("cubin", "ptx", "ltoir") and kind != self.artifact.kind:
            Cache().note_uncached(self.name.decode(), f"the framework wants the {kind} of a {self.artifact.kind}")
            self.compile_for_real()
        if self.real is not None:
            return tuple(_real[function](self.real, *arguments))
        if function == "nvrtcCompileProgram":
            return self.compile(*arguments)
        if function == "nvrtcAddNameExpression":
            self.expressions.append(arguments[0])
        elif what == "LoweredName":
            assert self.artifact is not None
            return _success(), self.artifact.names[arguments[0].decode()].encode()
        elif what.endswith("Size"):
            return _success(), len(self.contents(what.removesuffix("Size")))
        elif function != "nvrtcDestroyProgram":
            _fill(arguments[0], self.contents(what))
        return (_success(),)


def _fill(buffer: bytes | bytearray, data: bytes) -> None:
    """The bindings write into whatever they are given, even `bytes`, and callers count on it."""
    if isinstance(buffer, bytes):
        ctypes.memmove(ctypes.c_char_p(buffer), data, min(len(buffer), len(data)))
    else:
        buffer[: len(data)] = data


def _create_program(source: bytes, name: bytes, header_count: int, *headers: Any) -> Any:
    compile_cached = _serving.get()
    if compile_cached is None or header_count:
        return _real["nvrtcCreateProgram"](source, name, header_count, *headers)
    return _success(), _Program(source, name, compile_cached)


def _version() -> Any:
    try:
        return _real["nvrtcVersion"]()
    except Exception:  # the bindings' versions raise different things for a missing library
        if _serving.get() is None or not may_lack_a_compiler():
            raise
        return _success(), *_ASSUMED_VERSION


def _on_program(function: str) -> Callable[..., Any]:
    def call(program: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(program, _Program):
            return program.answer(function, *arguments)
        return _real[function](program, *arguments, **keywords)

    return call


@functools.cache
def _hook_the_bindings() -> None:
    try:
        from cuda.bindings import nvrtc
    except ImportError:  # the framework will say so itself
        return
    getters = [f"nvrtcGet{what}{size}" for what in ("CUBIN", "PTX", "LTOIR", "ProgramLog") for size in ("", "Size")]
    others = ["nvrtcAddNameExpression", "nvrtcCompileProgram", "nvrtcGetLoweredName", "nvrtcDestroyProgram"]
    hooks = {name: _on_program(name) for name in getters + others}
    hooks |= {"nvrtcCreateProgram": _create_program, "nvrtcVersion": _version}
    for name, hook in hooks.items():
        _real.setdefault(name, getattr(nvrtc, name))
        _hooks.set(nvrtc, name, hook)


def _leave(patches: Patches) -> None:
    _users.remove(patches)
    if not _users:
        _hooks.undo()
        _hook_the_bindings.cache_clear()


def serving(patches: Patches, compile_cached: Compile) -> Callable[..., Any]:
    """What to wrap a function in, so that `compile_cached` compiles the NVRTC programs that it makes."""
    _users.append(patches)
    patches.on_undo(lambda: _leave(patches))

    def served(theirs: Theirs, /, *arguments: Any, **keywords: Any) -> Any:
        _hook_the_bindings()
        token = _serving.set(compile_cached)
        try:
            return theirs(*arguments, **keywords)
        finally:
            _serving.reset(token)

    return served
