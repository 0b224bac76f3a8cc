"""What a backend has to provide. A backend is a compiler and the linker that goes with it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from ..request.compile import CompileRequest
    from ..request.link import LinkRequest
    from ..watching.trace import Trace
    from .pch import PchSettings
    from .tools import ProbeAnswer, ProbeInputs, Tool


class Failed(Exception):
    """A compiler or linker rejected its input."""

    def __init__(self, log: str, *, retire_worker: bool = False) -> None:
        super().__init__(log)
        self.log = log
        self.retire_worker = retire_worker  # the tool's state can no longer be trusted


class Workspace:
    """What a backend is given for a compile inside a worker."""

    def __init__(self, tool: Tool, scratch: str, trace: Trace, pch: PchSettings | None) -> None:
        self.tool = tool
        self.scratch = scratch  # the worker's own directory; its `job` subfolder is emptied after each job
        self.trace = trace  # the backend adds all that its compiler touches
        self.pch = pch  # None to use no precompiled header


class Compiled:
    """What a backend returns from a compile."""

    def __init__(self, data: bytes, log: str, names: dict[str, str]) -> None:
        self.data = data
        self.log = log
        self.names = names  # name expression -> symbol
        self.source = ""  # the file that the compiler was given, if any
        self.preprocessed: list[bytes] = []  # the output of each preprocessor pass, if it is available
        self.ptx: list[bytes] = []  # the PTX that the result was made from, if it is available
        self.outputs: dict[str, bytes] = {}  # for an intercepted compile: all else that NVRTC would hand out
        self.differences: list[str] = []  # why the result may not be nvcc's


class Toolchain(Protocol):
    """A set of tools that can be discovered on this machine.

    A hit calls `probe_inputs`, so implementations import what the other methods need only when those are called.
    """

    name: str  # as in `backend=`

    def probe_inputs(self, host_compiler: str | None, program: str | None) -> ProbeInputs | str:
        """The inputs for `probe`, or a string that says why the tools are clearly not installed. Starts no process.

        `program` is the path of the compiler, if the caller named one.
        """

    def probe(self, inputs: ProbeInputs) -> ProbeAnswer:
        """Ask the installed tools for their versions, targets and directories. This runs in a worker."""


class Backend(Toolchain, Protocol):
    compiler: str  # the names of the backend's tools, as entries store them
    linker: str

    # These run in the caller's process.

    def accepts(self, request: CompileRequest) -> str | None:
        """Why this backend cannot compile the request, or None if it is worth trying."""

    def sticky_options(self, request: CompileRequest) -> list[str]:
        """Those of the request's options that the compiler may go on applying to later compiles in its process."""

    def can_assemble(self, tool: Tool, code: bytes) -> bool:
        """Whether the linker can safely assemble this PTX on its own, or link this relocatable cubin later."""

    # These run in a worker, in an empty directory.

    def compile(self, request: CompileRequest, workspace: Workspace) -> Compiled:
        """Raises Failed if the compiler refuses the source."""

    def link(self, request: LinkRequest, tool: Tool, trace: Trace) -> tuple[bytes, str]:
        """The cubin and the log. Raises Failed."""
