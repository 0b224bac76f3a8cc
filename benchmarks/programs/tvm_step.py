"""The compile step alone, for the CUDA source of an example: `tvm_step.py tvm|tirx`. Needs no GPU."""

import json
import os
import sys
import time

from common import HERE

import ptxcache

sys.path.append(str(HERE.parent / "examples/frameworks"))
is_wanted = "PTXCACHE_RUN_ON" in os.environ


def source_of(module):
    if module.kind == "cuda":
        return module.inspect_source("cuda")
    return next(filter(None, map(source_of, module.imports)), None)


if sys.argv[1] == "tvm":
    from tvm.support import nvcc
    from tvm_relax import build, tvm

    def step(source):
        with tvm.target.Target({"kind": "cuda", "arch": "sm_90a"}):
            nvcc.tvm_callback_cuda_compile(source)
else:
    from tirx_complex import build
    from tvm_tirx.backend.cuda.compiler import compile_source

    def step(source):
        compile_source(source, {"cuda": {"arch": "sm_90"}}, target={"kind": "cuda", "arch": "sm_90"})


if not is_wanted:  # the example has turned it on
    ptxcache.uninstall()
built = build()
source = source_of(getattr(built, "mod", built))
started = time.perf_counter()
step(source)
print(json.dumps({"seconds": time.perf_counter() - started}))
