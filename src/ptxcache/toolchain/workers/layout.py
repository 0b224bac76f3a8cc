"""Gives every worker the same address layout.

NVRTC's precompiled header is an image of its heap, including pointers. Another process can use it only if the library
and the heap are at the same addresses there. So a worker starts with address randomisation off, loads the library
first, and reserves an address range for the heap until NVRTC needs it.

Many containers do not let a process turn randomisation off. There a worker reserves all free address space above
`_CEILING`, so that the library and the heap land just below that address.
"""

import ctypes
import sys

from ...base.threads import has_address_limit

_NO_RANDOMISATION = 0x0040000  # ADDR_NO_RANDOMIZE in <sys/personality.h>
_ASK = 0xFFFFFFFF
_PRIVATE_ANONYMOUS_NORESERVE = 0x4022
# The reservation is later released as two gaps, with a separator between them. Linux maps memory into the highest gap
# that fits, so small allocations take the upper gap, and only the heap takes the lower one.
_LOWER_GAP = 4 << 30
_SEPARATOR = 2 << 20
_UPPER_GAP = 448 << 20

# This address is below where Linux starts to place libraries, and above where it places the program.
_CEILING = 0x6800_0000_0000
_PAGE = 4096
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_reserved: int | None = None
# The addresses of the compiler and of the heap's reservation. None if they could differ in another worker.
addresses: tuple[int, int] | None = None


def set_randomisation(on: bool) -> bool:
    """Turn address randomisation on or off for the programs that this thread starts from now on.

    Returns whether it was on before. Some containers refuse the change.
    """
    before: int = _libc.personality(ctypes.c_ulong(_ASK)) if _libc else -1
    if _libc is None or before < 0:
        return True
    _libc.personality(ctypes.c_ulong(before & ~_NO_RANDOMISATION if on else before | _NO_RANDOMISATION))
    return not before & _NO_RANDOMISATION


def _reserve(size: int) -> int:
    """Reserve address space, which takes no memory. Returns the address, or -1."""
    assert _libc is not None
    _libc.mmap.restype = ctypes.c_ssize_t
    return int(_libc.mmap(None, ctypes.c_size_t(size), 0, _PRIVATE_ANONYMOUS_NORESERVE, -1, ctypes.c_long(0)))


def _reserve_all_above_ceiling() -> bool:
    if _libc is None or _reserve(_PAGE) < _CEILING:
        return False
    size = 1 << 44
    while size >= _PAGE:
        start = _reserve(size)
        if start < _CEILING:  # no gap above the ceiling is that large any more
            if start != -1:
                _libc.munmap(ctypes.c_void_p(start), ctypes.c_size_t(size))
            size //= 2
    return True


def load_at_fixed_addresses(libraries: list[str]) -> None:
    """Load `libraries`, of which the last is the compiler, and reserve the heap.

    A worker calls this before all else.
    """
    global _reserved, addresses
    was_randomised = set_randomisation(True)  # for nvcc and whatever else this worker starts
    may_reserve = bool(_libc and libraries) and not has_address_limit()
    is_fixed = may_reserve and (not was_randomised or _reserve_all_above_ceiling())
    try:
        # NVRTC finds a renamed library of built-ins only by its symbols.
        modes = {True: ctypes.RTLD_GLOBAL, False: ctypes.RTLD_LOCAL}
        loaded = [ctypes.CDLL(path, modes["-builtins-" in path]) for path in libraries]
    except OSError:  # the job that needs the library will report the error
        return
    start = _reserve(_LOWER_GAP + _SEPARATOR + _UPPER_GAP) if is_fixed else -1
    if start != -1:
        _reserved = start
        addresses = ctypes.cast(loaded[-1].nvrtcVersion, ctypes.c_void_p).value or 0, start


def release_heap_reservation() -> None:
    """Call this just before NVRTC first works with a precompiled header."""
    global _reserved
    if _libc is not None and _reserved is not None:
        _libc.munmap(ctypes.c_void_p(_reserved), ctypes.c_size_t(_LOWER_GAP))
        _libc.munmap(ctypes.c_void_p(_reserved + _LOWER_GAP + _SEPARATOR), ctypes.c_size_t(_UPPER_GAP))
        _reserved = None
