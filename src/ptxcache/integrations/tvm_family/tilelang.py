"""`install("tilelang")`."""

from __future__ import annotations

from typing import Any

from ..patches import Patches, is_supported
from .intercept import through_cache

_patches = Patches()


def _route(module: Any, **replaced: Any) -> None:
    _patches.set(module, "compile_cuda", through_cache(module.compile_cuda, **replaced))
    # Only TileLang's own caches use the stamp, and asking for it would start the compiler.
    _patches.set(module, "toolchain_stamp", dict)


def install() -> bool:
    if not is_supported("tilelang", "0.1.16"):
        return False
    from tilelang import env
    from tilelang.contrib import nvcc

    # Its caches sit in front of the compiler and miss header edits.
    _patches.set(env, "is_cache_globally_disabled", lambda: True)
    # It adds -I$CUDA_HOME/include, which is not the toolkit's where nvcc is a wrapper script.
    toolkit = f"-I{nvcc.CUDA_HOME}/include"
    options = nvcc.default_compile_options
    _patches.set(nvcc, "default_compile_options", lambda *a, **k: [o for o in options(*a, **k) if o != toolkit])
    _route(nvcc, get_nvcc_compiler=lambda: "nvcc")
    try:
        from tilelang.contrib import nvrtc
    except ImportError:  # it needs cuda-bindings
        return True
    _route(nvrtc)
    return True


def uninstall() -> None:
    _patches.undo()
