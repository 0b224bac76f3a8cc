"""The NVRTC backend: NVRTC compiles, and nvJitLink links. Both are libraries that a worker loads."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ...base.config import settings
from ...base.programs import sites_with
from ...binary.kinds import Kind

if TYPE_CHECKING:
    from ...request.compile import CompileRequest
    from ...request.link import LinkRequest
    from ...watching.trace import Trace
    from ..backend import Compiled, Workspace
    from ..tools import ProbeAnswer, ProbeInputs, Tool

# The headers that we supply, because NVRTC has no standard library.
HEADERS = os.path.join(os.path.dirname(__file__), "include")


class NvrtcBackend:
    name = "nvrtc"
    compiler = "nvrtc"
    linker = "nvjitlink"

    def probe_inputs(self, host_compiler: str | None, program: str | None) -> ProbeInputs | str:
        library = program if program and os.path.basename(program).startswith(("libnvrtc", "libnvJitLink")) else None
        sites = sites_with("cuda/pathfinder")
        if not sites and library is None:
            return "cuda-pathfinder, which finds NVRTC, is not installed"
        _, *library_search = settings().tool_search  # all but PATH
        sites += sites_with("nvidia")
        return {"library": library, "sites": sites, "variables": library_search, "headers": HEADERS}

    def accepts(self, request: CompileRequest) -> str | None:
        from .arguments import options_for_nvcc_only

        if request.output == Kind.FATBIN:
            return "NVRTC cannot make a fatbin"
        refused = [] if request.choice.verbatim else options_for_nvcc_only(request.options)
        return f"NVRTC does not have the option {refused[0]}" if refused else None

    def sticky_options(self, request: CompileRequest) -> list[str]:
        """NVRTC is known to keep applying -restrict.

        To be safe, assume the same of unknown options and of -Xnvvm and -Xcicc.
        """
        from ...request.option_table import parse_word

        parsed = [(word, parse_word(word)[0]) for word in request.options]
        return [word for word, option in parsed if option is None or option.name in ("-restrict", "-Xnvvm", "-Xcicc")]

    def can_assemble(self, tool: Tool, code: bytes) -> bool:
        """nvJitLink can assemble without linking (`-r`) from CUDA 13 on, but not code with constant or shared data.

        It fixes the offsets of such data too early, and the final link then silently reads the wrong data.
        """
        if code.startswith(b"\x7fELF"):
            from ...binary.elf import Cubin

            return not Cubin(code).has_constant_or_shared_data()
        has_such_data = any(word in code for word in (b".const", b".shared", b"brx.idx", b".texref", b".surfref"))
        return tool.release >= (13,) and not has_such_data

    def probe(self, inputs: ProbeInputs) -> ProbeAnswer:
        from .probe import probe_libraries

        return probe_libraries(inputs["library"], inputs["sites"], inputs["headers"])

    def compile(self, request: CompileRequest, workspace: Workspace) -> Compiled:
        from .compile import compile_with_nvrtc

        return compile_with_nvrtc(request, workspace)

    def link(self, request: LinkRequest, tool: Tool, trace: Trace) -> tuple[bytes, str]:
        from ...watching.libraries import watching_library
        from .link import link_with_nvjitlink

        with watching_library(tool.path, trace):
            return link_with_nvjitlink(request, tool)
