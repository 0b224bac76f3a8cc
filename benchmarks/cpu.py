"""The measurements that need no GPU. Each returns plain data for the results file."""

import json
import time
import timeit
from statistics import median

import workloads
from common import HERE, run_python

import ptxcache
from ptxcache.api.cache import lookup_of
from ptxcache.base.files import read_file, touch
from ptxcache.base.keys import digest
from ptxcache.base.threads import usable_cpus
from ptxcache.store.entry import Entry

ARCH = {"PTXCACHE_ARCH": "sm_90"}

_LOOKUPS = """
import json, sys, time, workloads, ptxcache
times = []
for n in range(1, 6):
    sources = getattr(workloads, sys.argv[1])(n)
    started = time.perf_counter()
    ptxcache.build(sources, lto=False)
    times.append((time.perf_counter() - started) * 1000)
print(json.dumps(times))
"""


def lookups(scratch):
    """From source text to a cubin in memory."""
    results = {}
    for workload in ("plain", "cub", "link"):
        cold, *warm = (json.loads(run_python("-c", _LOOKUPS, workload, PTXCACHE_DIR=scratch, **ARCH)) for _ in range(8))
        results[workload] = {
            "cold later": median(cold[1:]),
            "warm first": median(times[0] for times in warm),
            "warm later": median(later for times in warm for later in times[1:]),
        }
    return results


_RELINK = """
import json, os, time, workloads, ptxcache
from ptxcache.toolchain.workers import pool
def cpu():
    stats = [open(f"/proc/{w.process.pid}/stat").read().rpartition(") ")[2].split() for w in pool.current.workers]
    return time.process_time() + sum(int(n) for fields in stats for n in fields[11:15]) / os.sysconf("SC_CLK_TCK")
def cost(builds):
    before = cpu()
    for sources in builds:
        ptxcache.build(sources, lto=False)
    return (cpu() - before) / len(builds) * 1000
cost([workloads.link(n) for n in (100, 200)])  # starts the workers
full = [workloads.link(n) for n in range(300, 800, 100)]
print(json.dumps({"full": cost(full), "one edit": cost([[s[0].replace("+ erf", "- erf"), *s[1:]] for s in full])}))
"""


def relink(scratch):
    """CPU time, workers included, of building eight modules and of building them again after one edit."""
    return json.loads(run_python("-c", _RELINK, PTXCACHE_DIR=scratch, **ARCH))


def warming(scratch):
    """Wall time of `ptxcache warm` for 200 kernels, each for `build` and for the three calls."""
    (scratch / "k.cu").write_text(
        "\n".join(workloads.link(1)[:1]) + "\n__global__ void k(double* x) { *x = f0(*x) * N; }"
    )
    (scratch / "m.toml").write_text(
        f'arch = "sm_90"\n[[kernel]]\nsources = "k.cu"\nmatrix = {{ N = {list(range(2, 202))} }}'
    )

    def seconds(cache, *arguments):
        started = time.perf_counter()
        run_python("-m", "ptxcache", "warm", scratch / "m.toml", *arguments, PTXCACHE_DIR=scratch / cache)
        return time.perf_counter() - started

    return {"cpus": usable_cpus(), "-j 1": seconds("one", "-j", 1), "all": seconds("all"), "again": seconds("all")}


def scale(scratch):
    """A hit, `stats` and `prune` in caches of 1,000 and 100,000 entries."""
    cache, results, count = ptxcache.Cache(scratch, max_size=0), {}, 0
    sources = [workloads.plain(n) for n in range(50)]
    model = [ptxcache.compile_source(s[0], arch=90, cache=cache) for s in sources].pop()._entry
    for size in (1000, 100_000):
        for count in range(count, size):  # noqa: B020
            key = digest(b"%d" % count)
            lookup_of(cache).store.put(key, "0" * 16, Entry(model.record | {"key": key}, model.data).encode())

        def milliseconds(action, *arguments, **keywords):
            started = time.perf_counter()
            action(*arguments, **keywords)
            return (time.perf_counter() - started) * 1000

        results[size] = {
            "hit": median(milliseconds(ptxcache.build, s, arch=90, cache=cache) for s in sources * 20),
            "list": milliseconds(run_python, "-m", "ptxcache", "list", PTXCACHE_DIR=scratch),
            "list -n 20": milliseconds(run_python, "-m", "ptxcache", "list", "-n", 20, PTXCACHE_DIR=scratch),
            "stats": milliseconds(cache.stats),
            "prune": milliseconds(cache.prune, older_than=86_400),
        }
    return results


_EXPORT = """
import sys, time
from tirx_complex import *
source = export(sys.argv[1], build())
started = time.perf_counter()
tvm_ffi.cpp.build("complex", sources=[str(source)], build_directory=sys.argv[1] + "/build")
print(time.perf_counter() - started)
"""


def tvm_ffi(scratch):
    """Seconds for tvm-ffi to build an exported TIRx kernel, each time in a new directory. Needs TIRx."""
    home = run_python("-m", "ptxcache", "cuda-home", scratch / "home")
    variables = {"CUDA_HOME": home, "TVM_FFI_CUDA_ARCH_LIST": "9.0", "PTXCACHE_DIR": scratch}
    examples = HERE.parent / "examples/frameworks"
    cold, *warm = (float(run_python("-c", _EXPORT, scratch / str(n), cwd=examples, **variables)) for n in range(6))
    return {"cold": cold, "new directory": median(warm)}


def hit_profile(scratch):
    """Microseconds for each step of a plain hit, each in a loop of its own."""
    cache, (source,) = ptxcache.Cache(scratch), workloads.plain(1)
    store, key = lookup_of(cache).store, ptxcache.build(source, arch=90, cache=cache).key
    path = store.path(key, store.names(key)[0])
    raw = read_file(path)
    steps = {
        "all": lambda: ptxcache.build(source, arch=90, cache=cache),
        "list the candidates": lambda: store.names(key),
        "read": lambda: read_file(path),
        "checksum and parse": lambda: Entry.decode(raw, key),
        "mark as used": lambda: touch(path),
        "count": lambda: store.counts.append("hits 1 saved_ms 40"),
    }
    return {name: min(timeit.repeat(step, number=1000, repeat=5)) * 1000 for name, step in steps.items()}
