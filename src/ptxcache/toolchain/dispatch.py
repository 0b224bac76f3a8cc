"""The caller's side of a compile: choose a compiler, hand the job to a worker, and explain a failure."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..base import log
from ..base.fingerprints import Memo, memo_name
from ..errors import CompileError, Error, TargetTooNewError, ToolchainError
from ..request.arch import number
from ..request.compile import CompileRequest
from .backend import NVCC_FIRST, Backend, Severity
from .discovery import find_tool, installation, with_toolkit
from .registry import BACKENDS, backends_for, title_of
from .tools import Tool
from .workers import pool
from .workers.messages import CompileMessage, CompileReply, Failure, PchPlan

INSTALL_HINT = "Install NVIDIA's wheels with pip install \".[cu13]\" in ptxcache's checkout, or put nvcc on PATH."
# In a log, the signs that the compiler only lacks something that nvcc has.
_LIMITS = re.compile(
    r"unrecognized option|considered a host function|host functions are not allowed"
    r"|host variables are not allowed|cannot open source file"
)
_INCLUDE_LINE = re.compile(rb"^[ \t]*#[ \t]*include.*", re.MULTILINE)


class Built(NamedTuple):
    tool: Tool
    reply: CompileReply
    data: bytes
    toolkit: bytes
    passed_over: str  # why an earlier compiler was not used
    nvcc_refused: bool = False


class _Refusal(NamedTuple):
    backend: Backend
    failure: Failure


def unsupported_target(tool: Tool, arch: str) -> ToolchainError | None:
    if not tool.targets or number(arch) in tool.targets:
        return None
    is_too_new = number(arch) > max(tool.targets)
    cure = "a newer CUDA" if is_too_new else "CUDA 12 (the cu12 extra) for older GPUs"
    known = ", ".join(f"sm_{target}" for target in sorted(tool.targets))
    text = f"{title_of(tool.name)} {tool.version} cannot build for {arch}. It knows {known}. "
    text += f"Name one of those, or install {cure}."
    if not is_too_new:
        return ToolchainError(text)
    error = TargetTooNewError(text)
    error.newest = f"sm_{max(tool.targets)}"
    return error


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
            self.passed_over = reason
        elif error := unsupported_target(tool, self.request.arch):
            self.wrong_target.append(error)
            self.passed_over = f"{title_of(tool.name)} {tool.version} does not know {self.request.arch}"
        else:
            return with_toolkit(tool, self.request.toolkit_dirs)
        return None

    def _run(self, backend: Backend, tool: Tool, last_resort: bool) -> Built | None:
        message: CompileMessage = {
            "op": "compile",
            "backend": backend.name,
            "tool": tool.fields,
            "request": self.request.fields(),
            "pch": self.pch,
            "last_resort": last_resort,
        }
        reply: CompileReply | Failure
        reply, blobs = pool.call(message, [self.request.source], tool)
        if reply["outcome"] == "crashed":  # perhaps for what earlier jobs left in the worker
            message["pch"] = None
            reply, blobs = pool.call(message, [self.request.source], tool)
        if reply["outcome"] != "done":
            self.refusals.append(_Refusal(backend, checked(reply, tool)))
            return None
        return Built(tool, reply, blobs[0], blobs[1], self.passed_over)

    def _nvcc_may_be_there(self) -> bool:
        """A quick look, since asking nvcc itself would cost more than a small compile."""
        return not isinstance(BACKENDS["nvcc"].question(self.request.host_compiler, self.program), str)

    def _add_host_macros(self, reply: CompileReply) -> None:
        """The shipped list of nvcc's macros comes from one host compiler. Ask this machine's about the rest."""
        nvcc = reply["unknown_macros"] and find_tool("nvcc", self.memo, self.request.host_compiler, self.program)
        if nvcc:
            from .nvcc.macros import predefined_macros

            for name in sorted(predefined_macros(nvcc, self.memo).intersection(reply["unknown_macros"])):
                reply["differences"].append((Severity.MEANING, f"it tests `{name}`, which only nvcc defines"))

    def _opening_name(self, tool: Tool) -> str:
        """Stands for all the sources that include the same headers, with the same options."""
        includes = [line.decode("latin-1") for line in _INCLUDE_LINE.findall(self.request.source)]
        search = self.request.search
        return memo_name("refused", tool.version, includes, self.request.options, search.roots, search.pre_includes)

    def _refused_in_a_header(self) -> bool:
        """Whether the first compiler's refusal had nothing to do with the source's own code."""
        first = re.search(r"^(.*)\(\d+\): (?:catastrophic )?error.*", self.refusals[0].failure["log"], re.MULTILINE)
        return first is not None and (first[1] != self.request.shown_path() or "cannot open source" in first[0])

    def _try_imitation(self, backend: Backend, tool: Tool) -> tuple[Built | None, bool]:
        """Try a compiler while nvcc is still to come. Returns its result, and whether that is nvcc's too."""
        if remembered := self.memo.get(self._opening_name(tool)):
            self.passed_over = f"{remembered.decode()} (remembered from a source with the same headers)"
            return None, False
        built = self._run(backend, tool, last_resort=False)
        if built is None:
            lines = self.refusals[-1].failure["log"].splitlines()
            first_error = next((line for line in lines if "error" in line), lines[0] if lines else "")
            self.passed_over = f"{title_of(tool.name)} cannot compile it: {first_error[:300]}"
            return None, False
        self._add_host_macros(built.reply)
        if built.reply["differences"]:
            self.passed_over = built.reply["differences"][0][1]
        return built, not built.reply["differences"]

    def run(self) -> Built:
        backends = backends_for(self.request.backend)
        set_aside: list[tuple[Backend, Tool, Built | None]] = []
        for backend in backends:
            tool = self._tool(backend)
            if tool is None:
                continue
            if backend.imitates_nvcc and backend is not backends[-1] and self._nvcc_may_be_there():
                built, is_exact = self._try_imitation(backend, tool)
                if built is not None and is_exact:
                    return built
                set_aside.append((backend, tool, built))
                continue
            if self.request.backend == NVCC_FIRST and backend.imitates_nvcc:
                why = "; ".join([*self.absent, *map(str, self.wrong_target)])
                log.warn_once("no nvcc", f"PyCUDA would use nvcc, but {why}; compiling with {title_of(tool.name)}")
            built = self._run(backend, tool, last_resort=True)
            if built is not None:
                if backend.imitates_nvcc:
                    self._add_host_macros(built.reply)
                elif set_aside and self.refusals and self._refused_in_a_header():
                    self.memo.put(self._opening_name(set_aside[0][1]), self.passed_over.encode(errors="replace"))
                return self._accepted(built)
            if self.request.backend == NVCC_FIRST:  # PyCUDA would fail too
                break
        return self._last_resort(set_aside)

    def _last_resort(self, set_aside: list[tuple[Backend, Tool, Built | None]]) -> Built:
        """nvcc has failed, or turned out not to work. Take what another compiler can make of the source."""
        nvcc_refused = any(not refusal.backend.imitates_nvcc for refusal in self.refusals)
        for backend, tool, built in set_aside:
            earlier = [refusal for refusal in self.refusals if refusal.backend is backend]
            if earlier and not earlier[0].failure.get("worth_second_try"):
                continue
            if built is None or not built.data:
                built = self._run(backend, tool, last_resort=True)
            if built is not None:
                return self._accepted(built._replace(passed_over="", nvcc_refused=nvcc_refused))
        raise self._error()

    def _accepted(self, built: Built) -> Built:
        dropped = [text for severity, text in built.reply["differences"] if severity == Severity.LAYOUT]
        if not dropped or self.request.backend in BACKENDS:
            return built
        if any(not refusal.backend.imitates_nvcc for refusal in self.refusals):
            raise self._error()
        problem = "\n".join(dropped)
        why = self.absent[0] if self.absent else "nvcc cannot be used"
        raise CompileError(
            f"{title_of(built.tool.name)} would give {self.request.name} another data layout than nvcc does:\n"
            f"{problem}\n"
            f'Change that, or install nvcc ({why}). backend="{built.tool.name}" accepts the other layout.',
            problem,
        )

    def _error(self) -> Error:
        request = self.request
        if self.refusals:
            return self._compile_error()
        if self.wrong_target:
            return self.wrong_target[0]
        if self.unable:
            why = self.absent[0] if self.absent else f"the backend is set to {request.backend}"
            return ToolchainError(f"cannot compile {request.name}: {self.unable[0]}. That needs nvcc, but {why}.")
        return ToolchainError(f"no compiler for {request.name}: {'; '.join(self.absent)}. {self._install_hint()}")

    def _install_hint(self) -> str:
        others = [backend for backend in BACKENDS.values() if backend not in backends_for(self.request.backend)]
        usable = [backend.name for backend in others if find_tool(backend.compiler, self.memo)]
        return f"The backend is set to {self.request.backend}; {usable[0]} is installed." if usable else INSTALL_HINT

    def _compile_error(self) -> CompileError:
        logs = {refusal.backend: refusal.failure for refusal in self.refusals}
        backend, failure = next(iter(logs.items()))
        only_limited = backend.imitates_nvcc and bool(_LIMITS.search(failure["log"]))
        order = list(logs)
        if only_limited or failure["outcome"] == "crashed":  # then nvcc's log is the one about the user's mistake
            order.reverse()
        leading = logs[order[0]]["log"]
        others = [f"{title_of(other.compiler)} said:\n{logs[other]['log']}" for other in order[1:]]
        message = (
            f"{title_of(order[0].compiler)} cannot compile {self.request.name} for {self.request.arch}:\n{leading}"
        )
        if only_limited and not others and not self.request.verbatim:
            why = self.absent[0] if self.absent else f"the backend is set to {backend.name}"
            message += f"\nHost code, most standard headers and some options need nvcc, but {why}."
        return CompileError(message, "\n\n".join([leading, *others]))


def start_worker(request: CompileRequest, memo: Memo, program: str | None) -> None:
    """Have a worker load the first compiler that this request would try."""
    tool = find_tool(backends_for(request.backend)[0].compiler, memo, request.host_compiler, program)
    if tool is not None:
        pool.current.start_early(tool)
