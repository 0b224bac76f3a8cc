"""Each framework as it is, with its own cache on, and under `ptxcache run --with NAME`."""

import os
from statistics import median

from common import HERE, last_line, run_python, seconds

import ptxcache
from ptxcache.api.cache import lookup_of
from ptxcache.base.files import read_file
from ptxcache.binary.elf import Cubin
from ptxcache.store.entry import Entry

PROGRAMS = HERE / "programs"


def _both(scratch, adapter, program, *arguments, warm_runs=2, **variables):
    """What the program prints in a cold process and in warm ones, which take turns."""
    prefixes = {"stock": [], "ptxcache": ["-m", "ptxcache", "run", "--with", adapter]}
    runs = {name: [] for name in prefixes}
    for _ in range(1 + warm_runs):
        for name, prefix in prefixes.items():
            places = ("PTXCACHE_DIR", "CUPY_CACHE_DIR", "TILELANG_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")
            caches = {place: scratch / name / place for place in places}
            runs[name].append(last_line(*prefix, PROGRAMS / program, *arguments, **caches, **variables))
    return runs


def _summary(runs, field="seconds"):
    return {
        name: {"cold": cold[field], "warm": median(run[field] for run in warm)} for name, (cold, *warm) in runs.items()
    }


def machine_code(images):
    cubins = [Cubin(image) for image in images]
    return {(name, cubin.section(f".text.{name}")) for cubin in cubins for name in cubin.kernels()}


def stored_images(directory):
    store = lookup_of(ptxcache.Cache(directory)).store
    return [Entry.decode(read_file(store.path(key, name))).data for key, name in store.walk()]


def cupy(scratch):
    """Needs a GPU. CUPY_BUNDLE can name a bundle that another machine has replayed from the recording."""
    runs = _both(scratch, "cupy", "cupy_program.py", warm_runs=5)
    saved = [path.read_bytes() for path in (scratch / "stock/CUPY_CACHE_DIR").glob("*.cubin")]
    # CuPy puts a checksum in front, and takes the last byte off.
    stock = machine_code(data[data.index(b"\x7fELF") :] + b"\0" for data in saved)
    assert machine_code(stored_images(scratch / "ptxcache/PTXCACHE_DIR")) == stock

    program = ["-m", "ptxcache", "run", "--with", "cupy", PROGRAMS / "cupy_program.py"]
    recording = os.environ.get("CUPY_RECORDING", scratch / "calls.jsonl")
    run_python(*program, PTXCACHE_DIR=scratch / "ptxcache/PTXCACHE_DIR", PTXCACHE_RECORD=recording)
    replayed = {"PTXCACHE_DIR": scratch / "replayed", "CUDA_CACHE_PATH": scratch / "driver"}
    replay = seconds(run_python, "-m", "ptxcache", "warm", recording, **replayed)
    run_python("-m", "ptxcache", "export", scratch / "bundle.zip", **replayed)
    bundle = os.environ.get("CUPY_BUNDLE", scratch / "bundle.zip")
    fresh = [
        last_line(*program, PTXCACHE_DIR=scratch / f"{n}", PTXCACHE_SHARED=bundle, PTXCACHE_FROZEN=1) for n in range(3)
    ]
    assert len({run["results"] for run in (*runs["stock"], *runs["ptxcache"], *fresh)}) == 1
    kernels = len(ptxcache.Cache(scratch / "replayed").entries())
    return _summary(runs) | {"kernels": kernels, "replay": replay, "bundle": median(run["seconds"] for run in fresh)}


def kernel_tuner(scratch):
    """Needs a GPU. Milliseconds of compiling, as Kernel Tuner reports them, for 32 configurations."""
    return {
        backend: _summary(_both(scratch / backend, "kernel_tuner", "tuning.py", backend, warm_runs=1), "compile ms")
        for backend in ("NVCUDA", "CUPY", "PYCUDA")
    }


def tilelang(scratch):
    """Needs a GPU. Seconds for the whole warm process, and for its compile or autotune call alone."""
    results = {}
    for job in ("gemm", "autotune"):
        runs = _both(scratch / job, "tilelang", "tilelang_program.py", job)
        results |= {f"{job}, process": _summary(runs, "process"), f"{job}, call": _summary(runs)}
    return results


def tvm(scratch):
    return _summary(_both(scratch, "tvm", "tvm_step.py", "tvm"))


def tirx(scratch):
    return _summary(_both(scratch, "tirx", "tvm_step.py", "tirx"))
