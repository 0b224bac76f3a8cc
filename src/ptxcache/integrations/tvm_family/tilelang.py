"""`install("tilelang")`. Its compiles go through our cache, and its own caches stay on."""

from __future__ import annotations

import sys
from typing import Any

from .. import install as install_adapter
from ..nvrtc_bindings import serving
from ..patches import Patches, has_hooks, import_framework
from . import tilelang_caches
from .compiles import compile_cached, hook_nvcc

_HOOKS = {
    "contrib.nvcc.subprocess.Popen": (),
    "contrib.nvcc.find_cuda_path": (),
    "contrib.nvcc.get_nvcc_compiler": (),
    "contrib.nvcc.default_compile_options": (),
    **tilelang_caches.HOOKS,
}
_patches = Patches()


def _compile_in_process(*arguments: Any) -> Any:
    """What a worker of `par_compile(executor="process")` runs. It is a new Python, with no adapter yet."""
    install_adapter("tilelang")
    return sys.modules["tilelang.jit"].ptxcache_compile_in_process(*arguments)


def _hook_process_executor() -> None:
    jit = sys.modules["tilelang.jit"]
    if theirs := getattr(jit, "_compile_in_process", None):
        _patches.set(jit, "ptxcache_compile_in_process", theirs)
        _patches.set(jit, "_compile_in_process", _compile_in_process)


def _hook_compilers() -> None:
    from tilelang.contrib import nvcc

    hook_nvcc(_patches, nvcc)
    # It adds -I$CUDA_HOME/include, which is not the toolkit's where nvcc is a wrapper script.
    toolkit = f"-I{nvcc.CUDA_HOME}/include"
    options = nvcc.default_compile_options
    _patches.set(nvcc, "default_compile_options", lambda *a, **k: [o for o in options(*a, **k) if o != toolkit])
    # Asking for the stamp would start the compiler. A receipt notices a new one.
    _patches.set(nvcc, "toolchain_stamp", dict)
    try:
        from tilelang.contrib import nvrtc
    except ImportError:  # it needs cuda-bindings
        return
    _patches.set(nvrtc, "toolchain_stamp", dict)
    theirs = nvrtc.compile_cuda
    served = serving(_patches, theirs, compile_cached)
    for name in ("tilelang.contrib.nvrtc", "tilelang.jit.adapter.nvrtc.libgen"):
        module = import_framework(name)
        if getattr(module, "compile_cuda", None) is theirs:
            _patches.set(module, "compile_cuda", served)


def install() -> bool:
    tilelang = import_framework("tilelang")
    binaries = import_framework("tilelang.cache.cuda_binary_cache")
    if not (has_hooks(tilelang, _HOOKS) and has_hooks(binaries, {"CUDABinaryCache.load": ()})):
        return False
    _hook_compilers()
    # This cache holds just what ours does, but misses header edits.
    for method in ("load", "save"):
        _patches.set(binaries.CUDABinaryCache, method, staticmethod(lambda *arguments: None))
    tilelang_caches.hook_caches(_patches)
    _hook_process_executor()
    return True


def uninstall() -> None:
    _patches.undo()
