"""Asks for kernels that share one header, one at a time: `in_order.py FRAMEWORK COUNT`.

Prints the seconds from the first request to the last loaded kernel, and what the kernels compute.
"""

import hashlib
import json
import os
import sys
import time

import numpy as np

import ptxcache

INCLUDE = os.path.abspath("include")


def source(n):
    return (
        f'#include <shared.h>\nextern "C" __global__ void k(float* x) {{ x[threadIdx.x] = f(x[threadIdx.x] + {n}); }}'
    )


def cupy(count):
    import cupy

    ptxcache.install("cupy")
    cupy.empty(1)
    yield
    kernels = [cupy.RawModule(code=source(n), options=(f"-I{INCLUDE}",)).get_function("k") for n in range(count)]
    yield
    x = cupy.asarray(np.ones(1, np.float32))
    for kernel in kernels:
        kernel((1,), (1,), (x,))
    yield float(x.get()[0])


def _launched(kernels):
    from pycuda.driver import InOut

    x = np.ones(1, np.float32)
    for kernel in kernels:
        kernel(InOut(x), block=(1, 1, 1))
    return float(x[0])


def pycuda(count):
    import pycuda.autoinit  # noqa: F401
    from pycuda.compiler import SourceModule

    ptxcache.install()
    yield
    modules = [SourceModule(source(n), include_dirs=[INCLUDE], no_extern_c=True) for n in range(count)]
    kernels = [module.get_function("k") for module in modules]
    yield
    yield _launched(kernels)


def link(count):
    import pycuda.autoinit  # noqa: F401
    import workloads

    yield
    sources = ["#include <scale.h>\n" + text.replace("erf(x)", "SCALE * erf(x)") for text in workloads.link(1)]
    module = ptxcache.link_modules([ptxcache.compile_to_ptx(text, include_dirs=[INCLUDE]) for text in sources])
    kernel = ptxcache.get_function_from_module(module, "k")
    yield
    yield _launched([kernel])


def no_gpu(count):
    yield
    cubins = [ptxcache.compile_source(source(n), include_dirs=[INCLUDE], arch="sm_90") for n in range(count)]
    yield
    yield hashlib.sha256(b"".join(cubin.data for cubin in cubins)).hexdigest()


steps = globals()[sys.argv[1]](int(sys.argv[2]))
next(steps)
started = time.perf_counter()
next(steps)
print(json.dumps({"seconds": time.perf_counter() - started, "results": next(steps)}))
