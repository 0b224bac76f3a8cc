"""What a miss costs beside NVRTC alone, and the launcher's hit beside ccache's. None needs a GPU."""

import os
import shutil
import subprocess
import sys
from statistics import median

from common import HERE, last_line, seconds


def _times(who, workload, first, count, folder):
    return last_line(HERE / "programs/misses.py", who, workload, first, count, PTXCACHE_DIR=folder)


def beside_nvrtc(scratch):
    """Milliseconds from source to cubin. Each process compiles sources that none before it has."""
    results = {}
    for who in ("ptxcache", "nvrtc"):
        folder = scratch / who
        first = [_times(who, "cub", 1, 1, scratch / f"{who}{n}")[0] for n in range(2)] + _times(
            who, "cub", 1, 1, folder
        )
        edited = [_times(who, "cub", 10 * n, 3, folder) for n in (1, 2, 3)]
        results[who] = {
            "cub, the very first compile": median(first),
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
    commands = {"ptxcache": [sys.executable, "-m", "ptxcache"], "ccache": ["ccache"]}
    arguments = [shutil.which("nvcc"), "-c", "-arch=sm_90", "k.cu", "-o", "k.o"]
    results = {}
    for name, command in commands.items():
        command = [*command, *["nvcc"] * (name == "ptxcache"), *arguments]
        times = [seconds(subprocess.run, command, cwd=scratch, env=environment, check=True) for _ in range(12)]
        results[name] = median(times[2:]) * 1000
    results["an empty Python"] = median(seconds(subprocess.run, [sys.executable, "-c", ""]) for _ in range(9)) * 1000
    return results
