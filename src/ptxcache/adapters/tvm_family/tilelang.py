"""`install("tilelang")`. Its compiles go through our cache, and its own caches stay on."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from .. import install as install_adapter
from ..nvrtc_calls import serving
from ..patches import Original, Patches, has_hooks, import_framework
from . import tilelang_caches
from .compiles import compile_cached, hook_nvcc

_HOOKS = {
    "contrib.nvcc.subprocess.Popen": (),
    "contrib.nvcc.find_cuda_path": (),
    "contrib.nvcc.get_nvcc_compiler": (),
    "contrib.nvcc.default_compile_options": (),
    **tilelang_caches.HOOKS,
}
patches = Patches("tilelang")


def _compile_in_process(*arguments: Any) -> Any:
    """Runs in a worker of `par_compile(executor="process")`, which is a new Python process with no adapter yet."""
    install_adapter("tilelang")
    return sys.modules["tilelang.jit"].ptxcache_compile_in_process(*arguments)


def _hook_process_executor() -> None:
    jit = sys.modules["tilelang.jit"]
    if original := getattr(jit, "_compile_in_process", None):
        patches.set(jit, "ptxcache_compile_in_process", original)
        patches.set(jit, "_compile_in_process", _compile_in_process)


def _no_stamp(original: Original, /, *arguments: Any, **keywords: Any) -> dict[str, str]:
    """Replaces `toolchain_stamp`, which would start the compiler. Receipts detect a changed compiler instead."""
    return {}


def _do_nothing(original: Original, /, *arguments: Any, **keywords: Any) -> None:
    pass


def _hook_compilers() -> None:
    from tilelang.contrib import nvcc

    def without_toolkit(original: Original, /, *arguments: Any, **keywords: Any) -> list[str]:
        """Drop TileLang's -I$CUDA_HOME/include, which is not the toolkit's directory if nvcc is a wrapper script."""
        return [option for option in original(*arguments, **keywords) if option != f"-I{nvcc.CUDA_HOME}/include"]

    hook_nvcc(patches, nvcc)
    patches.wrap(nvcc, "default_compile_options", without_toolkit)
    compilers = [nvcc]
    with contextlib.suppress(ImportError):  # TileLang's NVRTC support needs cuda-bindings
        from tilelang.contrib import nvrtc

        import_framework("tilelang.jit.adapter.nvrtc.libgen")  # this module imports `compile_cuda` by name
        patches.wrap_everywhere(nvrtc, "compile_cuda", serving(patches, compile_cached))
        compilers.append(nvrtc)
    for compiler in compilers:
        if hasattr(compiler, "toolchain_stamp"):
            patches.wrap(compiler, "toolchain_stamp", _no_stamp)


def install() -> bool:
    tilelang = import_framework("tilelang")
    binaries = import_framework("tilelang.cache.cuda_binary_cache")
    if not (has_hooks(tilelang, _HOOKS) and has_hooks(binaries, {"CUDABinaryCache.load": ()})):
        return False
    _hook_compilers()
    # Turn TileLang's binary cache off. It holds the same results as ours, but does not notice header edits.
    for method in ("load", "save"):
        patches.wrap(binaries.CUDABinaryCache, method, _do_nothing)
    tilelang_caches.hook_caches(patches)
    _hook_process_executor()
    return True
