"""g++, whose commands the launcher runs as they are. It is no backend: it is only asked who it is."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from .programs import which

if TYPE_CHECKING:
    from .tools import ProbeAnswer, ProbeInputs

GXX = "g++"


class CxxToolchain:
    name = "cxx"

    def __init__(self) -> None:
        self.titles: dict[str, str] = {}

    def probe_inputs(self, host_compiler: str | None, program: str | None) -> ProbeInputs | str:
        # Behind a link to ccache, PATH decides which compiler runs.
        is_masked = program is not None and "cache" in os.path.basename(os.path.realpath(program))
        return {"program": program, "as": which("as"), "path": os.environ.get("PATH") if is_masked else None}

    def probe(self, inputs: ProbeInputs) -> ProbeAnswer:
        from ..base.fingerprints import content_digest
        from .commands import run
        from .nvcc import host_compiler
        from .probing import answer, first_line
        from .tools import ToolFields, variable_digest

        program = inputs["program"]
        host = host_compiler.examine(program)
        family, *details = host.version.split()
        if family != "gcc":
            return answer([], [f"{program} is not GCC"], [program]) | {"is_lasting": True}
        assembler = which(first_line(run([program, "-print-prog-name=as"])[1])) or "as"
        # The first lines name the distribution's build of each.
        banners = [first_line(run([each, "--version"])[1]).partition(" ")[2] for each in (program, assembler)]
        version = f"{details[0]} ({' '.join(details[1:])} {content_digest(ascii(banners).encode())[:8]})"
        tool = ToolFields(name=GXX, version=version, path=program, include_roots=host.include_dirs)
        scripts = host_compiler.wrapper_scripts(program)
        found = answer([tool], [], [*host.programs, assembler, *scripts])
        found["variables"] = {name: variable_digest(name) for name in host_compiler.variables_in(scripts)}
        return found
