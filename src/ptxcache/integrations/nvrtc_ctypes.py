"""Serves compiles that a framework makes by calling NVRTC through ctypes.

The framework's own function runs, so each of its releases chooses its options and returns what it always does.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
from contextvars import ContextVar
from typing import Any, NoReturn

from ..base.config import settings
from ..binary.kinds import Kind
from ..cache.public import Cache
from ..runtime.artifact import Artifact
from .host_compile import HostCompile, cached, may_lack_a_compiler
from .patches import Patches, Theirs

_SUCCESS = 0


class _HandedBack(Exception):
    """Ends the framework's function, so that it can start again with the real library."""


class _Library:
    """Stands where NVRTC would, for one program. It compiles once it is known which output is wanted."""

    def __init__(self) -> None:
        self.real: Any = None
        self.source = ""
        self.name = ""
        self.options: list[str] = []
        self.expressions: list[str] = []
        self.artifact: Artifact | None = None
        self.symbols: list[bytes] = []  # the framework gets pointers into these

    def __getattr__(self, function: str) -> NoReturn:
        Cache().note_uncached(self.name, f"the framework calls {function}")
        raise _HandedBack

    def _release(self) -> str:
        major, minor = ctypes.c_int(), ctypes.c_int()
        self.real.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        return f"{major.value}.{minor.value}"

    def _output(self, kind: Kind) -> bytes:
        if self.artifact is None or self.artifact.kind != kind:
            call = HostCompile("nvrtc", self.source, self.options, kind, self.name, tuple(self.expressions))
            self.artifact = cached(call, self._release)
        if self.artifact is None:
            raise _HandedBack
        return self.artifact.data.rstrip(b"\0") + b"\0" if kind == Kind.PTX else self.artifact.data

    def _give_size(self, kind: Kind, size: Any) -> int:
        ctypes.cast(size, ctypes.POINTER(ctypes.c_size_t))[0] = len(self._output(kind))
        return _SUCCESS

    def _give(self, kind: Kind, buffer: Any) -> int:
        data = self._output(kind)
        ctypes.memmove(buffer, data, len(data))
        return _SUCCESS

    def nvrtcCreateProgram(self, program: Any, source: bytes, name: bytes, header_count: int, *headers: Any) -> int:
        if header_count:
            raise _HandedBack
        self.source, self.name = source.decode(), name.decode()
        return _SUCCESS

    def nvrtcAddNameExpression(self, program: Any, expression: bytes) -> int:
        self.expressions.append(expression.decode())
        return _SUCCESS

    def nvrtcCompileProgram(self, program: Any, count: int, options: Any) -> int:
        self.options = [option.decode() for option in options[:count]]
        return _SUCCESS

    def nvrtcGetPTXSize(self, program: Any, size: Any) -> int:
        return self._give_size(Kind.PTX, size)

    def nvrtcGetPTX(self, program: Any, buffer: Any) -> int:
        return self._give(Kind.PTX, buffer)

    def nvrtcGetCUBINSize(self, program: Any, size: Any) -> int:
        return self._give_size(Kind.CUBIN, size)

    def nvrtcGetCUBIN(self, program: Any, buffer: Any) -> int:
        return self._give(Kind.CUBIN, buffer)

    def nvrtcGetLoweredName(self, program: Any, expression: bytes, symbol: Any) -> int:
        if self.artifact is None:
            raise _HandedBack
        self.symbols.append(self.artifact.names[expression.decode()].encode())
        ctypes.cast(symbol, ctypes.POINTER(ctypes.c_char_p))[0] = self.symbols[-1]
        return _SUCCESS

    def nvrtcDestroyProgram(self, program: Any) -> int:
        return _SUCCESS


_library: ContextVar[_Library | None] = ContextVar("library", default=None)


def _open_library(theirs: Theirs, name: Any, /, *arguments: Any, **keywords: Any) -> Any:
    library = _library.get()
    if library is None or "nvrtc" not in os.path.basename(str(name)):
        return theirs(name, *arguments, **keywords)
    try:
        library.real = None if settings().frozen else theirs(name, *arguments, **keywords)
    except OSError:
        if not may_lack_a_compiler():
            raise
    return library


def serve_ctypes(patches: Patches, module: Any, function: str) -> None:
    """Cache what a function of `module` compiles. It must open NVRTC with that module's `ctypes.CDLL`."""

    def served(theirs: Theirs, /, *arguments: Any, **keywords: Any) -> Any:
        library = _Library()
        token = _library.set(library)
        try:
            with contextlib.suppress(_HandedBack):
                result = theirs(*arguments, **keywords)
                if library.artifact is None:
                    patches.step_aside("this release calls NVRTC in a way that ptxcache does not know")
                return result
        finally:
            _library.reset(token)
        return theirs(*arguments, **keywords)

    patches.wrap_as_seen_by(module, "ctypes.CDLL", _open_library)
    patches.wrap(module, function, served)
