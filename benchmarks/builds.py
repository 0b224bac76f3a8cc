"""Other projects' own build code: as it is, and under `ptxcache run`, cold and then warm.

Every run is like a new pod: the same paths, but a new home, build folder and copy of the packages. Of ptxcache's
cache, only the entries stay.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from common import HERE, last_line, run_python, seconds

import ptxcache

PROGRAMS = HERE / "programs"
WARM_RUNS = 3


def _copy_packages(packages, folder):
    """Shared libraries are only linked to, since no compiler reads them."""

    def copy(source, target):
        (os.symlink if ".so" in os.path.basename(source) else shutil.copy2)(source, target)

    for package in packages:
        home = Path(find_spec(package).submodule_search_locations[0])
        shutil.copytree(home, folder / package, copy_function=copy)
        for beside in (*home.parent.glob("nvidia"), *home.parent.glob("*.libs")):
            if not (folder / beside.name).exists():
                (folder / beside.name).symlink_to(beside)


def race(scratch, names, packages, measure, warm_runs=WARM_RUNS):
    """`measure` gets the words in front of Python's arguments, a folder, and variables. It gives a program's report."""
    reports = {}
    for case in ["stock", "cold", *range(warm_runs)]:
        home = scratch / "home"
        for folder in (home, scratch / "cache/native", scratch / "cache/ptxcache-v1/notes"):
            shutil.rmtree(folder, ignore_errors=True)
        home.mkdir(parents=True)
        _copy_packages(packages, home / "site-packages")
        time.sleep(2)  # as after an install, the files are not from this very moment
        variables = {"HOME": home, "XDG_CACHE_HOME": home / ".cache", "CUDA_CACHE_PATH": home / "driver"}
        variables |= {"PTXCACHE_DIR": scratch / "cache", "EXTRA_PATH": home / "site-packages", "CCACHE_DISABLE": 1}
        prefix = [] if case == "stock" else ["-m", "ptxcache", "run", "--with", names, sys.executable]
        reports[case] = measure(prefix, home, variables)
        if case == "cold":
            misses = ptxcache.Cache(scratch / "cache").stats().misses
    assert len({report.get("results") for report in reports.values()}) == 1
    stats = ptxcache.Cache(scratch / "cache").stats()
    assert 0 < misses == stats.misses, stats
    times = {case: report["seconds"] for case, report in reports.items()}
    return {"stock": times["stock"], "cold": times["cold"], "warm": median(times[n] for n in range(warm_runs))}


def program(*words, **more):
    return lambda prefix, home, variables: last_line(
        *prefix, PROGRAMS / words[0], *words[1:], cwd=home, **variables, **more
    )


def flashinfer(scratch):
    """Needs a GPU. Seconds for the first calls of three kernels."""
    return race(
        scratch, "nvcc,cxx", ["flashinfer", "tvm_ffi"], program("llm.py", "flashinfer", FLASHINFER_NO_DOWNLOAD=1)
    )


def _no_driver(scratch):
    """With no GPU, the link gets an empty stand-in for the driver's library. Nothing is launched."""
    subprocess.run(["gcc", "-shared", "-x", "c", os.devnull, "-o", scratch / "libcuda.so"], check=True)
    return {"LIBRARY_PATH": scratch, "FLASHINFER_NO_DOWNLOAD": 1, "FLASHINFER_CUDA_ARCH_LIST": "9.0a"}


def flashinfer_build(scratch):
    """Seconds to build one of its modules, with no launch."""
    return race(
        scratch, "nvcc,cxx", ["flashinfer", "tvm_ffi"], program("llm.py", "flashinfer_build", **_no_driver(scratch))
    )


def sglang(scratch):
    """Seconds for SGLang's own JIT to build one kernel, with no launch."""
    return race(scratch, "nvcc,cxx", ["sglang", "tvm_ffi"], program("llm.py", "sglang", **_no_driver(scratch)))


def deep_gemm(scratch):
    """Seconds for eight ranks that each run DeepGEMM's command on one of its kernels."""
    result = race(scratch, "nvcc", ["deep_gemm"], program("llm.py", "deep_gemm"))
    return result | {"compiles": ptxcache.Cache(scratch / "cache").stats().misses}


def load_inline(scratch):
    """Needs a GPU. Seconds for the call, under the torch adapter."""
    return race(scratch, "torch", ["torch"], program("load_inline.py"), warm_runs=1)


