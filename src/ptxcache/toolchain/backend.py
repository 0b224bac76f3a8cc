"""What a backend has to provide. A backend is a compiler and the linker that goes with it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from ..request.compile import CompileRequest
    from ..request.link import LinkRequest
    from ..watching.trace import Trace
    from .pch import PchPlan
    from .tools import ProbeAnswer, ProbeInputs, Tool


class Failed(Exception):
    """A tool refused its input."""

    def __init__(self, log: str, *, retire_worker: bool = False) -> None:
        super().__init__(log)
        self.log = log
        self.retire_worker = retire_worker  # the tool's state can no longer be trusted


class Workspace:
    """What a backend is given for a compile inside a worker."""

    def __init__(self, tool: Tool, scratch: str, trace: Trace, pch: PchPlan | None) -> None:
        self.tool = tool
        self.scratch = scratch  # the worker's own directory; `job` in it is emptied after each job
        self.trace = trace  # the backend adds all that its compiler touches
        self.pch = pch  # None to use no precompiled header


class Compiled:
    """What it gives back."""

    def __init__(self, data: bytes, log: str, names: dict[str, str]) -> None:
        self.data = data
        self.log = log
        self.names = names  # name expression -> symbol
        self.source = ""  # the file that the compiler was given, if any
        self.preprocessed: list[bytes] = []  # the output of each pass of the preprocessor, if it is at hand
        self.ptx: list[bytes] = []  # what the result was made from, if that is at hand
        self.differences: list[str] = []  # why the result may not be nvcc's


class Toolchain(Protocol):
    """Tools that can be looked for. A hit calls `probe_inputs`, so the rest is imported only when it is needed."""

    name: str  # as in `backend=`

    def probe_inputs(self, host_compiler: str | None, program: str | None) -> ProbeInputs | str:
        """What `probe` needs; or, if the tools are plainly not installed, why. Starts no process.

        `program` is the path of the compiler, if the caller named one.
        """

    def probe(self, inputs: ProbeInputs) -> ProbeAnswer:
        """Ask the installed tools who they are. This runs in a worker."""


class Backend(Toolchain, Protocol):
    compiler: str  # its tools' names, as entries have them
    linker: str

    # These run in the caller's process.

    def accepts(self, request: CompileRequest) -> str | None:
        """None if it is worth trying this request; otherwise why not."""

    def lasting_options(self, request: CompileRequest) -> list[str]:
        """Those of the request's options that the compiler may go on applying to later compiles in its process."""

    def can_assemble(self, tool: Tool, code: bytes) -> bool:
        """Whether its linker may assemble this PTX alone, or may later link this relocatable cubin."""

    # These run in a worker, in an empty directory.

    def compile(self, request: CompileRequest, workspace: Workspace) -> Compiled:
        """Raises Failed if the compiler refuses the source."""

    def link(self, request: LinkRequest, tool: Tool, trace: Trace) -> tuple[bytes, str]:
        """The cubin and the log. Raises Failed."""
