"""Watches a compiler that is a library in this process, by putting callbacks into the library's import table.

This needs no C compiler. It is only for our workers: in another program, a ctypes callback could deadlock.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from ..binary.elf import imported_functions
from .trace import ABSENT, GAP, LISTED, PRESENT, READ, WRITTEN, Trace, state_of

# For each function that takes a path, which argument that is.
_PATH_ARGUMENT = dict.fromkeys(("fopen", "fopen64", "open", "open64", "opendir", "access"), 0)
_PATH_ARGUMENT |= dict.fromkeys(("stat", "stat64", "lstat", "lstat64"), 0)
_PATH_ARGUMENT |= dict.fromkeys(("__xstat", "__xstat64", "__lxstat", "__lxstat64"), 1)
_UNWATCHED = ("fork", "posix_spawn", "system", "popen", "openat", "openat64", "chdir")
_Word = ctypes.c_ssize_t
_Function = ctypes.CFUNCTYPE(_Word, *[_Word] * 6, use_errno=True)

_current: Trace | None = None


def _note(trace: Trace, function: str, arguments: tuple[int, ...]) -> None:
    if function in _UNWATCHED:
        trace.add(GAP, detail=f"the library called {function}")
        return
    path = os.fsdecode(ctypes.string_at(arguments[_PATH_ARGUMENT[function]]))
    if function.startswith("fopen"):
        kind = READ if ctypes.string_at(arguments[1]).startswith(b"r") else WRITTEN
    elif function in ("open", "open64"):
        kind = WRITTEN if arguments[1] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL) else READ
    else:
        kind = LISTED if function == "opendir" else PRESENT
    if kind != WRITTEN and not os.access(path, os.F_OK):
        trace.add(ABSENT, path)
    elif kind in (WRITTEN, LISTED):
        trace.add(kind, path)
    elif stat.S_ISREG(mode := os.stat(path).st_mode):
        trace.add(kind, path, state_of(path))
    elif stat.S_ISFIFO(mode):
        trace.add(GAP, detail="it read from a pipe")
    else:
        trace.add(PRESENT, path)


def _callback(function: str, address: int) -> object:
    real = _Function(address)

    def call(*arguments: int) -> int:
        if (trace := _current) is not None:
            try:
                _note(trace, function, arguments)
            except Exception as error:
                trace.add(GAP, detail=str(error))
        result: int = real(*arguments)
        return result

    return _Function(call)


@cache  # the cache also keeps the callbacks alive
def _hook(path: str) -> list[object]:
    handle = ctypes.CDLL(path)._handle  # noqa: SLF001
    base = ctypes.c_size_t.from_address(handle).value  # the first field of the loader's `link_map`
    libc = ctypes.CDLL(None)
    callbacks = []
    for function, offset in imported_functions(path):
        if function in _PATH_ARGUMENT or function in _UNWATCHED:
            page = ctypes.c_void_p((base + offset) & -mmap.PAGESIZE)
            if libc.mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_WRITE):
                raise OSError("its table of functions cannot be written")
            slot = ctypes.c_size_t.from_address(base + offset)
            callbacks.append(_callback(function, slot.value))
            slot.value = ctypes.cast(callbacks[-1], ctypes.c_void_p).value or 0  # type: ignore[arg-type]
    if not callbacks:
        raise OSError("it imports no function that opens a file")
    return callbacks


@contextmanager
def watching_library(path: str, trace: Trace) -> Iterator[None]:
    global _current
    trace.add_library(path)
    try:
        if sys.platform != "linux":
            raise OSError("that needs Linux")
        _hook(path)
    except (OSError, ValueError) as error:
        trace.add(GAP, detail=str(error))
    outer, _current = _current, trace
    try:
        yield
    finally:
        _current = outer
