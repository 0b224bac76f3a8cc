"""Notes which kernel files a recorded program opens. It stands alone, since `ptxcache run` loads it first."""

import os
import sys

_SUFFIXES = (".cu", ".cuh", ".cuda", ".cl", ".c", ".cpp", ".h", ".hpp", ".inc")
_TEMPLATE_SUFFIXES = (".mako", ".jinja", ".jinja2", ".j2", ".tmpl", ".tpl", ".template")

# Absolute paths, in order. The values mean nothing.
opened: dict[str, None] = {}
written: set[str] = set()
_is_watching = False


def _is_kernel_file(path: str) -> bool:
    is_like_a_source = os.path.splitext(path)[0].endswith((".cu", ".cuh"))  # such as kernel.cu.in
    return is_like_a_source or path.endswith((*_SUFFIXES, *_TEMPLATE_SUFFIXES))


def _note(event: str, arguments: tuple[object, ...]) -> None:
    if event != "open" or not isinstance(arguments[0], (str, bytes, os.PathLike)):
        return
    try:
        path = os.fsdecode(arguments[0])
        if _is_kernel_file(path):
            by_ptxcache = sys._getframe(1).f_globals.get("__name__", "").startswith("ptxcache.")  # noqa: SLF001
            is_written = isinstance(arguments[2], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if is_written:  # so it is generated, and whatever it is made from counts
                written.add(os.path.abspath(path))
            elif not by_ptxcache:
                opened[os.path.abspath(path)] = None
    except Exception:  # it would come out of the program's own `open`
        pass


def watch_reads() -> None:
    global _is_watching
    if not _is_watching:
        _is_watching = True
        sys.addaudithook(_note)
