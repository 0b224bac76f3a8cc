"""nvJitLink's C interface."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from typing import Any

from ...base.text import as_bytes, as_text
from ...binary.kinds import Kind
from ...request.arch import with_targets
from ...request.link import LinkRequest
from ..backend import Failed
from ..tools import Tool
from .printed import captured_output

# nvJitLink's error log and info log, unchanged.
Logs = tuple[str, str]
# `nvJitLinkInputType` of <nvJitLink.h>.
INPUT_TYPES = {Kind.CUBIN: 1, Kind.PTX: 2, Kind.LTOIR: 3, Kind.FATBIN: 4, Kind.OBJECT: 5, Kind.LIBRARY: 6}
# The results of `nvJitLinkResult` that come with no log.
_ERRORS = {1: "UNRECOGNIZED_OPTION", 2: "MISSING_ARCH", 3: "INVALID_INPUT", 16: "UNRECOGNIZED_ARCH"}


def _error_name(status: int) -> str:
    return f"ERROR_{_ERRORS.get(status, status)}"


def readable(log: str) -> str:
    lines = as_bytes(log).rstrip(b"\0").decode(errors="replace").splitlines()
    return "\n".join(line for line in lines if not line.startswith(("INFO: ", "ERROR ", "ERROR: 9"))).strip()


class NvJitLink:
    def __init__(self, path: str) -> None:
        self._c = ctypes.CDLL(path)

    def _function(self, name: str) -> Any:
        """Look up an nvJitLink function. The first releases of CUDA 12 export only versioned names."""
        return getattr(self._c, f"nvJitLink{name}", None) or self._c[f"__nvJitLink{name}_12_0"]

    def release(self) -> str:
        major, minor = ctypes.c_uint(), ctypes.c_uint()
        self._c.nvJitLinkVersion(ctypes.byref(major), ctypes.byref(minor))
        return f"{major.value}.{minor.value}"

    def _get(self, handle: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._function(f"Get{what}Size")(handle, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        self._function(f"Get{what}")(handle, buffer)
        return buffer.raw[: size.value]

    def link(self, options: Sequence[str], inputs: Sequence[tuple[Kind, bytes, str]]) -> tuple[bytes, Logs]:
        """The cubin and the logs, from each input's kind, code and name. Raises Failed."""
        handle = ctypes.c_void_p()
        words = (ctypes.c_char_p * len(options))(*map(os.fsencode, options))
        if status := self._function("Create")(ctypes.byref(handle), len(options), words):
            raise Failed(f"nvJitLink refuses the target or an option in {list(options)}: {_error_name(status)}")
        try:
            for kind, code, name in inputs:
                data = code.rstrip(b"\0") + b"\0" if kind == Kind.PTX else code
                size = ctypes.c_size_t(len(data))
                status = status or self._function("AddData")(handle, INPUT_TYPES[kind], data, size, os.fsencode(name))
            status = status or self._function("Complete")(handle)
            logs = as_text(self._get(handle, "ErrorLog")), as_text(self._get(handle, "InfoLog"))
            if status:
                raise Failed(readable(logs[0]) or _error_name(status))
            return self._get(handle, "LinkedCubin"), logs
        finally:
            self._function("Destroy")(ctypes.byref(handle))


def link_as_the_caller_would(request: LinkRequest, tool: Tool) -> tuple[bytes, Logs]:
    """Repeat a link that was intercepted at nvJitLink's C API, with the caller's options."""
    options = with_targets(request.options, request.arch)
    if tool.release >= (12, 5) and "-no-cache" not in options:  # with its own cache on, nvJitLink starts the driver
        options.append("-no-cache")
    with captured_output() as printed:
        result = NvJitLink(tool.path).link(options, [(item.kind, item.data, item.name) for item in request.inputs])
    if printed.getvalue():  # fail, so that the caller's own library does the link and prints this
        raise Failed(printed.getvalue().decode(errors="replace"), retire_worker=True)
    return result
