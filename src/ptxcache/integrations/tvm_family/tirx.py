"""`install("tirx")`."""

from __future__ import annotations

import json
from typing import Any

from ...request.compile import CompileRequest
from ..patches import Patches, is_supported
from .intercept import collect, cuda_modules, through_cache

_patches = Patches()


def install() -> bool:
    if not is_supported("apache-tvm-tirx", "0.1.0a4"):
        return False
    from tvm_tirx.support import nvcc

    # compile_source ends in one of these, whoever imported it and when.
    for name in ("_compile_cuda_nvcc", "_compile_cuda_nvrtc"):
        _patches.set(nvcc, name, through_cache(getattr(nvcc, name), lambda data, log: (data, log)))
    return True


def uninstall() -> None:
    _patches.undo()


def requests_of(module: Any, archs: list[str]) -> list[CompileRequest]:
    from tvm_tirx.backend.cuda.compiler import compile_source

    def compile_all() -> None:
        for inner in cuda_modules(module):
            config = json.loads(inner.inspect_source("backend_config") or "{}").get("cuda", {})
            for arch in archs or [config.get("arch")]:
                target = {"kind": "cuda", "arch": arch} if arch else None
                compile_source(
                    inner.inspect_source("cuda"),
                    {"cuda": config | ({"arch": arch} if arch else {})},
                    target=target,
                )

    return collect(compile_all)
