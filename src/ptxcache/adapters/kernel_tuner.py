"""`install("kernel_tuner")`. Each of its backends is hooked when Kernel Tuner imports it."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..binary.kinds import Kind
from . import install_for
from .host_compile import cached
from .nvrtc_calls import serving
from .patches import Original, Patches, import_framework

_BACKENDS = "kernel_tuner.backends"
patches = Patches("kernel_tuner")


def _hook_nvcuda(backend: Any) -> None:
    # Kernel Tuner always fetches the PTX, even if the user's options name a real GPU.
    patches.wrap(backend.CudaFunctions, "compile", serving(patches, cached, Kind.PTX))


def _hook_cupy(backend: Any) -> None:
    if "cupy" in sys.modules:
        install_for(patches, "cupy")


def _compile_with_pycuda(original: Original, backend: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Override Kernel Tuner's `cache_dir=False`.

    It passes that because PyCUDA's cache grows without limit; ours does not.
    """
    source_module = backend.source_mod
    backend.source_mod = lambda *given, **named: source_module(*given, **named | {"cache_dir": None})
    try:
        return original(backend, *arguments, **keywords)
    finally:
        backend.source_mod = source_module


def _hook_pycuda(backend: Any) -> None:
    if "pycuda.compiler" in sys.modules:
        install_for(patches, "pycuda")
        patches.wrap(backend.PyCudaFunctions, "compile", _compile_with_pycuda)


_HOOKS = {"nvcuda": _hook_nvcuda, "cupy": _hook_cupy, "pycuda": _hook_pycuda}


def _imported(name: str) -> None:
    _HOOKS[name](sys.modules[f"{_BACKENDS}.{name}"])


def install() -> None:
    import_framework(_BACKENDS)
    for name in _HOOKS:
        patches.after_import(f"{_BACKENDS}.{name}", functools.partial(_imported, name))
