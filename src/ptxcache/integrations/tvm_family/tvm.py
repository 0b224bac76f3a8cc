"""`install("tvm")`."""

from __future__ import annotations

from typing import Any

from ...request.arch import number, suffix
from ...request.compile import CompileRequest
from ..patches import Patches, is_supported
from .intercept import collect, cuda_modules, through_cache

_patches = Patches()


def install() -> bool:
    if not is_supported("apache-tvm", "0.27"):
        return False
    from tvm.support import nvcc

    # tvm_callback_cuda_compile ends in one of these, and so does a user's own callback.
    for name in ("_compile_cuda_nvcc", "_compile_cuda_nvrtc"):
        _patches.set(nvcc, name, through_cache(getattr(nvcc, name)))
    return True


def uninstall() -> None:
    _patches.undo()


def requests_of(module: Any, archs: list[str]) -> list[CompileRequest]:
    if not archs:
        raise ValueError("a TVM module does not say which GPU it will run on; pass arch=")
    import tvm
    import tvm_ffi

    # When it loads a module on sm_90 or newer, TVM compiles for the `a` target.
    at_load = [f"{arch}a" for arch in archs if number(arch) >= 90 and not suffix(arch)]

    def compile_all() -> None:
        for arch in dict.fromkeys(archs + at_load):
            with tvm.target.Target({"kind": "cuda", "arch": arch}):
                for inner in cuda_modules(module):
                    tvm_ffi.get_global_func("tvm_callback_cuda_compile")(inner.inspect_source("cuda"))

    return collect(compile_all)
