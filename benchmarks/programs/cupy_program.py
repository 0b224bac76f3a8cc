"""An ordinary CuPy script. Prints its seconds after the imports and the context, and a digest of its results."""

import hashlib
import json
import time

import cupy
import numpy as np
from cupyx import jit
from cupyx.scipy import ndimage, special

TEMPLATE = "template <class T> __global__ void scale(T* x) { x[threadIdx.x] *= 3; }"


@jit.rawkernel()
def shift(x):
    x[jit.threadIdx.x] += 1


def results_for(dtype):
    x = cupy.asarray(np.random.default_rng(0).random((32, 32)).astype(dtype))
    for ufunc in (cupy.sin, cupy.exp, cupy.sqrt, cupy.tanh, cupy.log1p, cupy.floor, cupy.square, special.erf):
        yield ufunc(x)
    yield from (x + x, x * x, x / (x + 1), x**1.5, x > 0.5, cupy.where(x > 0.5, x, 0), x.T.copy())
    yield from (x.sum(axis=0), x.max(axis=0), x.argmin(axis=0), x.prod(axis=0))
    yield from (ndimage.median_filter(x, 3), ndimage.maximum_filter(x, 3), ndimage.sobel(x))
    yield cupy.ElementwiseKernel("T a, T b", "T c", "c = a * b + 1", "fused")(x, x)
    yield cupy.ReductionKernel("T a", "T b", "a * a", "a + b", "b = sqrt(a)", "0", "length")(x, axis=1)
    name = f"scale<{'float' if dtype == 'float32' else 'double'}>"
    cupy.RawModule(code=TEMPLATE, name_expressions=[name]).get_function(name)((1,), (32,), (x,))
    shift((1,), (32,), (x.reshape(-1),))
    yield x


cupy.empty(1)
started = time.perf_counter()
data = b"".join(result.get().tobytes() for dtype in ("float32", "float64") for result in results_for(dtype))
print(json.dumps({"seconds": time.perf_counter() - started, "results": hashlib.sha256(data).hexdigest()}))
