"""Which CUDA the installed GPU driver can load code from."""

from __future__ import annotations

import os
import re
from functools import cache

LIBRARY = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"


def has_gpu_device() -> bool:
    """Whether this machine may have a GPU. False only if it certainly has none."""
    return os.name == "nt" or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg", "/dev/nvmap")))


@cache
def driver_release() -> tuple[int, int] | None:
    """The newest CUDA that the driver knows, like (13, 0); None with no driver. This does not start CUDA."""
    if not has_gpu_device():
        return None
    import ctypes

    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL(LIBRARY).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    major, rest = divmod(version.value, 1000)
    return None if failed or not major else (major, rest // 10)


def is_newer_than_driver(code: bytes) -> bool:
    """Whether this is PTX from a later CUDA than the driver's, which the driver cannot compile."""
    made_by = re.search(rb"^// Cuda compilation tools, release (\d+)\.(\d+)", code[:1000], re.MULTILINE)
    driver = driver_release()
    return made_by is not None and driver is not None and (int(made_by[1]), int(made_by[2])) > driver


def first_device_arch() -> str | None:
    """Ask the driver for the first visible GPU's target. This initialises CUDA, so only a worker may call it."""
    import ctypes

    try:
        driver = ctypes.CDLL(LIBRARY)
    except OSError:
        return None
    major, minor = ctypes.c_int(), ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
    return None if failed else f"sm_{major.value}{minor.value}"
