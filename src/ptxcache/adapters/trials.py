"""For `ptxcache doctor`: compile one kernel through a framework, as far as that goes with no GPU.

This module runs as a program, with an empty cache. The last line that it prints is `STATUS: DETAIL`.
"""

from __future__ import annotations

import inspect
import logging
import sys
import tempfile
from logging.handlers import BufferingHandler

from ..api.cache import Cache
from . import install
from .patches import import_framework
from .registry import ADAPTERS

_SOURCE = 'extern "C" __global__ void k(int* x) { *x = 1; }'


class _NothingToCompile(Exception):
    """Only the adapter's hooks can be tried. The argument says why."""


def _cupy() -> None:
    compiler = import_framework("cupy.cuda.compiler")
    # Avoid the GPU: replace the function that asks it for the target, and compile to LTO-IR, which is not loaded.
    compiler._get_arch_for_options_for_nvrtc = lambda arch=None: (f"-arch=sm_{arch}", "cubin")  # noqa: SLF001
    if "to_ltoir" in inspect.signature(compiler._compile_with_cache_cuda).parameters:  # noqa: SLF001
        compiler._compile_module_with_cache(_SOURCE, (), arch="80", to_ltoir=True)  # noqa: SLF001
    else:
        compiler.compile_using_nvrtc(_SOURCE, (), "80")


def _pycuda() -> None:
    import_framework("pycuda.compiler").compile(_SOURCE, arch="sm_80")


def _torch() -> None:
    import_framework("torch.utils.cpp_extension")
    utils = import_framework("torch.cuda._utils")
    if not (hasattr(utils, "_nvrtc_compile") and import_framework("torch").version.cuda):
        raise _NothingToCompile("this build has no NVRTC call")
    utils._nvrtc_compile(_SOURCE, "k", "80")  # noqa: SLF001


def _kernel_tuner() -> None:
    import_framework("kernel_tuner.backends.nvcuda")
    raise _NothingToCompile("it compiles only with a GPU")


def _tilelang() -> None:
    arch = ["-gencode", "arch=compute_80,code=sm_80"]
    import_framework("tilelang.contrib.nvcc").compile_cuda(_SOURCE, "cubin", arch=arch)


def _tvm() -> None:
    import_framework("tvm.support.nvcc").compile_cuda(_SOURCE, "cubin", "sm_80", compiler="nvrtc")


def _tirx() -> None:
    import_framework("tvm_tirx.support.nvcc").compile_cuda(_SOURCE, backend_config={"cuda": {"arch": "sm_80"}})


def _empty_kernel():  # type: ignore[no-untyped-def]
    pass


def _triton() -> None:
    triton = import_framework("triton")
    target = import_framework("triton.backends.compiler").GPUTarget("cuda", 80, 32)
    with tempfile.TemporaryDirectory() as folder:
        triton.knobs.cache.dir = folder
        triton.compile(triton.compiler.ASTSource(triton.jit(_empty_kernel), {}), target)


_TRIALS = {
    "pycuda": _pycuda,
    "cupy": _cupy,
    "kernel_tuner": _kernel_tuner,
    "torch": _torch,
    "tilelang": _tilelang,
    "tvm": _tvm,
    "tirx": _tirx,
    "triton": _triton,
}


def _in_one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def try_adapter(name: str) -> str:
    try:
        import_framework(ADAPTERS[name].framework)
    except Exception as error:
        return f"absent: the framework cannot be imported here ({_in_one_line(error)})"
    warnings = BufferingHandler(capacity=1000)
    logging.getLogger("ptxcache").addHandler(warnings)
    outcome = "problem: its compile was not cached"
    try:
        if install(name):
            _TRIALS[name]()
        if Cache().entries():
            outcome = "ok: a trial kernel was cached"
    except _NothingToCompile as why:
        outcome = f"ok: its hooks are there; {why}"
    except Exception as error:  # the compile failed without the adapter too
        outcome = f"absent: the framework cannot compile here ({_in_one_line(error)})"
    if warnings.buffer:
        return f"problem: {warnings.buffer[0].getMessage().removeprefix('ptxcache: ')}"
    return outcome


if __name__ == "__main__":
    print(try_adapter(sys.argv[1]))
