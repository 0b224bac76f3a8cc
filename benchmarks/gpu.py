"""The measurements that need a GPU. Each returns plain data for the results file."""

import json
import re
from statistics import median

from common import HERE, run_python

# How many distinct kernels each process builds, and who can take part.
RACES = {
    "plain": (16, ["ptxcache", "pycuda", "ptxcache_nvrtc", "cupy", "cuda_core", "floor"]),
    "cub": (4, ["ptxcache", "pycuda", "ptxcache_nvrtc", "cupy", "floor"]),
    "link": (3, ["ptxcache", "ptxcache_calls", "pycuda", "ptxcache_nvrtc", "cuda_core", "floor"]),
}
WARM_PROCESSES = 3
GPUARRAY_ROUNDS = 3


def contend(name, workload, count, folder, *extra):
    folder.mkdir(exist_ok=True)
    return json.loads(run_python(HERE / "contenders.py", name, workload, count, folder, *extra).splitlines()[-1])


def peers(scratch):
    """One cold process fills each contender's cache; the warm ones then take turns."""
    results = {}
    for workload, (count, names) in RACES.items():
        cold = {name: contend(name, workload, count, scratch / f"{workload}-{name}") for name in names}
        warm = {name: [] for name in names}
        for _ in range(WARM_PROCESSES):
            for name in names:
                warm[name].append(contend(name, workload, count, scratch / f"{workload}-{name}"))
        results[workload] = {
            name: {
                "cold first": cold[name]["times"][0],
                "cold later": median(cold[name]["times"][1:]),
                "warm first": median(run["times"][0] for run in warm[name]),
                "warm later": median(later for run in warm[name] for later in run["times"][1:]),
                "import": median(run["import"] or 0 for run in warm[name]),
            }
            for name in names
        }
    return results


def threads(scratch):
    """32 CUB variants, asked for from 32 threads, after an earlier process has compiled two others."""
    results = {}
    for name in ("ptxcache", "pycuda", "ptxcache_nvrtc", "cupy"):
        contend(name, "cub", 2, scratch / name, 100)
        results[name] = contend(name, "cub", 32, scratch / name, 1, "threads")["times"][0]
    return results


def edits(scratch):
    """A new process after an edit to the kernel's body: the median of the third to fifth. Plain counts the import."""
    results = {}
    for workload, names in (("cub", ["pycuda", "cupy"]), ("plain", ["pycuda", "cupy", "cuda_core"])):
        results[workload] = {}
        for name in ("ptxcache", "ptxcache_nvrtc", *names):
            runs = [contend(name, workload, 1, scratch / f"{workload}-{name}", n) for n in range(1, 6)][2:]
            results[workload][name] = median(run["times"][0] + run["import"] * (workload == "plain") for run in runs)
    return results


def gpuarray(scratch):
    """A stock PyCUDA program's first use of a dozen operations, as it is and under `ptxcache run`.

    The contenders take turns. Each round has new caches, one cold process and then the warm ones.
    """
    run = ["-m", "ptxcache", "run"]
    contenders = {"pycuda": ([], {}), "ptxcache": (run, {}), "nvrtc": (run, {"PTXCACHE_BACKEND": "nvrtc"})}
    times = {name: {"cold": [], "warm": []} for name in contenders}
    for round_ in range(GPUARRAY_ROUNDS):
        for case in ["cold", *["warm"] * WARM_PROCESSES]:
            for name, (prefix, variables) in contenders.items():
                folder = scratch / f"{name}-{round_}"
                caches = {"XDG_CACHE_HOME": folder, "CUDA_CACHE_PATH": folder / "driver"}
                said = run_python(*prefix, HERE.parent / "examples/gpuarray_program.py", **caches, **variables)
                times[name][case].append(float(re.search(r"([\d.]+) ms", said)[1]))
    return {name: {case: median(values) for case, values in cases.items()} for name, cases in times.items()}


_FOOTPRINT = """
import pycuda.autoinit, time, workloads
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6
source, before, started = workloads.plain(1), resident(), time.perf_counter()
import ptxcache
ptxcache.build(source).get_function("k")
print((time.perf_counter() - started) * 1000, resident() - before)
"""


def footprint(scratch):
    """What `import ptxcache` and a first hit add to a process that has PyCUDA and a context."""
    runs = [run_python("-c", _FOOTPRINT, PTXCACHE_DIR=scratch).split() for _ in range(8)][1:]
    return {"ms": median(float(ms) for ms, _ in runs), "MB": median(float(mb) for _, mb in runs)}


def kernels(scratch):
    """How long our builds run, beside nvcc's build of the same code in one file."""
    return json.loads(run_python(HERE / "kernel_speed.py", PTXCACHE_DIR=scratch))
