"""What a backend has to provide. A backend is a compiler and the linker that goes with it."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from ..request.compile import CompileRequest
    from ..request.link import LinkRequest
    from .results import Compiled, Workspace
    from .tools import ProbeAnswer, Tool

# Besides a backend's name, a request can have one of these.
AUTO = "auto"
# Not for callers. The PyCUDA drop-in is like `auto`, but fails where nvcc does, as PyCUDA would.
NVCC_FIRST = "nvcc-first"

# All that a probe's answer depends on, apart from files. It is JSON, and only its backend reads it.
Question = dict[str, Any]


class Severity(StrEnum):
    """How much it matters that a result may differ from nvcc's."""

    PREFERENCE = "preference"  # only in entries of 0.2.0: nothing to report
    MEANING = "meaning"  # a warning
    LAYOUT = "layout"  # an error, unless the caller asked for that compiler by name


class Backend(Protocol):
    """A hit makes one and calls `question`, so a backend's `__init__.py` imports the rest only when needed."""

    name: str  # as in `backend=`
    compiler: str  # its tools' names, as entries have them
    linker: str
    titles: dict[str, str]  # the tools' names for people
    # Whether results of its compiler can differ from nvcc's, so that `Compiled.differences` applies.
    imitates_nvcc: bool

    # These run in the caller's process.

    def question(self, host_compiler: str | None, program: str | None) -> Question | str:
        """What to ask `probe`; or, if the backend is plainly not installed, why. Starts no process.

        `program` is the path of the compiler, if the caller named one.
        """

    def accepts(self, request: CompileRequest) -> str | None:
        """None if it is worth trying this request; otherwise why not."""

    def lasting_options(self, request: CompileRequest) -> list[str]:
        """Those of the request's options that the compiler may go on applying to later compiles in its process."""

    def can_assemble(self, tool: Tool, code: bytes) -> bool:
        """Whether its linker may assemble this PTX alone, or may later link this relocatable cubin."""

    # These run in a worker, in an empty directory.

    def probe(self, question: Question) -> ProbeAnswer:
        """Ask the installed tools who they are."""

    def compile(self, request: CompileRequest, workspace: Workspace) -> Compiled:
        """Raises Failed if the compiler refuses the source."""

    def link(self, request: LinkRequest, tool: Tool, scratch: str) -> tuple[bytes, str]:
        """The cubin and the log. Raises Failed."""
