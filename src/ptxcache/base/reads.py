"""Tracks which kernel files a program opens while it is being recorded.

This module imports nothing from ptxcache, because `ptxcache run` loads it before the package.
"""

import os
import sys

_SUFFIXES = (".cu", ".cuh", ".cuda", ".cl", ".c", ".cpp", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl")
_TEMPLATE_SUFFIXES = (".mako", ".jinja", ".jinja2", ".j2", ".tmpl", ".tpl", ".template")

# The absolute paths, in order. The dict serves as an ordered set.
opened: dict[str, None] = {}
written: set[str] = set()
_is_watching = False


def _is_kernel_file(path: str) -> bool:
    is_like_a_source = os.path.splitext(path)[0].endswith((".cu", ".cuh"))  # such as kernel.cu.in
    return is_like_a_source or path.endswith((*_SUFFIXES, *_TEMPLATE_SUFFIXES))


def _note(event: str, arguments: tuple[object, ...]) -> None:
    if event == "os.rename":  # the last step of writing a file atomically
        event, arguments = "open", (arguments[1], "w", os.O_WRONLY)
    if event != "open" or not isinstance(arguments[0], (str, bytes, os.PathLike)):
        return
    try:
        path = os.fsdecode(arguments[0])
        if _is_kernel_file(path):
            by_ptxcache = sys._getframe(1).f_globals.get("__name__", "").startswith("ptxcache.")  # noqa: SLF001
            is_written = isinstance(arguments[2], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if is_written:  # the file is generated, so what matters is the files that it is generated from
                written.add(os.path.abspath(path))
            elif not by_ptxcache:
                opened[os.path.abspath(path)] = None
    except Exception:  # an exception in an audit hook would be raised by the program's own `open`
        pass


def watch_reads() -> None:
    global _is_watching
    if not _is_watching:
        _is_watching = True
        sys.addaudithook(_note)
