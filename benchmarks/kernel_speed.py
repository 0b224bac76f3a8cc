"""Prints the run time, in ms, of the same kernels built in different ways."""

import json
import re
from statistics import median

import numpy as np
import pycuda.autoinit  # noqa: F401
import workloads
from pycuda import compiler, driver

import ptxcache

BLOCKS = 1 << 16
CALLEE = "__device__ float step(float v, float a) { return v * a + 0.5f; }"
CALLER = """extern __device__ float step(float, float);
extern "C" __global__ void k(float* x) {
    float v = x[threadIdx.x];
    for (int i = 0; i < 1000; ++i) v = step(v, 0.5f);
    x[threadIdx.x] = v;
}"""


def race(sources):
    builds = {
        "nvcc, one file": compiler.SourceModule("\n".join(sources), no_extern_c=True, cache_dir=False),
        "build, one file": ptxcache.build("\n".join(sources)),
        "build": ptxcache.build(sources),
        "build, NVRTC": ptxcache.build(sources, backend="nvrtc"),
        "three calls": ptxcache.link_modules([ptxcache.compile_to_ptx(source) for source in sources]),
    }
    x, times = driver.mem_alloc(4 * workloads.THREADS), {name: [] for name in builds}
    for _ in range(21):
        for name, module in builds.items():
            function, start, end = module.get_function("k"), driver.Event(), driver.Event()
            driver.memcpy_htod(x, np.ones(workloads.THREADS, np.float32))
            start.record()
            for _ in range(5):
                function(x, block=(workloads.THREADS, 1, 1), grid=(BLOCKS, 1))
            end.record().synchronize()
            times[name].append(end.time_since(start) / 5)
    return {name: median(runs[1:]) for name, runs in times.items()}


def stable(sources):
    """Every block works on the same numbers, so a result must not change what the next block reads."""
    return [*sources[:-1], sources[-1].replace("] = ", "] = 1 + 1e-30 * (").replace("+ 1; }", "+ 1); }")]


alike = stable(workloads.link(1))
unlike = [*alike[:-1], re.sub(r"f(\d)\(v\)", r"f\1(v + \1)", alike[-1])]
programs = {"call": [CALLEE, CALLER], "cub": workloads.cub(1), "link": alike, "link, unlike arguments": unlike}
print(json.dumps({name: race(sources) for name, sources in programs.items()}))
