"""`doctor`: what is installed, what is wrong, and how to fix it."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple

from ..adapters.registry import ADAPTERS
from ..api.arguments import target
from ..api.cache import Cache, lookup_of
from ..api.functions import build
from ..base.config import settings
from ..base.scratch import scratch_folder
from ..base.threads import run_all
from ..errors import Error
from ..runtime.device import detect_arch
from ..store.record import title_of
from ..store.shared.shared_cache import SharedCache
from ..toolchain.backend import Backend
from ..toolchain.discovery import find_tool, installation
from ..toolchain.dispatch import INSTALL_NVCC, INSTALL_NVRTC
from ..toolchain.driver import driver_release
from ..toolchain.registry import BACKEND_OF_TOOL, BACKENDS, NVRTC
from . import output

_TRIAL_SOURCES = [
    "#include <cuda_fp16.h>\n__device__ int one() { return 1; }",
    "extern __device__ int one(); __global__ void k(int* x) { *x = one(); }",
]
_NO_LAUNCH = "Only launching kernels needs it"


class Finding(NamedTuple):
    what: str
    status: str  # ok; absent, which only limits what can be done; or problem
    detail: str
    cure: str = ""


def _cure_for_nvrtc() -> str:
    """The pip command that installs NVRTC or nvJitLink, without adding a second CUDA to an environment with CUDA 12."""
    nvrtc = find_tool(NVRTC.compiler)
    if nvrtc is None or nvrtc.release[0] != 12:
        return INSTALL_NVRTC
    return f'pip install "nvidia-nvjitlink-cu12==12.{nvrtc.release[1]}.*"'


def _toolchains() -> Iterator[Finding]:
    for name, backend in BACKEND_OF_TOOL.items():
        if tool := find_tool(name):
            yield Finding(title_of(name), "ok", f"{tool.version} at {tool.path}")
        else:
            for_nvcc = f"The default backend needs it, and g++: {INSTALL_NVCC}"
            cure = _cure_for_nvrtc() if backend is NVRTC else for_nvcc
            yield Finding(title_of(name), "absent", installation(backend).problem or "not found", cure)
    if not any(find_tool(backend.compiler) for backend in BACKENDS.values()):
        if not settings().frozen:
            yield Finding(
                "compiling",
                "problem",
                "only cached kernels can be used",
                f"{INSTALL_NVCC}, or set PTXCACHE_FROZEN=1",
            )
        return
    yield from (_trial_build(backend) for backend in BACKENDS.values() if find_tool(backend.compiler))


def _trial_build(backend: Backend) -> Finding:
    title = title_of(backend.compiler)
    arch = target(None, None, settings())[0] or "sm_80"
    sources = _TRIAL_SOURCES if find_tool(backend.linker) else _TRIAL_SOURCES[:1]
    try:
        build(sources, arch=arch, backend=backend.name, cache=False)
    except Error as error:
        cure = f"Install one whole toolchain: {INSTALL_NVRTC if backend is NVRTC else INSTALL_NVCC}"
        return Finding("compiling", "problem", " ".join(str(error).split())[:300], cure)
    return Finding("compiling", "ok", f"a trial build for {arch} works with {title}")


def _adapter(name: str) -> Finding:
    """Try an adapter, in a separate process with an empty cache."""
    with scratch_folder() as folder:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PTXCACHE_")}
        command = [sys.executable, "-m", "ptxcache.adapters.trials", name]
        environment["PTXCACHE_DIR"] = folder
        tried = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, check=False)
    last_line = (tried.stdout or tried.stderr).strip().rpartition("\n")[2][:400]
    status, _, detail = last_line.partition(": ")
    if status not in ("ok", "absent", "problem"):
        status, detail = "problem", last_line
    cure = "Upgrade ptxcache, or use a release that docs/frameworks.md lists" if status == "problem" else ""
    return Finding(f"{name} adapter", status, detail, "" if "Upgrade" in detail else cure)


def _adapters() -> list[Finding]:
    installed = [name for name, row in ADAPTERS.items() if find_spec(row.framework.partition(".")[0])]
    return run_all(_adapter, installed)


def _gpu() -> Iterator[Finding]:
    driver = driver_release()
    if driver is None:
        yield Finding("driver", "absent", "not installed", "Launching kernels needs NVIDIA's driver, and so does CuPy")
    else:
        detail = "for CUDA {}.{}".format(*driver)
        newer = [tool for tool in map(find_tool, BACKEND_OF_TOOL) if tool and tool.release[0] > driver[0]]
        if newer:
            cure = f"Upgrade the driver, or use only CUDA {driver[0]}'s tools"
            yield Finding(
                "driver", "problem", f"{detail}, older than {title_of(newer[0].name)} {newer[0].version}", cure
            )
        else:
            yield Finding("driver", "ok", detail)
    if arch := detect_arch():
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
            f"{_NO_LAUNCH}: pip install pycuda numpy",
        )
    else:
        yield Finding(
            "PyCUDA",
            "problem" if arch else "absent",
            last,
            "Install the driver, or build PyCUDA again",
        )


def _refuse_unmarked_bundle(tier: SharedCache) -> None:
    """Raise if the tier's URL is a bundle that does not end in .zip. Used as a tier, that URL would always miss."""
    if tier.is_remote and os.path.splitext(tier.name.partition("://")[2].partition("/")[2])[1]:
        with contextlib.suppress(OSError):
            SharedCache(tier.location, is_shipped=True).names("0" * 64)
            raise ValueError("it is a bundle, and a bundle's URL has to end in .zip")


def _cache() -> Iterator[Finding]:
    cache = Cache()
    lookup = lookup_of(cache)
    if settings().disabled:
        yield Finding("cache", "problem", "PTXCACHE_DISABLE is set", "Unset PTXCACHE_DISABLE")
        return
    if cache.directory is None:
        yield Finding("cache", "problem", "there is no home directory", "Set PTXCACHE_DIR")
        return
    nearest = lookup.store.root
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
    for tier in lookup.tiers:
        try:
            tier.names("0" * 64)
            _refuse_unmarked_bundle(tier)
            yield Finding("shared", "ok", tier.name)
        except (OSError, ValueError) as error:
            yield Finding(
                "shared",
                "problem",
                f"{tier.name}: {getattr(error, 'strerror', None) or error}",
                "Correct PTXCACHE_SHARED, or start the server",
            )


def doctor(options: Namespace) -> int:
    findings = [*_toolchains(), *_gpu(), *_adapters(), *_cache()]
    if options.json:
        output.print_json([finding._asdict() for finding in findings])
    else:
        rows = []
        for finding in findings:
            rows.append((finding.what, finding.status, finding.detail))
            if finding.cure:
                rows.append(("", "", f"-> {finding.cure}"))
        output.print_table(rows)
    return int(any(finding.status == "problem" for finding in findings))
