"""Gives every worker the same address layout.

NVRTC's precompiled header is an image of its heap, pointers and all. Another process can use it only
if the library and the heap lie at the same addresses there. So a worker starts with address
randomisation off, loads the library first, and reserves room for the heap until NVRTC wants it.

Many containers do not let a process turn randomisation off. There a worker reserves all the address space
above a fixed line, so that the library and the heap land just below that line.
"""

import ctypes
import sys

from ...base.threads import has_address_limit

_NO_RANDOMISATION = 0x0040000  # ADDR_NO_RANDOMIZE in <sys/personality.h>
_ASK = 0xFFFFFFFF
_PRIVATE_ANONYMOUS_NORESERVE = 0x4022
# Linux gives out the highest gap that fits. Small allocations take the upper gap, so only the heap takes the lower.
_LOWER_GAP = 4 << 30
_WALL = 2 << 20
_UPPER_GAP = 448 << 20

# Below where Linux starts to place libraries, and above where it places the program.
_LINE = 0x6800_0000_0000
_PAGE = 4096
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_reserved: int | None = None
# Where the compiler and the room for its heap are; None if another worker could have them elsewhere.
addresses: tuple[int, int] | None = None


def set_randomisation(on: bool) -> bool:
    """For programs that this thread starts from now on. Returns whether it was on. Some containers refuse."""
    before: int = _libc.personality(ctypes.c_ulong(_ASK)) if _libc else -1
    if _libc is None or before < 0:
        return True
    _libc.personality(ctypes.c_ulong(before & ~_NO_RANDOMISATION if on else before | _NO_RANDOMISATION))
    return not before & _NO_RANDOMISATION


def _reserve(size: int) -> int:
    """The address, or -1. This takes no memory."""
    assert _libc is not None
    _libc.mmap.restype = ctypes.c_ssize_t
    return int(_libc.mmap(None, ctypes.c_size_t(size), 0, _PRIVATE_ANONYMOUS_NORESERVE, -1, ctypes.c_long(0)))


def _reserve_all_above_the_line() -> bool:
    if _libc is None or _reserve(_PAGE) < _LINE:
        return False
    size = 1 << 44
    while size >= _PAGE:
        start = _reserve(size)
        if start < _LINE:  # no gap above the line holds that much any more
            if start != -1:
                _libc.munmap(ctypes.c_void_p(start), ctypes.c_size_t(size))
            size //= 2
    return True


def settle(libraries: list[str]) -> None:
    """A worker's first step. The last of `libraries` is the compiler."""
    global _reserved, addresses
    was_randomised = set_randomisation(True)  # for nvcc and whatever else this worker starts
    may_reserve = bool(_libc and libraries) and not has_address_limit()
    is_fixed = may_reserve and (not was_randomised or _reserve_all_above_the_line())
    try:
        # NVRTC finds a renamed library of built-ins only by its symbols.
        modes = {True: ctypes.RTLD_GLOBAL, False: ctypes.RTLD_LOCAL}
        loaded = [ctypes.CDLL(path, modes["-builtins-" in path]) for path in libraries]
    except OSError:  # the job that needs it will say so
        return
    start = _reserve(_LOWER_GAP + _WALL + _UPPER_GAP) if is_fixed else -1
    if start != -1:
        _reserved = start
        addresses = ctypes.cast(loaded[-1].nvrtcVersion, ctypes.c_void_p).value or 0, start


def free_room_for_heap() -> None:
    """Call this just before NVRTC first works with a precompiled header."""
    global _reserved
    if _libc is not None and _reserved is not None:
        _libc.munmap(ctypes.c_void_p(_reserved), ctypes.c_size_t(_LOWER_GAP))
        _libc.munmap(ctypes.c_void_p(_reserved + _LOWER_GAP + _WALL), ctypes.c_size_t(_UPPER_GAP))
        _reserved = None
