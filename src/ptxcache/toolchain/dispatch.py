"""The caller's side of a compile: choose a compiler, hand the job to a worker, and explain a failure."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from ..base import log
from ..base.fingerprints import Memo
from ..errors import CompileError, Error, TargetTooNewError, ToolchainError
from ..request.arch import number
from ..request.choice import Choice
from ..request.compile import CompileRequest
from ..request.option_table import options_of_nvrtc_alone
from .backend import Backend
from .discovery import find_tool, installation, is_too_new_for_driver, with_toolkit
from .registry import BACKENDS, NVCC, NVRTC, backends_for, title_of
from .tools import Severity, Tool
from .wheels import missing_header_hint
from .workers import pool

if TYPE_CHECKING:
    from ..store.pch import PchPlan
    from .workers.messages import CompileMessage, CompileReply, Failure

INSTALL_NVCC = 'pip install "cuda-toolkit[nvcc,nvvm,cudart,cccl,crt]"'
INSTALL_NVRTC = 'pip install "cuda-toolkit[nvrtc,nvjitlink,cudart,cccl,crt]"'
INSTALL_HINT = f"Install nvcc, which needs g++: {INSTALL_NVCC}; or NVRTC: {INSTALL_NVRTC}"
# In a log, the signs that the compiler only lacks something that nvcc has.
_LIMITS = re.compile(
    r"unrecognized option|considered a host function|host functions are not allowed"
    r"|host variables are not allowed|cannot open source file"
)
# In nvcc's log, the signs that it will refuse this request every time, and did not just run out of memory or disk.
_VERDICT = re.compile(
    r"\(\d+\): (?:catastrophic )?error|:\d+:\d+: (?:fatal )?error: (?!.*No space)|nvcc fatal +: (?:Un|Value)"
)


class Built(NamedTuple):
    tool: Tool
    reply: CompileReply
    data: bytes
    toolkit: bytes
    passed_over: str = ""  # why nvcc was not used, where it is installed
    refused_by: str = ""  # the version of the nvcc that refuses this request


class _Refusal(NamedTuple):
    backend: Backend
    tool: Tool
    failure: Failure


def unsupported_target(tool: Tool, arch: str) -> ToolchainError | None:
    if not tool.targets or number(arch) in tool.targets:
        return None
    is_too_new = number(arch) > max(tool.targets)
    cure = "a newer CUDA" if is_too_new else "CUDA 12 for older GPUs"
    known = ", ".join(f"sm_{target}" for target in sorted(tool.targets))
    text = f"{title_of(tool.name)} {tool.version} cannot build for {arch}. It knows {known}. "
    text += f"Name one of those, or install {cure}."
    if not is_too_new:
        return ToolchainError(text)
    error = TargetTooNewError(text)
    error.newest = f"sm_{max(tool.targets)}"
    return error


def first_error(log: str) -> str:
    lines = log.splitlines() or [""]
    return next((line for line in lines if "error" in line or "fatal" in line), lines[0])[:300]


def checked(failure: Failure, tool: Tool) -> Failure:
    """A failure with a log that can be shown. Raises if it is no fault of the tool's or of its input."""
    if failure["outcome"] == "broken":
        raise ToolchainError(f"{title_of(tool.name)} cannot work in its temporary folder: {failure['log']}")
    if failure["outcome"] == "crashed":
        failure["log"] = f"{title_of(tool.name)} crashed ({failure['log']})"
    return failure


