"""Finds NVRTC, nvJitLink and the toolkit's headers. Runs in a worker, because it loads the libraries."""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Iterator

from ...base.fingerprints import read_regular
from ...base.programs import enable_site
from ..probing import answer, first_line, library_dirs, version_inside
from ..tools import ProbeAnswer, Tool, ToolFields
from .jit_link import NvJitLink
from .library import library_of

# One header from each package that a toolkit is split into.
_LANDMARKS = ("cuda_fp16.h", "crt/mma.h", "cub/cub.cuh", "nv/target", "curand_kernel.h")


def _cuda_major(include_dir: str) -> int | None:
    found = re.search(rb"#define CUDART_VERSION\s+(\d+)", read_regular(f"{include_dir}/cuda_runtime_api.h") or b"")
    return int(found[1]) // 1000 if found else None


def _places_for_headers(library: str, release: tuple[int, int]) -> Iterator[str | None]:
    """The directories that may hold the toolkit's headers, nearest to NVRTC first.

    cuda-pathfinder can start a process, so it is asked only if the earlier directories are not enough.
    """
    home = os.path.dirname(os.path.dirname(library))
    yield f"{home}/include"
    yield from sorted(glob.glob(f"{glob.escape(home)}/targets/*/include"))  # conda's layout
    # CUDA 12's wheels are siblings: nvidia/cuda_nvrtc, nvidia/cuda_runtime, ...
    siblings = os.path.dirname(home)
    for name in ("cuda_runtime", "cuda_nvcc", "cuda_cccl", "curand"):
        yield f"{siblings}/{name}/include"
    for package in ("cudart", "nvcc", "cccl", "curand"):
        try:
            from cuda import pathfinder

            yield pathfinder.find_nvidia_header_directory(package)
        except Exception:  # no pathfinder, an older one, or a package that it does not know
            continue
    yield f"/usr/local/cuda-{release[0]}.{release[1]}/include"
    yield "/usr/local/cuda/include"


def _header_dirs(library: str, release: tuple[int, int]) -> list[str]:
    """The directories that between them hold the toolkit's headers."""
    chosen: list[str] = []
    missing = set(_LANDMARKS)
    for place in filter(None, _places_for_headers(library, release)):
        if _cuda_major(place.removesuffix("/cccl")) not in (None, release[0]):
            continue
        for directory in (place, f"{place}/cccl"):
            if found := {name for name in missing if os.path.isfile(f"{directory}/{name}")}:
                missing -= found
                chosen.append(directory)
        if not missing:
            break
    return chosen


def _find_library(name: str) -> str:
    from cuda import pathfinder

    path: str = pathfinder.load_nvidia_dynamic_lib(name).abs_path
    return path


def _nvrtc(path: str, headers: str) -> ToolFields:
    fields = ToolFields(name="nvrtc", version="", path=path)
    library = library_of(Tool(fields))
    major, minor = library.version()
    # NVRTC opens its builtins library by name. In some wheels that works only if the library is loaded already.
    builtins = glob.glob(f"{glob.escape(os.path.dirname(path))}/libnvrtc-builtins.so.{major}.{minor}")
    # A wheel that bundles its own copy of NVRTC has renamed both libraries.
    builtins = builtins or glob.glob(f"{glob.escape(os.path.dirname(path))}/libnvrtc-builtins-*.so.{major}.{minor}*")
    fields["libraries"] = [*builtins, path]
    fields["version"] = version_inside(path, f"{major}.{minor}")
    fields["include_roots"] = [headers, *_header_dirs(path, (major, minor))]
    fields["targets"] = library.targets()
    fields["homes"] = [os.path.dirname(path)]
    return fields


def _nvjitlink(path: str, nvrtc: ToolFields | None) -> ToolFields:
    fields = ToolFields(name="nvjitlink", version=version_inside(path, NvJitLink(path).release()), path=path)
    # With the same libraries, one worker serves both tools.
    fields["libraries"] = nvrtc["libraries"] if nvrtc else []
    fields["library_dirs"] = library_dirs(nvrtc["include_roots"][1:] if nvrtc else [])
    return fields


def probe_libraries(library: str | None, sites: list[str], headers: str) -> ProbeAnswer:
    """Find NVRTC and nvJitLink. If `library` is given, probe only that library."""
    enable_site()
    watched = ["/etc/ld.so.cache", "/usr/local/cuda", f"{sys.prefix}/lib", headers]
    for site in sites:
        watched += [f"{site}/cuda/pathfinder", f"{site}/nvidia"]
        for folder in ("lib", "include"):
            watched += sorted(glob.glob(f"{glob.escape(site)}/nvidia/cu*/{folder}"))
    tools: list[ToolFields] = []
    errors: dict[str, Exception] = {}
    is_linker = os.path.basename(library or "").startswith("libnvJitLink")
    try:
        if not is_linker:
            tools.append(_nvrtc(library or _find_library("nvrtc"), headers))
    except Exception as error:
        errors["NVRTC"] = error
    try:
        if library is None or is_linker:
            tools.append(_nvjitlink(library or _find_library("nvJitLink"), tools[0] if tools else None))
    except Exception as error:
        errors["nvJitLink"] = error
    for tool in tools:
        watched += [tool["path"], *tool.get("include_roots", [])]
    is_absent = {title: type(error).__name__ == "DynamicLibNotFoundError" for title, error in errors.items()}
    problems = [
        f"{title} is not installed" if is_absent[title] else f"{title} cannot be loaded ({first_line(error)})"
        for title, error in errors.items()
    ]
    found = answer(tools, problems, watched)
    found["is_lasting"] = all(is_absent.values())
    return found
