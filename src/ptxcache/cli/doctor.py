"""`doctor`: what is installed, what is wrong, and the cure."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple

from ..api.functions import build
from ..base.config import settings
from ..cache.explain import tool_name
from ..cache.lookup import Cache
from ..errors import Error
from ..runtime.device import detect_arch
from ..toolchain.discovery import BACKEND_OF, family
from . import output

_WHEELS = 'pip install ".[cu13]" in ptxcache\'s checkout'
_NO_LAUNCH = "Only launching kernels needs it"


class Finding(NamedTuple):
    what: str
    status: str  # ok; absent, which only limits what can be done; or problem
    detail: str
    cure: str = ""


def _toolchains() -> Iterator[Finding]:
    found = {name: family(backend, None).tools.get(name) for name, backend in BACKEND_OF.items()}
    for name, tool in found.items():
        if tool is not None:
            yield Finding(tool_name(name), "ok", f"{tool.version} at {tool.path}")
        else:
            cure = (
                _WHEELS if BACKEND_OF[name] == "nvrtc" else "Only host code needs it: install the CUDA toolkit and gcc"
            )
            yield Finding(tool_name(name), "absent", family(BACKEND_OF[name], None).problem or "not found", cure)
    if not (found["nvrtc"] or found["nvcc"]):
        if not settings().frozen:
            yield Finding(
                "compiling",
                "problem",
                "only cached kernels can be used",
                f"{_WHEELS}, or set PTXCACHE_FROZEN=1",
            )
        return
    sources = [
        "__device__ int one() { return 1; }",
        "extern __device__ int one(); __global__ void k(int* x) { *x = one(); }",
    ]
    try:
        module = build(sources, arch=settings().arch or detect_arch(settings()) or "sm_80", cache=False)
        yield Finding("compiling", "ok", f"a trial build for {module.arch} works")
    except Error as error:
        yield Finding(
            "compiling",
            "problem",
            " ".join(str(error).split())[:300],
            f"Install one whole toolchain: {_WHEELS}",
        )


def _gpu() -> Iterator[Finding]:
    try:
        version = ctypes.c_int()
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        yield Finding("driver", "absent", "not installed", f"{_NO_LAUNCH}: install NVIDIA's driver")
    else:
        major = version.value // 1000
        detail = f"for CUDA {major}.{version.value % 1000 // 10}"
        tools = [tool for backend in ("nvrtc", "nvcc") for tool in family(backend, None).tools.values()]
        if newer := [tool for tool in tools if tool.release[0] > major]:
            cure = f"Upgrade the driver, or use only CUDA {major}'s tools"
            yield Finding(
                "driver",
                "problem",
                f"{detail}, older than {tool_name(newer[0].name)} {newer[0].version}",
                cure,
            )
        else:
            yield Finding("driver", "ok", detail)
    if arch := detect_arch(settings()):
        yield Finding("GPU", "ok", arch)
    else:
        yield Finding(
            "GPU",
            "absent",
            "none is visible",
            "To build for other machines, set PTXCACHE_ARCH or pass --arch",
        )
    script = "import pycuda, pycuda.driver; print(pycuda.VERSION_TEXT)"
    tried = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, errors="replace", check=False
    )
    last = (tried.stdout + tried.stderr).strip().rpartition("\n")[2]
    if tried.returncode == 0:
        yield Finding("PyCUDA", "ok", last)
    elif "No module named 'pycuda'" in last:
        yield Finding(
            "PyCUDA",
            "absent",
            "not installed",
            f"{_NO_LAUNCH}: run scripts/build-pycuda in ptxcache's checkout",
        )
    else:
        yield Finding(
            "PyCUDA",
            "problem" if arch else "absent",
            last,
            "Install the driver, or run scripts/build-pycuda again",
        )


def _cache() -> Iterator[Finding]:
    cache = Cache()
    if cache._store is None or settings().disabled:
        why = "PTXCACHE_DISABLE is set" if cache._store else "there is no home directory"
        yield Finding("cache", "problem", why, "Unset PTXCACHE_DISABLE" if cache._store else "Set PTXCACHE_DIR")
        return
    nearest = cache._store.root
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(bytes(4096))
    except OSError as error:
        status = "absent" if settings().frozen else "problem"
        yield Finding(
            "cache",
            status,
            f"{cache.directory} cannot be written ({error.strerror})",
            "Set PTXCACHE_DIR to a writable directory",
        )
    else:
        stats = cache.stats()
        yield Finding("cache", "ok", f"{cache.directory}: {output.entries(stats.entries)}, {output.size(stats.size)}")
    for tier in cache._open_tiers():
        try:
            tier.names("0" * 64)
            yield Finding("shared", "ok", tier.name)
        except OSError as error:
            yield Finding(
                "shared",
                "problem",
                f"{tier.name}: {error.strerror or error}",
                "Correct PTXCACHE_SHARED, or start the server",
            )


def doctor(options: Namespace) -> int:
    findings = [*_toolchains(), *_gpu(), *_cache()]
    if options.json:
        output.print_json([finding._asdict() for finding in findings])
    else:
        output.print_table(row for f in findings for row in [f[:3], ("", "", f"-> {f.cure}")] if row[2] != "-> ")
    return int(any(finding.status == "problem" for finding in findings))