def pip_install(scratch):
    """Seconds in compilers, by ninja's log, for `pip install` of the extension whose source EXTENSION names."""

    def install(prefix, home, variables):
        source = shutil.copytree(os.environ["EXTENSION"], home / "source")
        pip = ["-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index", "--target", home / "target"]
        run_python(*prefix, *pip, source, TORCH_CUDA_ARCH_LIST="9.0", **variables)
        log = "".join(path.read_text() for path in source.glob("build/*/.ninja_log"))
        steps = {name: int(end) - int(start) for start, end, name in re.findall(r"(?m)^(\d+)\t(\d+)\t\d+\t(\S+)", log)}
        return {"seconds": sum(steps.values()) / 1000, "results": len(steps)}

    return race(scratch, "nvcc,cxx", ["torch"], install, warm_runs=1)


_LOOP = """
import os, time
started = time.perf_counter()
for _ in range(1000):
    os.waitpid(os.posix_spawn("/bin/true", ["true"], os.environ), 0)
print(time.perf_counter() - started)
"""


def hook_cost(scratch):
    """Milliseconds to start a process that compiles nothing."""
    prefixes = {"stock": [], **{names: ["-m", "ptxcache", "run", "--with", names] for names in ("nvcc,cxx", "all")}}
    runs = [
        {name: last_line(*prefix, "-c", _LOOP, PTXCACHE_DIR=scratch) for name, prefix in prefixes.items()}
        for _ in range(5)
    ]
    return {name: median(run[name] for run in runs) for name in prefixes}


def run_start(scratch):
    """Milliseconds for a Python that does nothing, alone and under a bare `ptxcache run`."""
    alone = [sys.executable, "-c", ""]
    commands = {"alone": alone, "under run": [Path(sys.executable).with_name("ptxcache"), "run", *alone]}
    environment = os.environ | {"PTXCACHE_DIR": str(scratch)}
    runs = [
        {name: seconds(subprocess.run, command, env=environment, check=True) for name, command in commands.items()}
        for _ in range(41)
    ]
    return {name: median(run[name] for run in runs) * 1000 for name in commands}


def torch_calls(scratch):
    """Needs a GPU. TORCH_BUNDLE can name a bundle that another machine has replayed from a recording."""
    calls = program("from_cxx.py", "torch")
    result = race(scratch, "nvrtc", [], calls)
    if "TORCH_BUNDLE" in os.environ:
        prefix = ["-m", "ptxcache", "run", "--with", "nvrtc", sys.executable]
        warm = calls(
            prefix,
            scratch,
            {"HOME": scratch / "warm", "XDG_CACHE_HOME": scratch / "warm", "PTXCACHE_DIR": scratch / "cache"},
        )
        frozen = {"PTXCACHE_SHARED": os.environ["TORCH_BUNDLE"], "PTXCACHE_FROZEN": 1}
        homes = [{"HOME": scratch / f"frozen{n}", "XDG_CACHE_HOME": scratch / f"frozen{n}"} for n in range(3)]
        runs = [calls(prefix, scratch, frozen | home) for home in homes]
        assert {run["results"] for run in runs} == {warm["results"]}
        result["bundle"] = median(run["seconds"] for run in runs)
    return result


def cuda_compute(scratch):
    """Needs a GPU. Seconds for one reduction."""
    return race(scratch, "nvrtc", [], program("from_cxx.py", "cuda_compute"))


_STARTS = {
    "numpy": "import numpy; print(numpy.arange(9.0).sum())",
    "torch": "import torch; print(float(torch.arange(9.0, device=0 if torch.cuda.is_available() else 'cpu').sum()))",
    "jax": "import jax.numpy; print(float(jax.numpy.arange(9.0).sum()))",
}


def starts(scratch):
    """Seconds for a process that imports a package and computes, with and without the hooks in its environment."""
    listed = run_python("-m", "ptxcache", "run", "--with", "nvcc,cxx,nvrtc", "env", "-0", PTXCACHE_DIR=scratch)
    hooked = dict(pair.split("=", 1) for pair in listed.split("\0") if pair)

    def start(code, environment):
        started = time.perf_counter()
        assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"36.0\n"
        return time.perf_counter() - started

    results = {}
    for name in filter(find_spec, _STARTS):
        stock = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
        runs = [[start(_STARTS[name], each) for each in (stock, hooked)] for _ in range(25 if name == "numpy" else 8)]
        results[name] = {"stock": median(run[0] for run in runs[1:]), "ours": median(run[1] for run in runs[1:])}
    return results
