"""Serves the compiles that a framework makes by calling NVRTC, through `cuda.bindings` or through ctypes.

TVM, TileLang, Kernel Tuner and PyTorch put their source and flags together in the same function that calls NVRTC,
and offer no callback in between. So that function runs as it is, and a `_Program` answers its calls. If it cannot,
the function starts again with the real library. Outside such a function, NVRTC works as it always does.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ..api.cache import Cache
from ..base.config import NO_TOOLKIT, settings
from ..binary.kinds import Kind
from ..request.options import nvrtc_output
from ..runtime.artifact import Artifact
from ..toolchain.discovery import find_tool
from .host_compile import HostCompile, Release, cached, may_lack_a_compiler
from .patches import Original, Patches

Compile = Callable[[HostCompile, Release], Artifact | None]

_OUTPUTS = {"PTX": Kind.PTX, "CUBIN": Kind.CUBIN, "LTOIR": Kind.LTOIR}
_GETTERS = [f"nvrtcGet{what}{size}" for what in (*_OUTPUTS, "ProgramLog") for size in ("", "Size")]
_FUNCTIONS = ["nvrtcAddNameExpression", "nvrtcCompileProgram", "nvrtcGetLoweredName", "nvrtcDestroyProgram", *_GETTERS]
# Frameworks choose flags by NVRTC's version. This is the answer on a machine that has none.
_ASSUMED_VERSION = (13, 0)


class _HandedBack(BaseException):
    """Aborts the framework's function. It is a BaseException, so that `except Exception` does not catch it."""


class _Program:
    """One NVRTC program. It is compiled once it is known which output is wanted."""

    def __init__(self, call: _Call, source: bytes, name: bytes, release: Release) -> None:
        self.call = call
        self.compile = HostCompile("nvrtc", source.decode(), [], "", name.decode())
        self.release = release
        self.artifact: Artifact | None = None

    def _compiled(self, kind: str | None = None) -> Artifact:
        if self.artifact is None or kind not in (None, self.artifact.kind):
            wanted = self.compile._replace(output=kind or self.call.output or nvrtc_output(self.compile.options))
            self.artifact = self.call.compile(wanted, self.release)
        if self.artifact is None:
            raise _HandedBack
        self.call.is_served = True
        return self.artifact

    def answer(self, function: str, *arguments: Any) -> bytes | None:
        """Emulate one of `_FUNCTIONS`, and return its data. For a `...Size` function, the caller takes the length."""
        what = function.removeprefix("nvrtcGet").removesuffix("Size")
        if function == "nvrtcAddNameExpression":
            expressions = (*self.compile.name_expressions, arguments[0].decode())
            self.compile = self.compile._replace(name_expressions=expressions)
        elif function == "nvrtcCompileProgram":
            count, options = arguments
            self.compile = self.compile._replace(options=[option.decode() for option in options[:count]])
        elif what == "LoweredName":
            return self._compiled().names[arguments[0].decode()].encode()
        elif what == "ProgramLog":
            return self._compiled().log.encode() + b"\0"
        elif what in _OUTPUTS:
            data = self._compiled(_OUTPUTS[what]).data
            return data.rstrip(b"\0") + b"\0" if what == "PTX" else data
        return None


class _Call:
    """One call of the framework's function."""

    def __init__(self, compile_cached: Compile, output: Kind | None) -> None:
        self.compile = compile_cached
        self.output = output
        self.is_served = False


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


def _serve(call: _Call, original: Original, /, *arguments: Any, **keywords: Any) -> Any:
    token = _call.set(call)
    try:
        with contextlib.suppress(_HandedBack):
            return original(*arguments, **keywords)
    finally:
        _call.reset(token)
    call.is_served = True  # the call did reach us, although we handed it back
    return original(*arguments, **keywords)


class _Library:
    """Takes the place of the `ctypes.CDLL` of NVRTC, for one program."""

    def __init__(self, call: _Call, real: Any) -> None:
        self.call = call
        self.real = real
        self.program: _Program | None = None
        self.symbols: list[bytes] = []  # the framework gets pointers into these

    def _release(self) -> str:
        major, minor = ctypes.c_int(), ctypes.c_int()
        self.real.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        return f"{major.value}.{minor.value}"

    def nvrtcCreateProgram(self, _: Any, source: bytes, name: bytes, header_count: int, *headers: Any) -> int:
        if header_count:
            raise _HandedBack
        self.program = _Program(self.call, source, name, self._release)
        return 0

    def __getattr__(self, function: str) -> Callable[..., int]:
        if function not in _FUNCTIONS or self.program is None:
            Cache().note_uncached("an NVRTC program", f"the framework calls {function}")
            raise _HandedBack
        return functools.partial(self._answer, self.program, function)

    def _answer(self, program: _Program, function: str, _: Any, *arguments: Any) -> int:
        data = program.answer(function, *arguments)
        if data is not None and function == "nvrtcGetLoweredName":
            self.symbols.append(data)
            ctypes.cast(arguments[1], ctypes.POINTER(ctypes.c_char_p))[0] = data
        elif data is not None and function.endswith("Size"):
            ctypes.cast(arguments[0], ctypes.POINTER(ctypes.c_size_t))[0] = len(data)
        elif data is not None:
            ctypes.memmove(arguments[0], data, len(data))
        return 0


