"""`install("tvm")`."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...request.arch import number, suffix
from ...request.compile import CompileRequest
from ..patches import Patches, import_framework
from .compiles import cuda_modules, hook_both_compilers, request_of

patches = Patches("tvm")


def install() -> bool:
    return hook_both_compilers(patches, import_framework("tvm.support.nvcc"))


def requests_of(module: Any, archs: list[str]) -> list[CompileRequest]:
    if not archs:
        raise ValueError("a TVM module does not say which GPU it will run on; pass arch=")
    import tvm
    from tvm.support.nvcc import tvm_callback_cuda_compile

    # When it loads a module on sm_90 or newer, TVM compiles for the `a` target.
    at_load = [f"{arch}a" for arch in archs if number(arch) >= 90 and not suffix(arch)]

    requests = []
    for arch in dict.fromkeys(archs + at_load):
        with tvm.target.Target({"kind": "cuda", "arch": arch}):
            for inner in cuda_modules(module):
                requests.append(request_of(partial(tvm_callback_cuda_compile, inner.inspect_source("cuda"))))
    return requests
