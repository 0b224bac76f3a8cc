"""Asks the installed tools who they are. Runs in a worker, because it loads them."""

from __future__ import annotations

import glob
import mmap
import os
import re
import shlex
from collections.abc import Iterable
from typing import Any

from ..base.fingerprints import content_digest, read_regular, signature
from ..request.compile import Json
from .commands import run
from .discovery import EXE

_BANNER = b"Cuda compilation tools, release "
_VERSION = re.compile(r"V(\d+\.\d+\.\d+)")
# One header from each package that a toolkit is split into.
_LANDMARKS = ("cuda_fp16.h", "crt/mma.h", "cub/cub.cuh", "nv/target", "curand_kernel.h")


def _answer(tools: list[Json], problems: list[str], watched: Iterable[str]) -> Json:
    signatures = [[path, signature(path)] for path in dict.fromkeys(watched)]
    return {"tools": tools, "problem": "; ".join(problems), "watched": signatures}


def _version_inside(path: str, fallback: str) -> str:
    """The exact version from a tool's own banner: the libraries' calls give only major and minor."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        at = data.find(_BANNER)
        found = _VERSION.search(data[at : at + 80].decode("latin-1")) if at >= 0 else None
        return found[1] if found else f"{fallback} (content {content_digest(data[:])[:12]})"


def _first_line(error: BaseException | str) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


def _cuda_major(include_dir: str) -> int | None:
    found = re.search(rb"#define CUDART_VERSION\s+(\d+)", read_regular(f"{include_dir}/cuda_runtime_api.h") or b"")
    return int(found[1]) // 1000 if found else None


def _header_dirs(library: str, release: tuple[int, int], pathfinder: Any) -> list[str]:
    """The directories that between them hold the toolkit's headers, those nearest to NVRTC first."""
    home = os.path.dirname(os.path.dirname(library))
    places = [f"{home}/include"]
    # CUDA 12's wheels are siblings: nvidia/cuda_nvrtc, nvidia/cuda_runtime, ...
    places += [
        f"{os.path.dirname(home)}/{name}/include" for name in ("cuda_runtime", "cuda_nvcc", "cuda_cccl", "curand")
    ]
    for package in ("cudart", "nvcc", "cccl", "curand"):
        try:
            places.append(pathfinder.find_nvidia_header_directory(package))
        except Exception:  # an older pathfinder, or a package that it does not know
            continue
    places += [f"/usr/local/cuda-{release[0]}.{release[1]}/include", "/usr/local/cuda/include"]
    chosen: list[str] = []
    missing = set(_LANDMARKS)
    for place in filter(None, places):
        if _cuda_major(place.removesuffix("/cccl")) in (None, release[0]):
            for directory in (place, f"{place}/cccl"):
                if found := {name for name in missing if os.path.isfile(f"{directory}/{name}")}:
                    missing -= found
                    chosen.append(directory)
    return chosen


def _library_dirs(include_dirs: Iterable[str]) -> list[str]:
    places = [f"{os.path.dirname(folder)}/{name}" for folder in include_dirs for name in ("lib", "lib64", "lib/x64")]
    return [
        place for place in (*places, "/usr/lib/x86_64-linux-gnu") if glob.glob(f"{glob.escape(place)}/*cudadevrt.*")
    ]


def probe_nvrtc(question: Json) -> Json:
    watched = ["/etc/ld.so.cache", "/usr/local/cuda", question["headers"]]
    for site in question["sites"]:
        watched += [f"{site}/cuda/bindings", f"{site}/cuda/pathfinder", f"{site}/nvidia"]
        watched += sorted(glob.glob(f"{glob.escape(site)}/nvidia/cu*/[li][in][bc]*"))  # lib, include
    tools: list[Json] = []
    problems, include_dirs = [], []
    try:
        from cuda import pathfinder
        from cuda.bindings import nvrtc

        path = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
        _, major, minor = nvrtc.nvrtcVersion()
        include_dirs = _header_dirs(path, (major, minor), pathfinder)
        fields: Json = {"name": "nvrtc", "version": _version_inside(path, f"{major}.{minor}"), "path": path}
        fields["include_roots"] = [question["headers"], *include_dirs]
        tools.append(fields | {"targets": list(nvrtc.nvrtcGetSupportedArchs()[1])})
    except Exception as error:
        problems.append(f"NVRTC cannot be loaded ({_first_line(error)})")
    try:
        from cuda import pathfinder
        from cuda.bindings import nvjitlink

        path = pathfinder.load_nvidia_dynamic_lib("nvJitLink").abs_path
        version = _version_inside(path, "{}.{}".format(*nvjitlink.version()))
        tools.append(
            {
                "name": "nvjitlink",
                "version": version,
                "path": path,
                "library_dirs": _library_dirs(include_dirs),
            }
        )
    except Exception as error:
        problems.append(f"nvJitLink cannot be loaded ({_first_line(error)})")
    return _answer(tools, problems, [*watched, *include_dirs, *(tool["path"] for tool in tools)])


