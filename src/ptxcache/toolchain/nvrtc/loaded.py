"""Which file a framework in this process has loaded its NVRTC from."""

from __future__ import annotations

import ctypes
import os
from functools import cache


class _AddressInfo(ctypes.Structure):
    """`Dl_info` of <dlfcn.h>."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


@cache
def loaded_nvrtc(release: str) -> str | None:
    """The path of the NVRTC of a release like "13.0", if this process has loaded one. This loads nothing."""
    info = _AddressInfo()
    try:
        library = ctypes.CDLL(f"libnvrtc.so.{release.partition('.')[0]}", os.RTLD_NOLOAD)
        found = ctypes.CDLL(None).dladdr(library.nvrtcVersion, ctypes.byref(info))
    except (OSError, AttributeError):
        return None
    return os.path.realpath(os.fsdecode(info.file)) if found else None
