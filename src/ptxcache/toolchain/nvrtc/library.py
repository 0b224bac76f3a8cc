"""NVRTC's C interface.

We call NVRTC through ctypes, because importing cuda-bindings takes longer than a small compile.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from ...base.text import as_text
from ...binary.kinds import Kind
from ...request.compile import CompileRequest
from ..backend import Failed
from ..tools import Tool
from .outputs import CODE_OUTPUTS, GETTERS
from .printed import captured_output


class Output(NamedTuple):
    data: bytes
    ptx: bytes  # for a cubin, the PTX that it was made from
    log: str
    names: dict[str, str]
    heap_needed: int  # the heap size that NVRTC needs, if it was asked to make a precompiled header
    outputs: dict[str, bytes]  # for an intercepted compile: every kind of code


def _strings(items: Iterable[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    values = list(items)
    return (ctypes.c_char_p * len(values))(*values)


class Nvrtc:
    def __init__(self, path: str) -> None:
        self._c = ctypes.CDLL(path)
        self._c.nvrtcGetErrorString.restype = ctypes.c_char_p
        self._heap_size = 0

    def version(self) -> tuple[int, int]:
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._c.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        return major.value, minor.value

    def targets(self) -> list[int]:
        count = ctypes.c_int()
        self._c.nvrtcGetNumSupportedArchs(ctypes.byref(count))
        targets = (ctypes.c_int * count.value)()
        self._c.nvrtcGetSupportedArchs(targets)
        return list(targets)

    def set_pch_heap_size(self, size: int) -> None:
        if size != self._heap_size:  # setting it, even to the same size, frees the heap
            self._c.nvrtcSetPCHHeapSize(ctypes.c_size_t(size))
            self._heap_size = size

    def _get(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(self._c, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(self._c, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw

    def _all_code(self, program: ctypes.c_void_p) -> dict[str, bytes]:
        return {name: self._get(program, name) for name in CODE_OUTPUTS if hasattr(self._c, f"nvrtcGet{name}")}

    def _lowered_name(self, program: ctypes.c_void_p, expression: str) -> str:
        name = ctypes.c_char_p()
        self._c.nvrtcGetLoweredName(program, expression.encode(), ctypes.byref(name))
        return (name.value or b"").decode()

    def _heap_needed(self, program: ctypes.c_void_p) -> int:
        size = ctypes.c_size_t()
        if self._heap_size:
            self._c.nvrtcGetPCHHeapSizeRequired(program, ctypes.byref(size))
        return size.value

    def _create(self, request: CompileRequest) -> ctypes.c_void_p:
        program = ctypes.c_void_p()
        # NVRTC looks for quoted includes beside the name that it is given.
        name = os.fsencode(request.shown_path())
        texts = _strings(request.headers.values())
        names = _strings(map(os.fsencode, request.headers))
        status = self._c.nvrtcCreateProgram(ctypes.byref(program), request.source, name, len(texts), texts, names)
        if status:
            raise Failed(f"NVRTC cannot take the source: {self._c.nvrtcGetErrorString(status).decode()}")
        return program

    def _run(self, program: ctypes.c_void_p, arguments: Sequence[str]) -> tuple[int, bytes]:
        """The status, and what NVRTC printed."""
        with captured_output() as printed:
            status = self._c.nvrtcCompileProgram(program, len(arguments), _strings(map(os.fsencode, arguments)))
        return status, printed.getvalue()

    def preprocess(self, request: CompileRequest, arguments: Sequence[str]) -> bytes:
        """The preprocessed source. NVRTC does not document this option."""
        program = self._create(request)
        try:
            return self._run(program, [*arguments, "-Xcudafe=-E"])[1]
        finally:
            self._c.nvrtcDestroyProgram(ctypes.byref(program))

    def compile(self, request: CompileRequest, arguments: Sequence[str]) -> Output:
        program = self._create(request)
        try:
            for expression in request.expressions:
                self._c.nvrtcAddNameExpression(program, expression.encode())
            status, _ = self._run(program, arguments)
            said = self._get(program, "ProgramLog").rstrip(b"\0")
            log = said.decode(errors="replace").strip() if request.callers_options is None else as_text(said)
            if status:
                # Once NVRTC has given up in the middle of a header, its state is not to be trusted.
                gave_up = "Compilation terminated" in log or "catastrophic" in log
                raise Failed(log or self._c.nvrtcGetErrorString(status).decode(), retire_worker=gave_up)
            data = self._get(program, GETTERS[request.output])
            outputs = self._all_code(program) if request.callers_options is not None else {}
            if not data and not outputs:
                raise Failed(f"{log}\nNVRTC made no {request.output} with these options".strip())
            ptx = self._get(program, "PTX") if request.output == Kind.CUBIN else b""
            names = {expression: self._lowered_name(program, expression) for expression in request.expressions}
            return Output(data, ptx, log, names, self._heap_needed(program), outputs)
        finally:
            self._c.nvrtcDestroyProgram(ctypes.byref(program))


_load = cache(Nvrtc)


def library_of(tool: Tool) -> Nvrtc:
    return _load(tool.path)
