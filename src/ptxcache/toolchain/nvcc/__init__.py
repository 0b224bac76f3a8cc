"""The nvcc backend: nvcc compiles, and ptxas and nvlink link."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from ...base.config import settings
from ...base.programs import EXE, sites_with, which
from ...request import options

if TYPE_CHECKING:
    from ...request.compile import CompileRequest
    from ...request.link import LinkRequest
    from ...watching.trace import Trace
    from ..backend import Compiled, Workspace
    from ..tools import ProbeAnswer, ProbeInputs, Tool

# A file with this name marks the `nvcc` beside it as our launcher, and holds the real nvcc's path.
LAUNCHER_MARK = ".ptxcache-shim"


def real_nvcc(nvcc: str) -> str:
    """The path of the real nvcc if `nvcc` is our launcher, or else `nvcc` itself."""
    for path in (nvcc, os.path.realpath(nvcc)) if os.path.islink(nvcc) else (nvcc,):
        try:
            with open(os.path.join(os.path.dirname(path), LAUNCHER_MARK), "rb") as file:
                return os.fsdecode(file.read())
        except OSError:
            pass
    return nvcc


def named_nvcc(name: str) -> str:
    """The path of an nvcc that the caller has named."""
    return real_nvcc(which(name) or os.path.abspath(name))


def find_nvcc(*, on_path: bool = True) -> str | None:
    """Look on PATH, under CUDA_HOME or CUDA_PATH, in NVIDIA's wheel, in conda's prefix, and in /usr/local/cuda."""
    found = which("nvcc") if on_path else None
    if found is None:
        homes = [home for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name))]
        packages = [*(f"{site}/nvidia/cu13" for site in sites_with("nvidia")), sys.prefix]
        places = [*homes, *packages] if homes else [*packages, "/usr/local/cuda"]
        found = next(filter(None, (which(os.path.join(home, "bin", "nvcc")) for home in places)), None)
    return found and real_nvcc(found)


def _host_compiler_in_variables() -> str | None:
    now = settings()
    try:
        return options.parse((), now).host_compiler if any(now.nvcc_flags) else None
    except ValueError:  # a compile will report what is wrong with the variables
        return None


def _condas_host_compiler(nvcc: str) -> str | None:
    """conda's C++ compiler beside `nvcc`, if there is one.

    conda-forge installs no program called gcc, and in an environment that is not activated no variable names the
    compiler.
    """
    name = f"{os.uname().machine}-conda-linux-gnu-c++" if os.name == "posix" else "cl"
    return which(os.path.join(os.path.dirname(nvcc), name))


class NvccBackend:
    name = "nvcc"
    compiler = "nvcc"
    linker = "nvlink"

    def probe_inputs(self, host_compiler: str | None, program: str | None) -> ProbeInputs | str:
        nvcc = program or find_nvcc()
        if nvcc is None:
            return "nvcc is not on PATH or under CUDA_HOME"
        host_compiler = host_compiler or _host_compiler_in_variables()
        if host_compiler is None and which("gcc") is None:
            host_compiler = _condas_host_compiler(nvcc)
        named = host_compiler or ("cl" if EXE else "gcc")
        host = which(os.path.join(named, "gcc") if os.path.isdir(named) else named)
        if host is None and host_compiler:
            return f"nvcc's host compiler {host_compiler} does not exist"
        # With no gcc on PATH, nvcc may still have one of its own.
        return {"nvcc": nvcc, "host": host, "ccbin": host if host_compiler else None}

    def accepts(self, request: CompileRequest) -> str | None:
        return None

    def sticky_options(self, request: CompileRequest) -> list[str]:
        return []

    def can_assemble(self, tool: Tool, code: bytes) -> bool:
        return True

    def probe(self, inputs: ProbeInputs) -> ProbeAnswer:
        from ..probing import watched_probe
        from .probe import probe_nvcc

        found = watched_probe(lambda: probe_nvcc(inputs["nvcc"], inputs["host"], inputs["ccbin"]))
        if not found["tools"] and inputs["host"] is None:
            found.update({"problem": "nvcc has no host compiler (gcc or -ccbin)", "is_lasting": True})
        return found

    def compile(self, request: CompileRequest, workspace: Workspace) -> Compiled:
        from .compile import compile_with_nvcc

        return compile_with_nvcc(request, workspace.tool, workspace.trace)

    def link(self, request: LinkRequest, tool: Tool, trace: Trace) -> tuple[bytes, str]:
        from ...watching.programs import watching_programs
        from .link import link_with_nvlink

        with watching_programs(trace):
            return link_with_nvlink(request, tool, trace.temporary)
