"""Watches the programs that this process starts, through hooks/watch.c."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..base.config import COMPILER_VARIABLES
from ..base.files import read_or_empty
from ..base.native import CannotBuild, native_library, preload
from ..base.threads import has_address_limit
from .trace import GAP, LAUNCHED, READ, STARTED, VARIABLE, Trace

_LOG_SIZE = 256 << 20  # only the pages that are written take memory
_LOG_SIZE_UNDER_A_LIMIT = 16 << 20
_COUNT_SIZE = 8
_FIELDS = 5
# Variables that are not dependencies: each is in the key already, only decides which files are looked at, or does not
# affect the code.
_NO_INPUTS = re.compile(
    "|".join(COMPILER_VARIABLES)
    + r"|PATH|(LD_)?LIBRARY_PATH|LPATH|LIBRARIES|LD_PRELOAD|ASAN_OPTIONS|MALLOC_\w+|TMP|TEMP|TMPDIR|TEMPDIR"
    + r"|PWD|OLDPWD|SHLVL|_|TOP|MAKEFLAGS|PTXCACHE_\w+|CCACHE_\w+"
    + r"|LANG|LANGUAGE|LC_\w+|TERM|COLUMNS|COLORTERM|NOCOLOR|GCC_COLORS|GCC_URLS|TERM_URLS"
)

_current: Trace | None = None


def note_launch(program: str) -> None:
    """Record that this process is about to start `program`. The hook is not loaded here, so it cannot report that."""
    if _current is not None:
        _current.add(LAUNCHED, program)


def _read_log(log: int, size: int, trace: Trace) -> None:
    used = int.from_bytes(os.pread(log, _COUNT_SIZE, 0), sys.byteorder)
    fields = os.fsdecode(os.pread(log, min(used, size), _COUNT_SIZE)).split("\0")[:-1]
    if used + _COUNT_SIZE > size or len(fields) % _FIELDS:
        trace.add(GAP, detail="the list of what it touched is cut short")
        return
    same_directory = ("", os.path.realpath(trace.directory))
    for kind, process, path, directory, detail in zip(*[iter(fields)] * _FIELDS, strict=True):
        if kind != VARIABLE:
            trace.events[kind, process, path if directory in same_directory else f"{directory}/{path}", detail] = None
        elif not _NO_INPUTS.fullmatch(detail):
            trace.add(VARIABLE, detail=detail, process=process)


def _note_variables_of_scripts(trace: Trace) -> None:
    """Treat every word in a script that ran as the name of a variable that the compile depends on.

    A shell copies the whole environment when it starts, so no `getenv` call shows which variables a script uses.
    """
    program_of: dict[str, str] = {}
    interpreters = set()  # the processes that read the file that they were started as, which is then a script
    scripts = set()
    for kind, process, path, _ in trace.of_kind(STARTED, READ):
        if kind == STARTED:
            program_of[process] = path
            interpreters.discard(process)
        elif process in interpreters or path == program_of.get(process):
            interpreters.add(process)
            scripts.add(trace.full_path(path))
    for text in map(read_or_empty, scripts):
        words = [] if b"\0" in text else re.findall(r"[A-Za-z_]\w*", text.decode("latin-1"), re.ASCII)
        for word in set(words):
            if not _NO_INPUTS.fullmatch(word):
                trace.add(VARIABLE, detail=word)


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
            stack.callback(_note_variables_of_scripts, trace)
            stack.callback(_read_log, log, size, trace)
            preload(os.environ, library)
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
