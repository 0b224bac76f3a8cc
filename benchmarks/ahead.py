"""A start after a change, with and without looking ahead. These need every core to themselves."""

import itertools
import os
import re
import shutil
from pathlib import Path
from statistics import median

from common import HERE, last_line, run_python, seconds
from frameworks import machine_code, stored_images

PROGRAM = HERE / "programs/in_order.py"
HEADER = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <scale.h>
__device__ inline float f(double x) {
    return __half2float(__float2half(SCALE * sin(x) * cos(x) + pow(fabs(x), 0.5) + erf(x)));
}
"""
_scales = itertools.count(1)


def _edit(scratch):
    (scratch / "include").mkdir(exist_ok=True)
    (scratch / "include/shared.h").write_text(HEADER)
    (scratch / "include/scale.h").write_text(f"#define SCALE {next(_scales)}\n")


def _run(scratch, framework, count, cache="on", **variables):
    return last_line(PROGRAM, framework, count, cwd=scratch, PTXCACHE_DIR=scratch / cache, **variables)


def _after_an_edit(scratch, framework):
    """The two caches start alike. The results with and without must be equal."""
    scratch.mkdir()
    _edit(scratch)
    _run(scratch, framework, 32)
    shutil.copytree(scratch / "on", scratch / "off")
    times = []
    for _ in range(3):
        _edit(scratch)
        times.append(_run(scratch, framework, 32))
    off = _run(scratch, framework, 32, "off", PTXCACHE_AHEAD=0)
    assert off["results"] == times[-1]["results"]
    return {"off": off["seconds"], "on": median(run["seconds"] for run in times)}


def _processes_in(folder):
    def is_in(path):
        try:
            return str(folder) in os.readlink(path)
        except OSError:
            return False

    return sum(map(is_in, Path("/proc").glob("[0-9]*/cwd")))


def _in_turns(rounds, measure):
    orders = itertools.islice(itertools.cycle([("off", "on"), ("on", "off")]), rounds)
    runs = [{case: measure(PTXCACHE_AHEAD=int(case == "on")) for case in order} for order in orders]
    return {case: median(run[case] for run in runs) for case in ("off", "on")}


def _gpuarray(scratch):
    """The new toolchain is a wrapper that gives nvcc one more macro. Stock PyCUDA starts with an empty cache."""
    program = HERE.parent / "examples/gpuarray_program.py"
    wrapper = scratch / "bin/nvcc"
    wrapper.parent.mkdir(parents=True)
    path = f"{wrapper.parent}:{os.environ['PATH']}"

    def start(toolchain, *prefix):
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("nvcc")} -DTOOLCHAIN={toolchain} "$@"\n')
        wrapper.chmod(0o755)
        said = run_python(*prefix, program, PATH=path, XDG_CACHE_HOME=scratch, PTXCACHE_DIR=scratch / "ours")
        return float(re.search(r"([\d.]+) ms", said)[1]) / 1000

    _, *ours = [start(toolchain, "-m", "ptxcache", "run") for toolchain in range(4)]
    stock = start(3)
    theirs = [cubin.read_bytes() for cubin in (scratch / "pycuda").rglob("*.cubin")]
    assert machine_code(stored_images(scratch / "ours")) == machine_code(theirs)
    return {"off": stock, "on": median(ours)}


def ahead(scratch):
    """Needs a GPU."""
    results = {name: _after_an_edit(scratch / name, name) for name in ("cupy", "pycuda", "link")}
    results["gpuarray"] = _gpuarray(scratch / "gpuarray")
    folder = scratch / "pycuda"
    results["warm start"] = _in_turns(10, lambda **variables: _run(folder, "pycuda", 32, **variables)["seconds"])
    results["warm process"] = _in_turns(6, lambda **variables: seconds(_run, folder, "pycuda", 32, **variables))

    def one_and_exit(**variables):
        _edit(folder)
        whole = seconds(_run, folder, "pycuda", 1, TMPDIR=folder, **variables)
        assert not _processes_in(folder)
        return whole

    results["one of 32"] = _in_turns(6, one_and_exit)
    return results


def ahead_no_gpu(scratch):
    """Seconds for nvcc to rebuild 32 kernels after an edit to their header."""
    return _after_an_edit(scratch / "work", "no_gpu")


_LATER_HITS = """
import time, statistics, workloads, ptxcache
times = []
for n in range(40):
    sources = workloads.plain(n)
    started = time.perf_counter()
    ptxcache.build(sources, arch=90, backend="nvrtc")
    times.append(time.perf_counter() - started)
print(statistics.median(times) * 1e6)
"""


def ahead_hit(scratch):
    """Microseconds for a later hit. Needs no GPU."""
    return _in_turns(61, lambda **variables: last_line("-c", _LATER_HITS, PTXCACHE_DIR=scratch, **variables))