class Compilation:
    """One request's way through the compilers that it may use."""

    def __init__(self, request: CompileRequest, memo: Memo, pch: PchPlan | None, program: str | None) -> None:
        self.request = request
        self.memo = memo
        self.pch = pch
        self.program = program
        self.absent: list[str] = []  # why a compiler is not there
        self.unable: list[str] = []  # why one that is there was not tried
        self.wrong_target: list[ToolchainError] = []
        self.refusals: list[_Refusal] = []
        self.passed_over = ""

    def _tool(self, backend: Backend) -> Tool | None:
        """The backend's compiler, if it is worth trying."""
        found = installation(backend, self.memo, self.request.host_compiler, self.program, fresh=True)
        tool = found.tools.get(backend.compiler)
        if found.may_be_installed:
            raise ToolchainError(f"cannot compile {self.request.name}: {found.problem}")
        if tool is None:
            self.absent.append(found.problem)
        elif reason := backend.accepts(self.request):
            self.unable.append(reason)
        elif error := unsupported_target(tool, self.request.arch):
            self.wrong_target.append(error)
            self.passed_over = f"{title_of(tool.name)} {tool.version} does not know {self.request.arch}"
        elif not self.request.choice.is_named and is_too_new_for_driver(tool, self.memo):
            self.passed_over = f"{title_of(tool.name)} {tool.version} is newer than the driver"
        else:
            return with_toolkit(tool, self.request.toolkit_folders())
        return None

    def _send(self, backend: Backend, tool: Tool, request: CompileRequest) -> Built | Failure:
        message: CompileMessage = {
            "op": "compile",
            "backend": backend.name,
            "tool": tool.fields,
            "request": request.fields(),
            "as_called": list(request.as_called),
            "pch": self.pch,
        }
        lasting_options = backend.lasting_options(request)
        reply: CompileReply | Failure
        reply, blobs = pool.call(message, [request.source], tool, lasting_options)
        if reply["outcome"] == "crashed":  # perhaps for what earlier jobs left in the worker
            message["pch"] = None
            reply, blobs = pool.call(message, [request.source], tool, lasting_options)
        return Built(tool, reply, blobs[0], blobs[1]) if reply["outcome"] == "done" else checked(reply, tool)

    def _run(self, backend: Backend, tool: Tool) -> Built | None:
        outcome = self._send(backend, tool, self.request)
        if not isinstance(outcome, Built) and not self.request.choice.verbatim:
            # nvcc refuses a Latin-1 byte inside a literal. Such a file is read as Latin-1 throughout.
            transcoded = self.request.as_first_release_read_it()
            if transcoded.key() != self.request.key():
                outcome = self._send(backend, tool, transcoded)
        if isinstance(outcome, Built):
            return outcome
        self.refusals.append(_Refusal(backend, tool, outcome))
        return None

    def run(self) -> Built:
        choice = self.request.choice
        if choice.is_named:
            backend = BACKENDS[choice.backend]
            tool = self._tool(backend)
            built = self._run(backend, tool) if tool else None
        else:
            built = self._nvcc_or_else_nvrtc()
        if built is None:
            raise self._error()
        return built

    def _nvcc_or_else_nvrtc(self) -> Built | None:
        nvcc = self._tool(NVCC)
        if nvcc is None:
            return self._in_nvccs_place()
        if self.request.choice is Choice.PYCUDA:
            return self._run(NVCC, nvcc)

        if options := options_of_nvrtc_alone(self.request.options):
            built = self._in_nvccs_place(f"it has no option {options[0]}")
            # With no NVRTC to take it, the option is left out, as under the nvcc backend.
            return built._replace(refused_by=nvcc.version) if built else self._run(NVCC, nvcc)

        if built := self._run(NVCC, nvcc):
            return built
        said = self.refusals[0].failure["log"]
        built = self._in_nvccs_place(first_error(said))
        return built._replace(refused_by=nvcc.version) if built and _VERDICT.search(said) else built

    def _in_nvccs_place(self, nvccs_refusal: str = "") -> Built | None:
        """What NVRTC makes of the source, for a caller who did not ask for it by name."""
        why_not_nvcc = "; ".join([*self.absent, *map(str, self.wrong_target)]) or self.passed_over
        passed_over = f"nvcc refuses it: {nvccs_refusal}" if nvccs_refusal else self.passed_over
        tool = self._tool(NVRTC)
        built = self._run(NVRTC, tool) if tool else None
        if built is None:
            return None

        differences = built.reply["differences"]
        if dropped := "\n".join(text for severity, text in differences if severity == Severity.LAYOUT):
            if self.refusals or nvccs_refusal:
                return None
            raise CompileError(
                f"NVRTC would give {self.request.name} another data layout than nvcc does:\n{dropped}\n"
                f'Change that, or install nvcc ({why_not_nvcc}). backend="nvrtc" accepts the other layout.',
                dropped,
            )
        if nvccs_refusal:
            # One warning will do. The others are about details of a source that nvcc does not take at all.
            differences[:] = [(Severity.MEANING, f"NVRTC built {self.request.name}, because {passed_over}")]
        elif self.request.choice is Choice.PYCUDA:
            log.warn_once("no nvcc", f"PyCUDA would use nvcc, but {why_not_nvcc}; compiling with NVRTC")
        return built._replace(passed_over=passed_over)

    def _error(self) -> Error:
        request = self.request
        if self.refusals:
            return self._compile_error()
        if self.wrong_target:
            return self.wrong_target[0]
        if self.unable:
            why = self.absent[0] if self.absent else f"the backend is set to {request.choice.backend}"
            return ToolchainError(f"cannot compile {request.name}: {self.unable[0]}. That needs nvcc, but {why}.")
        return ToolchainError(f"no compiler for {request.name}: {'; '.join(self.absent)}. {self._install_hint()}")

    def _install_hint(self) -> str:
        others = [backend for backend in BACKENDS.values() if backend not in backends_for(self.request.choice)]
        usable = [backend.name for backend in others if find_tool(backend.compiler, self.memo)]
        if not usable:
            return INSTALL_HINT
        backend = self.request.choice.backend
        cure = INSTALL_NVCC if backend == NVCC.name else INSTALL_NVRTC
        return f"The backend is set to {backend}; {usable[0]} is installed. For {backend}: {cure}"

    def _compile_error(self) -> CompileError:
        """The first compiler's log leads, unless that compiler only crashed."""
        first, *others = sorted(self.refusals, key=lambda refusal: refusal.failure["outcome"] == "crashed")
        request = self.request
        said = first.failure["log"]
        message = f"{title_of(first.backend.compiler)} cannot compile {request.name} for {request.arch}:\n{said}"
        if hint := missing_header_hint(said, first.tool.release):
            message += hint
        elif first.backend is NVRTC and _LIMITS.search(said) and not others and not request.choice.verbatim:
            why = self.absent[0] if self.absent else self.passed_over or "the backend is set to nvrtc"
            message += f"\nHost code, most standard headers and some options need nvcc, but {why}."
        logs = [f"{title_of(other.backend.compiler)} said:\n{other.failure['log']}" for other in others]
        return CompileError(message, "\n\n".join([said, *logs]))
