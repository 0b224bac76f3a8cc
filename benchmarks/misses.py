"""What a miss costs beside the compiler alone, and the launcher's hit beside ccache's. None needs a GPU."""

import os
import shutil
import subprocess
import sys
from statistics import median

import workloads
from common import HERE, last_line, run_python, seconds


def _times(who, workload, first, count, folder):
    return last_line(HERE / "programs/misses.py", who, workload, first, count, PTXCACHE_DIR=folder)


_ONE_MISS = """
import sys, time, workloads, ptxcache
started = time.perf_counter()
ptxcache.compile_source(workloads.plain(sys.argv[1])[0], arch="sm_90")
print(time.perf_counter() - started)
"""


def beside_nvcc(scratch):
    """Milliseconds for a one-line kernel in a new process, after the import. The three cases take turns."""
    times = {"plain nvcc": [], "a miss": [], "a miss in an empty cache": []}
    for n in range(31):
        (scratch / "k.cu").write_text(workloads.plain(n)[0])
        command = ["nvcc", "-cubin", "-arch=sm_90", "k.cu"]
        times["plain nvcc"].append(seconds(subprocess.run, command, cwd=scratch, check=True))
        times["a miss"].append(last_line("-c", _ONE_MISS, n, PTXCACHE_DIR=scratch / "used"))
        times["a miss in an empty cache"].append(last_line("-c", _ONE_MISS, n, PTXCACHE_DIR=scratch / str(n)))
    return {case: median(values[1:]) * 1000 for case, values in times.items()}


_SWEEP = """
import sys, workloads, ptxcache
from ptxcache.api.cache import lookup_of
if sys.argv[1] == "with no precompiled header":
    cache = ptxcache.Cache()
    lookup_of(cache).context.plain = True
else:
    cache = None
(source,) = workloads.cub("SWEPT")
for value in range(8):
    ptxcache.compile_source(source, options=[f"-DSWEPT={value}"], arch=90, backend="nvrtc", cache=cache)
"""


def sweep(scratch):
    """Seconds of CPU, workers included, for a sweep over a macro. No precompiled header could serve it."""
    times = {"as it comes": [], "with no precompiled header": []}
    for round_ in range(3):
        for case, values in times.items():
            before = os.times()
            run_python("-c", _SWEEP, case, PTXCACHE_DIR=scratch / f"{case}{round_}")
            after = os.times()
            values.append(after.children_user + after.children_system - before.children_user - before.children_system)
    return {case: median(values) for case, values in times.items()}


def beside_nvrtc(scratch):
    """Milliseconds from source to cubin. Each process compiles sources that none before it has."""
    results = {}
    for who in ("ptxcache", "nvrtc"):
        folder = scratch / who
        first = [_times(who, "cub", 1, 1, scratch / f"{who}{n}")[0] for n in range(2)]
        first += _times(who, "cub", 1, 1, folder)
        (second,) = _times(who, "cub", 2, 1, folder)
        edited = [_times(who, "cub", 10 * n, 3, folder) for n in (1, 2, 3)]
        results[who] = {
            "cub, the very first compile": median(first),
            "cub, the second, which makes the precompiled header": second,
            "cub, a new process after an edit": median(times[0] for times in edited),
            "cub, a later variant": median(later for times in edited for later in times[1:]),
            "CuPy's include trees, a later kernel": median(_times(who, "cupy", 1, 12, folder)[2:]),
        }
    return results


def launcher(scratch):
    """Milliseconds for a whole process that hits."""
    (scratch / "k.cu").write_text("#include <cuda_fp16.h>\n__global__ void k(__half* x) { *x = *x * *x; }")
    environment = os.environ | {"PTXCACHE_DIR": str(scratch / "ours"), "CCACHE_DIR": str(scratch / "ccache")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    commands = {"ptxcache": [os.path.join(os.path.dirname(sys.executable), "ptxcache")], "ccache": ["ccache"]}
    arguments = [shutil.which("nvcc"), "-c", "-arch=sm_90", "k.cu", "-o", "k.o"]
    results = {}
    for name, command in commands.items():
        command = [*command, *arguments]
        times = [seconds(subprocess.run, command, cwd=scratch, env=environment, check=True) for _ in range(42)]
        results[name] = median(times[2:]) * 1000
    results["an empty Python"] = median(seconds(subprocess.run, [sys.executable, "-c", ""]) for _ in range(40)) * 1000
    return results
