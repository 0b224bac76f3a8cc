"""`install("kernel_tuner")`. Each of its backends is hooked when Kernel Tuner imports it."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..binary.kinds import Kind
from ..runtime.artifact import Artifact
from . import install_for
from .host_compile import HostCompile, Release, cached
from .nvrtc_bindings import serving
from .patches import Patches, has_hooks, import_framework

_BACKENDS = "kernel_tuner.backends"
_patches = Patches()


def _cached_ptx(call: HostCompile, release: Release) -> Artifact | None:
    """Its default backend takes the PTX, even if the user's options name a real GPU."""
    return cached(call._replace(output=Kind.PTX) if call.output == Kind.CUBIN else call, release)


def _hook_nvcuda(backend: Any) -> None:
    if has_hooks(backend, {"CudaFunctions.compile": ("kernel_instance",)}):
        _patches.set(backend.CudaFunctions, "compile", serving(_patches, backend.CudaFunctions.compile, _cached_ptx))


def _hook_cupy(backend: Any) -> None:
    if "cupy" in sys.modules:
        install_for(_patches, "cupy")


def _hook_pycuda(backend: Any) -> None:
    if "pycuda.compiler" not in sys.modules or not has_hooks(backend, {"PyCudaFunctions.compile": ()}):
        return
    install_for(_patches, "pycuda")
    their_compile = backend.PyCudaFunctions.compile

    @functools.wraps(their_compile)
    def compile_cached(self: Any, *arguments: Any, **keywords: Any) -> Any:
        """Kernel Tuner passes `cache_dir=False`, since PyCUDA's cache would grow without limit. Ours does not."""
        source_module = self.source_mod
        self.source_mod = lambda *given, **named: source_module(*given, **named | {"cache_dir": None})
        try:
            return their_compile(self, *arguments, **keywords)
        finally:
            self.source_mod = source_module

    _patches.set(backend.PyCudaFunctions, "compile", compile_cached)


_HOOKS = {"nvcuda": _hook_nvcuda, "cupy": _hook_cupy, "pycuda": _hook_pycuda}


def _imported(name: str) -> None:
    _HOOKS[name](sys.modules[f"{_BACKENDS}.{name}"])


def install() -> bool:
    import_framework(_BACKENDS)
    for name in _HOOKS:
        _patches.after_import(f"{_BACKENDS}.{name}", functools.partial(_imported, name))
    return True


def uninstall() -> None:
    _patches.undo()