def _host_compiler(host: str) -> tuple[str, list[str], list[str]]:
    """Its version, its system include directories, and the programs behind it."""
    if EXE:
        return _first_line(run([host])[1]), os.environ.get("INCLUDE", "").split(";"), []
    text = run([host, "-E", "-v", "-x", "c++", os.devnull], english=True)[1]
    found = re.search(r"^(?:\w+ )?(\w+) version (\S+)", text, re.MULTILINE)
    target = re.search(r"^Target: (\w+)", text, re.MULTILINE)
    listed = text.partition("#include <...> search starts here:")[2].partition("End of search list")[0]
    version = f"{found[1]} {found[2]}" if found else f"host {content_digest(read_regular(host) or b'')[:12]}"
    folders = [os.path.realpath(line.strip()) for line in listed.strip().splitlines()]
    return (
        version + (f" {target[1]}" if target else ""),
        folders,
        re.findall(r"^ (/\S+/cc1plus) ", text, re.MULTILINE),
    )


def _steps(dry_run: str) -> list[str]:
    """The commands of a dry run, without the names of temporary files and the toolkit's place."""
    lines = [line for line in dry_run.splitlines() if not re.match(r"#\$ \w+=", line)]
    return [re.sub(r'[^\s"=]*(/|tmpxft_)[^\s"]*', "", line) for line in lines]


def probe_nvcc(question: Json) -> Json:
    nvcc, host = question["nvcc"], question["host"]
    if host is None:
        return _answer([], ["nvcc has no host compiler (gcc or -ccbin)"], [nvcc])
    arguments = ["--dryrun", "-ptx", "-x", "cu", os.devnull, "-allow-unsupported-compiler"]
    arguments += ["-ccbin", question["ccbin"]] if question["ccbin"] else []
    status, dry_run = run([nvcc, *arguments])
    variables = dict(re.findall(r"^#\$ (\w+)=(.*)$", dry_run, re.MULTILINE))
    found = _VERSION.search(run([nvcc, "--version"])[1])
    if status or not found or "_HERE_" not in variables:
        return _answer([], [f"{nvcc} does not work ({_first_line(dry_run)})"], [nvcc, host])
    here = variables["_HERE_"].strip()  # `nvcc` may be a wrapper script
    programs = {name: os.path.join(here, name + EXE) for name in ("nvcc", "ptxas", "nvlink")}
    programs["cicc"] = os.path.join(variables.get("CICC_PATH", f"{here}/../nvvm/bin").strip(), "cicc" + EXE)
    versions = {name: _version_inside(path, found[1]) for name, path in programs.items() if os.path.isfile(path)}
    host_version, system_dirs, host_programs = _host_compiler(host)
    # pip can install nvcc's parts at different versions, and a wrapper can add options.
    details = [f"{name} {versions[name]}" for name in ("cicc", "ptxas") if versions.get(name, found[1]) != found[1]]
    if os.path.realpath(nvcc) != os.path.realpath(programs["nvcc"]):
        steps = _steps(dry_run)
        if steps != _steps(run([programs["nvcc"], *arguments])[1]):
            details.append(f"wrapper {content_digest(repr(steps).encode())[:12]}")
    words = shlex.split(f"{variables.get('INCLUDES', '')} {variables.get('SYSTEM_INCLUDES', '')}", posix=not EXE)
    include_dirs = [word.strip('"').removeprefix("-I") for word in words if word.strip('"') != "-isystem"]
    targets = [int(number) for number in re.findall(r"compute_(\d+)\b", run([nvcc, "--list-gpu-arch"])[1])]
    tools = [
        {
            "name": "nvcc",
            "version": f"{found[1]} ({', '.join([host_version, *details])})",
            "path": nvcc,
            "ccbin": question["ccbin"],
            "home": os.path.dirname(here),
            "include_roots": include_dirs + system_dirs,
            "targets": targets,
        }
    ]
    if "nvlink" in versions:
        fields = {
            "name": "nvlink",
            "version": versions["nvlink"],
            "path": programs["nvlink"],
            "targets": targets,
        }
        nvvm = os.path.dirname(os.path.dirname(programs["cicc"]))
        tools.append(fields | {"nvvm": nvvm, "library_dirs": _library_dirs(include_dirs[:1] or [f"{here}"])})
    return _answer(
        tools, [], [nvcc, host, *programs.values(), f"{here}/nvcc.profile", *host_programs, "/usr/local/cuda"]
    )


def probe_device() -> Json:
    """The first visible GPU's target, asked of the driver itself."""
    import ctypes

    try:
        driver = ctypes.CDLL("nvcuda.dll" if EXE else "libcuda.so.1")
    except OSError:
        return {"arch": None}
    major, minor = ctypes.c_int(), ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
    return {"arch": None if failed else f"sm_{major.value}{minor.value}"}
