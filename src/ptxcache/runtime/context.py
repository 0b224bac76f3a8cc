"""PyCUDA, and a context on the calling thread."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from functools import cache
from typing import Any

from ..errors import DeviceError
from .device import current_device, loaded_driver

_thread = threading.local()
_primaries: dict[int, Any] = {}
_held: dict[int, list[Any]] = {}
_lock = threading.Lock()


def pycuda_driver() -> Any:
    driver = sys.modules.get("pycuda.driver")
    if driver is not None and hasattr(driver, "Context"):
        return driver
    try:
        import pycuda.driver
    except ImportError as error:
        if "libcuda" in str(error) or "nvcuda" in str(error):
            raise DeviceError(
                f"no GPU driver is installed ({error}); compiling and linking work without one, running does not"
            ) from None
        raise DeviceError(
            f"running a kernel needs PyCUDA ({error}): pip install pycuda numpy. It builds against a CUDA toolkit."
        ) from None
    return pycuda.driver


class _Pushed:
    """Pops our context when its thread ends. PyCUDA aborts the process if one is left on a thread's stack."""

    # Kept here because a module's globals may be gone when the last thread ends.
    _getpid = staticmethod(os.getpid)
    _get_ident = staticmethod(threading.get_ident)

    def __init__(self, driver: Any, context: Any) -> None:
        self._driver = driver
        self._context = context
        self._owner = self._getpid(), self._get_ident()
        context.push()

    def pop(self) -> None:
        context, self._context = self._context, None
        if context is not None and self._owner == (self._getpid(), self._get_ident()):
            current = self._driver.Context.get_current()
            if current is not None and current == context:
                self._driver.Context.pop()

    __del__ = pop


def _push_primary(driver: Any) -> Any:
    """Make the device's primary context current. PyTorch and CuPy use that context, so their memory is valid in it."""
    try:
        driver.init()
        ordinal = current_device() or 0
        with _lock:
            if ordinal not in _primaries:
                _primaries[ordinal] = driver.Device(ordinal).retain_primary_context()
                _held[id(_primaries[ordinal])] = []
        _thread.pushed = None
        _thread.pushed = _Pushed(driver, _primaries[ordinal])
    except driver.Error as error:
        raise DeviceError(f"no usable GPU ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES") from None
    if threading.current_thread() is threading.main_thread():
        atexit.register(_thread.pushed.pop)
    return _primaries[ordinal]


def keep_until_safe(context: Any, module: Any) -> None:
    """Keep a module of our primary context alive until it can be unloaded without a warning.

    PyCUDA warns when a module is freed on a thread that neither made its context nor has that context current. So
    unused modules are freed here, where the context is current, and the rest stay until the process exits.
    """
    held = _held.get(id(context))
    if held is not None:
        with _lock:
            held[:] = [other for other in held if sys.getrefcount(other) > 3]  # the list, `other` and the argument
            held.append(module)


@atexit.register
def _leave_modules_to_the_driver() -> None:
    if _held:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_held))


@cache
def _id_call() -> tuple[Any, Any]:
    import ctypes

    return getattr(loaded_driver(), "cuCtxGetId", None), ctypes.c_ulonglong * 1


def current_context(driver: Any) -> tuple[Any, int]:
    """This thread's PyCUDA context, and a number that no other context has had or will have.

    Handles are reused after a detach, so `==` can confuse two contexts. `hash` differs for two wrappers of the same
    primary context. The driver's context id has neither problem.
    """
    context = driver.Context.get_current()
    if context is None:
        context = _push_primary(driver)
    get_id, answer = _id_call()
    identity = answer()
    if get_id is None or get_id(None, identity):
        return context, hash(context)  # unique for as long as the caller holds the context
    return context, identity[0]