def _open_library(original: Original, name: Any, /, *arguments: Any, **keywords: Any) -> Any:
    call = _call.get()
    if call is None or "nvrtc" not in os.path.basename(str(name)):
        return original(name, *arguments, **keywords)
    try:
        return _Library(call, None if settings().frozen else original(name, *arguments, **keywords))
    except OSError:
        if not may_lack_a_compiler():
            raise
    return _Library(call, None)


def serve_ctypes(patches: Patches, module: Any, function: str) -> None:
    """Cache what a function of `module` compiles. It must open NVRTC with that module's `ctypes.CDLL`."""

    def served(original: Original, /, *arguments: Any, **keywords: Any) -> Any:
        call = _Call(cached, None)
        result = _serve(call, original, *arguments, **keywords)
        if not call.is_served:
            patches.turn_off("this release calls NVRTC in a way that ptxcache does not know")
        return result

    patches.wrap_as_seen_by(module, "ctypes.CDLL", _open_library)
    patches.wrap(module, function, served)


_real: dict[str, Any] = {}  # the bindings' own functions
_bindings = Patches("cuda.bindings")  # the bindings stay patched for as long as any adapter uses them
_users: list[Patches] = []


def _success() -> Any:
    from cuda.bindings import nvrtc

    return nvrtc.nvrtcResult.NVRTC_SUCCESS


def _create_program(source: bytes, name: bytes, header_count: int, *headers: Any) -> Any:
    call = _call.get()
    if call is None or header_count:
        return _real["nvrtcCreateProgram"](source, name, header_count, *headers)
    return _success(), _Program(call, source, name, lambda: "{1}.{2}".format(*_real["nvrtcVersion"]()))


def _version() -> Any:
    try:
        return _real["nvrtcVersion"]()
    except Exception:  # the bindings' versions raise different things for a missing library
        if _call.get() is None or not may_lack_a_compiler():
            raise
        return _success(), *_ASSUMED_VERSION


def _compile_for_real(program: Any, count: int, options: list[bytes]) -> Any:
    """Compile with the real NVRTC.

    If we gave the framework `NO_TOOLKIT`, add the real toolkit's include directories.
    """
    if any(NO_TOOLKIT.encode() in option for option in options) and (ours := find_tool("nvrtc")):
        options = [*options, *(f"-I{folder}".encode() for folder in ours.include_roots[1:])]
        count = len(options)
    return _real["nvrtcCompileProgram"](program, count, options)


def _through_bindings(function: str, program: Any, *arguments: Any, **keywords: Any) -> Any:
    if not isinstance(program, _Program):
        is_a_compile = function == "nvrtcCompileProgram" and not keywords
        return (_compile_for_real if is_a_compile else _real[function])(program, *arguments, **keywords)
    data = program.answer(function, *arguments)
    if data is not None and (function.endswith("Size") or function == "nvrtcGetLoweredName"):
        return _success(), len(data) if function.endswith("Size") else data
    if data is not None and isinstance(buffer := arguments[0], bytes):
        # The bindings write into whatever they are given, even `bytes`, and callers count on it.
        ctypes.memmove(ctypes.c_char_p(buffer), data, min(len(buffer), len(data)))
    elif data is not None:
        arguments[0][: len(data)] = data
    return (_success(),)


@functools.cache
def _change_the_bindings() -> None:
    try:
        from cuda.bindings import nvrtc
    except ImportError:  # the framework will say so itself
        return
    ours: dict[str, Any] = {name: functools.partial(_through_bindings, name) for name in _FUNCTIONS}
    ours |= {"nvrtcCreateProgram": _create_program, "nvrtcVersion": _version}
    for name, function in ours.items():
        _real.setdefault(name, getattr(nvrtc, name))
        _bindings.set(nvrtc, name, function)


def _leave(patches: Patches) -> None:
    _users.remove(patches)
    if not _users:
        _bindings.undo()
        _change_the_bindings.cache_clear()


def serving(patches: Patches, compile_cached: Compile, output: Kind | None = None) -> Callable[..., Any]:
    """An `around` function for `Patches.wrap`, which caches what a function compiles through `cuda.bindings.nvrtc`.

    `output` is the kind of result that the function always fetches, whatever its options say.
    """
    _users.append(patches)
    patches.on_undo(lambda: _leave(patches))

    def served(original: Original, /, *arguments: Any, **keywords: Any) -> Any:
        _change_the_bindings()
        return _serve(_Call(compile_cached, output), original, *arguments, **keywords)

    return served
