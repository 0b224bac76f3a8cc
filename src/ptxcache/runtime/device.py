"""Which GPU this process would use, found without starting CUDA in it."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from typing import Any

from ..toolchain.driver import has_gpu_device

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


@lru_cache(maxsize=1)
def _first_visible(visible_devices: str) -> str | None:
    if visible_devices.strip()[:1] in ("", "-"):
        return None
    archs = _archs_by_nvml()
    if archs is not None and len(archs) == 1:
        return archs.pop()
    if archs is None and not has_gpu_device():
        return None
    # If the machine has different kinds of GPU, only the driver knows which one comes first.
    from ..toolchain.workers import pool
    from ..toolchain.workers.messages import DeviceReply, Failure

    reply: DeviceReply | Failure = pool.call({"op": "device"})[0]
    return reply["arch"] if reply["outcome"] == "device" else None


def detect_arch() -> str | None:
    return _arch_of_context() or _first_visible(os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
