"""Compiling one source."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..base.config import settings
from ..base.miss import Miss, Reason
from ..request.arch import compatible_targets, suffix
from ..request.choice import Choice
from ..request.compile import CompileRequest
from ..store.entry import Entry
from ..toolchain.discovery import find_tool
from ..toolchain.registry import NVCC, NVRTC, backends_for, choice_of_tool
from ..toolchain.tools import RECIPE
from .entries import log_with_warnings, make_entry
from .job import Context, Job
from .validity import cannot_compile, check_compile

if TYPE_CHECKING:
    from ..request.keys import Description
    from ..store.record import Step


def pinned(request: CompileRequest, step: Step) -> CompileRequest:
    """The request, for the backend that made `step`."""
    is_pinned = request.choice.is_named or (request.choice is Choice.PYCUDA and step["tool"] == NVCC.compiler)
    return request if is_pinned else request.replace(choice=choice_of_tool(step["tool"]))


class CompileJob(Job):
    def __init__(self, request: CompileRequest, detected: bool = False, program: str | None = None) -> None:
        """`detected` says that the target is the GPU's, not the caller's choice. `program` is the compiler's path."""
        self.request = request
        self.detected = detected
        self.program = program
        self.source = request.source
        self.key = request.key()

    def describe(self) -> Description:
        return self.request.describe()

    def check(self, entry: Entry, context: Context) -> Miss | None:
        return check_compile(entry.record["parts"][0], entry.toolkit, self.request, context, self.program)

    def cannot_run(self, context: Context) -> bool:
        return cannot_compile(self.request, context, self.program)

    def substitutes(self, context: Context) -> Iterable[Job]:
        request = self.request
        # A framework names the target, but takes it from the GPU.
        is_the_gpus = self.detected or (request.choice.verbatim and not suffix(request.arch))
        others = [request.replace(arch=arch) for arch in compatible_targets(request.arch)] if is_the_gpus else []
        earlier = request.with_paths_in_key()
        others = [earlier, earlier.as_first_release_read_it(), *others]
        jobs = [CompileJob(other, program=self.program) for other in others]
        jobs = [job for job in jobs if job.key != self.key]
        return jobs if jobs and self.cannot_run(context) else ()

    def for_target(self, arch: str) -> Job:
        return CompileJob(self.request.replace(arch=arch), self.detected, self.program)

    def prepare(self, context: Context) -> None:
        """Have a worker start, and load the compiler that this request would try first."""
        from ..toolchain.workers import pool

        backends = backends_for(self.request.choice)
        may_have_nvcc = not isinstance(NVCC.probe_inputs(self.request.host_compiler, self.program), str)
        if NVCC in backends and may_have_nvcc:
            pool.current.start_early(None)  # there is nothing to load, so it need not wait for nvcc to be probed
        elif NVRTC in backends and (nvrtc := find_tool(NVRTC.compiler, context.memo, None, self.program)):
            pool.current.start_early(nvrtc)

    def run(self, context: Context) -> Entry:
        from ..toolchain.dispatch import Compilation

        is_caught = self.request.callers_options is not None
        wants_pch = not self.request.choice.verbatim or (settings().pch_for_adapters and not is_caught)
        pch = context.pch if wants_pch else None
        built = Compilation(self.request, context.memo, pch, self.program).run()
        reply = built.reply
        step: Step = {"tool": built.tool.name, "version": built.tool.version, "recipe": RECIPE, "reads": reply["reads"]}
        if reply["differences"]:
            step["differences"] = reply["differences"]
        if built.refused_by:
            step["refused_by"] = built.refused_by
        if self.request.roots_behind_toolkit():
            step["roots_behind_toolkit"] = self.request.roots_behind_toolkit()
        if built.passed_over:
            step["passed_over"] = built.passed_over
        reply["log"] = log_with_warnings(reply["log"], step)
        entry = make_entry(self, self.request.output, reply, [step], built.data, built.toolkit)
        if reply["not_stored"] is not None:
            reason, text = reply["not_stored"]
            entry.not_stored = Miss(Reason(reason), text)
        return entry

    def repeat(self, entry: Entry, context: Context) -> Entry:
        return CompileJob(pinned(self.request, entry.record["parts"][0]), program=self.program).run(context)
