"""`install("tirx")`."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

from ...request.compile import CompileRequest
from ..patches import Patches, import_framework
from .compiles import cuda_modules, hook_both_compilers, request_of

patches = Patches("tirx")


def install() -> bool:
    return hook_both_compilers(patches, import_framework("tvm_tirx.support.nvcc"))


def requests_of(module: Any, archs: list[str]) -> list[CompileRequest]:
    from tvm_tirx.backend.cuda.compiler import compile_source

    requests = []
    for inner in cuda_modules(module):
        config = json.loads(inner.inspect_source("backend_config") or "{}").get("cuda", {})
        for arch in archs or [config.get("arch")]:
            target = {"kind": "cuda", "arch": arch} if arch else None
            chosen = {"cuda": config | ({"arch": arch} if arch else {})}
            requests.append(request_of(partial(compile_source, inner.inspect_source("cuda"), chosen, target=target)))
    return requests
