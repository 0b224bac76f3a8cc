"""Watches the programs that this process starts, through hooks/watch.c."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..base.native import CannotBuild, native_library, preload
from ..base.threads import has_address_limit
from .scripts import NEVER_INPUTS, note_scripts
from .trace import GAP, LAUNCHED, LOADED, STARTED, VARIABLE, Trace

_LOG_SIZE = 256 << 20  # only the pages that are written take memory
_LOG_SIZE_UNDER_A_LIMIT = 16 << 20
_COUNT_SIZE = 8
_FIELDS = 5
# A compiler also reads these, but they only decide where it keeps its files or how it words its messages.
_NO_INPUTS = re.compile(
    NEVER_INPUTS
    + r"|LD_LIBRARY_PATH|LPATH|LIBRARIES|MALLOC_\w+|TMP|TEMP|TEMPDIR|TOP|MAKEFLAGS|CCACHE_\w+"
    + r"|LANG|LANGUAGE|LC_\w+|TERM|COLUMNS|COLORTERM|NOCOLOR|GCC_COLORS|GCC_URLS|TERM_URLS"
)
# These choose the compiler behind a ccache, which reads them without `getenv`.
_OF_CCACHE = ("CCACHE_PATH", "CCACHE_COMPILER", "CCACHE_CC", "CCACHE_PREFIX")
# The run-time libraries of C and C++, which every program has.
_RUNTIME = re.compile(r"/(ld-[\w.-]+|lib(c|m|dl|rt|pthread|util|stdc\+\+|gcc_s))\.so[\d.]*$")

_current: Trace | None = None


def note_launch(program: str) -> None:
    """Record that this process is about to start `program`. The hook is not loaded here, so it cannot report that."""
    if _current is not None:
        _current.add(LAUNCHED, program, str(len(_current.events)))


def _drop_foreign_libraries(trace: Trace, preloads: str) -> None:
    """Keep only the libraries that belong to the programs, and not those that the caller's variables bring along."""
    preloaded = set(map(os.path.basename, preloads.replace(":", " ").split()))
    search_path = set(map(os.path.normpath, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    libraries = list(trace.of_kind(LOADED))
    foreign = {
        path
        for _, _, path, at_start in libraries
        if os.path.basename(path) in preloaded
        or _RUNTIME.search(path)
        or (at_start and os.path.normpath(os.path.dirname(path)) in search_path)
    }
    for event in libraries:
        if event[2] in foreign:
            del trace.events[event]


def _note_variables_of_ccache(trace: Trace) -> None:
    if any(os.path.basename(os.path.realpath(path)) == "ccache" for path in trace.paths(STARTED)):
        for name in _OF_CCACHE:
            trace.add(VARIABLE, detail=name)


def _read_log(log: int, size: int, trace: Trace) -> None:
    used = int.from_bytes(os.pread(log, _COUNT_SIZE, 0), sys.byteorder)
    fields = os.fsdecode(os.pread(log, min(used, size), _COUNT_SIZE)).split("\0")[:-1]
    if used + _COUNT_SIZE > size or len(fields) % _FIELDS:
        trace.add(GAP, detail="the list of what it touched is cut short")
        return
    same_directory = ("", os.path.realpath(trace.directory))
    for number, (kind, process, path, directory, detail) in enumerate(zip(*[iter(fields)] * _FIELDS, strict=True)):
        if kind != VARIABLE:
            spelled = path if directory in same_directory else f"{directory}/{path}"
            trace.events[kind, process, spelled, str(number) if kind in (LAUNCHED, STARTED) else detail] = None
        elif not _NO_INPUTS.fullmatch(detail):
            trace.add(VARIABLE, detail=detail, process=process)


@contextmanager
def watching_programs(trace: Trace) -> Iterator[None]:
    """Add to `trace` what the programs that are started in the block do.

    This changes `os.environ` during the block, so use it only in a process of our own.
    """
    global _current
    size = _LOG_SIZE_UNDER_A_LIMIT if has_address_limit() else _LOG_SIZE
    before = dict(os.environ)
    with ExitStack() as stack:
        try:
            library = native_library("watch", in_cache=False)
            log = os.memfd_create("ptxcache-watch")
            stack.callback(os.close, log)
            os.ftruncate(log, size)
            os.environ["PTXCACHE_WATCH_LOG"] = f"/proc/{os.readlink('/proc/self')}/fd/{log}"
        except (CannotBuild, OSError) as error:
            trace.add(GAP, detail=str(error))
        else:
            preload(os.environ, library)
            # These run when the block ends, last first.
            stack.callback(note_scripts, trace)
            stack.callback(_note_variables_of_ccache, trace)
            stack.callback(_drop_foreign_libraries, trace, os.environ["LD_PRELOAD"])
            stack.callback(_read_log, log, size, trace)
            # A ccache in front of gcc would answer without reading the headers.
            os.environ.update(PTXCACHE_WATCH_TEMPORARY=trace.temporary, TMPDIR=trace.temporary, CCACHE_DISABLE="1")
        _current = trace
        try:
            yield
        finally:
            _current = None
            for name in os.environ.keys() - before.keys():
                del os.environ[name]
            os.environ.update(before)
