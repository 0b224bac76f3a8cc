"""Which GPU this process would use, found without starting CUDA in it."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..base.config import Settings

_driver: Any = None


def loaded_driver() -> Any:
    """The driver library if something in this process has loaded it already, else None."""
    global _driver
    if _driver is None:
        import ctypes

        try:
            _driver = ctypes.CDLL("nvcuda.dll") if os.name == "nt" else ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        except OSError:
            return None
    return _driver


def current_device() -> int | None:
    """The device of this thread's context, whoever made it."""
    import ctypes

    driver, device = loaded_driver(), ctypes.c_int()
    return device.value if driver is not None and driver.cuCtxGetDevice(ctypes.byref(device)) == 0 else None


def _arch_of_context() -> str | None:
    context = getattr(sys.modules.get("pycuda.driver"), "Context", None)
    if context is not None and context.get_current() is not None:
        major, minor = context.get_device().compute_capability()
        return f"sm_{major}{minor}"
    device = current_device()
    if device is None:
        return None
    import ctypes

    major, minor = ctypes.c_int(), ctypes.c_int()
    _driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
    return f"sm_{major.value}{minor.value}"


def _archs_by_nvml() -> set[str] | None:
    """The targets of all the machine's GPUs; None if NVML cannot say."""
    import ctypes

    try:
        nvml = ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1")
    except OSError:
        return None
    if nvml.nvmlInit_v2():
        return None
    try:
        count, handle, major, minor = ctypes.c_uint(), ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
        archs = set()
        for index in range(0 if nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) else count.value):
            if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
                return None
            if nvml.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor)):
                return None
            archs.add(f"sm_{major.value}{minor.value}")
        return archs or None
    finally:
        nvml.nvmlShutdown()


def _first_visible() -> str | None:
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()[:1] in ("", "-"):
        return None
    archs = _archs_by_nvml()
    if archs is not None and len(archs) == 1:
        return archs.pop()
    if archs is None and os.name != "nt" and not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg", "/dev/nvmap"))):
        return None
    # Among unlike GPUs, only the driver knows which comes first.
    from ..toolchain.workers import pool

    try:
        arch: str | None = pool.call({"op": "probe_device"})[0].get("arch")
    except pool.Crashed:
        return None
    return arch


def detect_arch(now: Settings) -> str | None:
    if arch := _arch_of_context():
        return arch
    if "first device" not in now.derived:
        now.derived["first device"] = _first_visible()
    first: str | None = now.derived["first device"]
    return first
