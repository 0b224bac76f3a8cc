"""Discovers g++, whose commands the launcher runs unchanged. g++ is not a backend: it is only probed."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .tools import ProbeAnswer, ProbeInputs

GXX = "g++"


class CxxToolchain:
    name = "cxx"

    def probe_inputs(self, host_compiler: str | None, program: str | None) -> ProbeInputs | str:
        # If `program` is a symlink to ccache or a similar tool, PATH decides which compiler runs.
        is_masked = program is not None and "cache" in os.path.basename(os.path.realpath(program))
        return {"program": program, "path": os.environ.get("PATH") if is_masked else None}

    def probe(self, inputs: ProbeInputs) -> ProbeAnswer:
        from .probing import watched_probe

        return watched_probe(lambda: _probe(inputs["program"]))


def _probe(program: str) -> ProbeAnswer:
    from .nvcc import host_compiler
    from .probing import answer
    from .tools import ToolFields

    host = host_compiler.examine(program)
    family, release, *machine = host.version.split()
    if family != "gcc":
        return answer([], [f"{program} is not GCC"], [program]) | {"is_lasting": True}
    version = f"{release} ({' '.join(machine)})"
    tool = ToolFields(name=GXX, version=version, path=program, include_roots=host.include_dirs, homes=[host.home])
    return answer([tool], [], [program])
