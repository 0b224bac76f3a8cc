"""Compiles new sources, and prints the milliseconds for each: `misses.py ptxcache|nvrtc WORKLOAD FIRST COUNT`."""

import json
import os
import sys
import time
from importlib.util import find_spec

import workloads

who, workload, first, count = sys.argv[1:]
options, source_for = [], lambda n: workloads.cub(n)[0]
if workload == "cupy":
    include = os.path.join(os.path.dirname(find_spec("cupy").origin), "_core/include")
    options = [f"-I{include}/cupy/_cccl/{part}" for part in ("cub", "thrust", "libcudacxx")] + [f"-I{include}"]
    options += ["--std=c++17", "--device-as-default-execution-space"]

    def source_for(n):
        return "#include <cupy/carray.cuh>\n#include <cupy/complex.cuh>\n" + workloads.plain(n)[0]


if who == "ptxcache":
    import ptxcache

    def compile_one(source):
        ptxcache.compile_source(source, options=options, arch="sm_90", backend="nvrtc", verbatim=workload == "cupy")
else:
    from cuda.bindings import nvrtc

    from ptxcache.toolchain.discovery import find_tool

    toolkit = [f"-I{folder}" for folder in find_tool("nvrtc").include_roots[1:]]

    def compile_one(source):
        words = [word.encode() for word in ("-arch=sm_90", "--no-cache", *options, *toolkit)]
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
        assert nvrtc.nvrtcCompileProgram(program, len(words), words) == (0,)
        nvrtc.nvrtcGetCUBIN(program, bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))


times = []
for n in range(int(first), int(first) + int(count)):
    started = time.perf_counter()
    compile_one(source_for(n))
    times.append((time.perf_counter() - started) * 1000)
print(json.dumps(times))
