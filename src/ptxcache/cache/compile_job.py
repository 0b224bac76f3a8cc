"""Compiling one source."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..base.miss import Miss, Reason
from ..errors import CompileError
from ..request.arch import compatible_targets
from ..request.compile import CompileRequest
from ..store.entry import Entry
from ..toolchain.backend import NVCC_FIRST, Severity
from ..toolchain.registry import BACKEND_OF_TOOL
from ..toolchain.tools import RECIPE
from .entries import make_entry
from .job import Context, Job
from .steps import cannot_compile, check_compile

if TYPE_CHECKING:
    from ..request.keys import Description
    from ..store.record import Step
    from ..toolchain.dispatch import Built


def warnings_in(step: Step) -> list[str]:
    """Where a compile may have given other code than nvcc would."""
    reported = [text for severity, text in step.get("differences", ()) if severity != Severity.PREFERENCE]
    return [f"the result may differ from nvcc's: {text}" for text in reported]


def pinned(request: CompileRequest, step: Step) -> CompileRequest:
    """The request, for the backend that made `step`."""
    backend = BACKEND_OF_TOOL[step["tool"]]
    stays_as_it_is = request.backend == NVCC_FIRST and not backend.imitates_nvcc
    return request if stays_as_it_is else request.replace(backend=backend.name)


class CompileJob(Job):
    def __init__(self, request: CompileRequest, detected: bool = False, program: str | None = None) -> None:
        """`detected` says that the target is the GPU's, not the caller's choice. `program` names an nvcc to use."""
        self.request = request
        self.detected = detected
        self.program = program
        self.source = request.source
        self.key = request.key()

    def describe(self) -> Description:
        return self.request.describe()

    def check(self, entry: Entry, context: Context) -> Miss | None:
        return check_compile(entry.record["parts"][0], entry.toolkit, self.request, context, self.program)

    def substitutes(self, context: Context) -> Iterable[Job]:
        request = self.request
        others = [request.replace(arch=arch) for arch in compatible_targets(request.arch)] if self.detected else []
        jobs = [CompileJob(other) for other in (request.as_first_release_read_it(), *others)]
        jobs = [job for job in jobs if job.key != self.key]
        return jobs if jobs and cannot_compile(request.backend, context) else ()

    def prepare(self, context: Context) -> None:
        from ..toolchain.dispatch import start_worker

        start_worker(self.request, context.memo, self.program)

    def _compile(self, context: Context) -> Built:
        from ..toolchain.dispatch import Compilation

        try:
            return Compilation(self.request, context.memo, context.pch, self.program).run()
        except CompileError:
            # nvcc refuses a Latin-1 byte inside a literal. Such a file is read as Latin-1 throughout.
            transcoded = self.request.as_first_release_read_it()
            if self.request.verbatim or transcoded.key() == self.key:
                raise
        return Compilation(transcoded, context.memo, context.pch, self.program).run()

    def run(self, context: Context) -> Entry:
        built = self._compile(context)
        reply = built.reply
        step: Step = {"tool": built.tool.name, "version": built.tool.version, "recipe": RECIPE, "reads": reply["reads"]}
        if reply["differences"]:
            step["differences"] = reply["differences"]
        if built.nvcc_refused:
            step["nvcc_refused"] = True
        if built.passed_over:
            step["passed_over"] = built.passed_over
        reply["log"] = "\n".join([reply["log"], *(f"warning: {text}" for text in warnings_in(step))]).strip()
        entry = make_entry(self, self.request.output, reply, [step], built.data, built.toolkit)
        if reply["not_stored"] is not None:
            reason, text = reply["not_stored"]
            entry.not_stored = Miss(Reason(reason), text)
        return entry

    def repeat(self, entry: Entry, context: Context) -> Entry:
        return CompileJob(pinned(self.request, entry.record["parts"][0]), program=self.program).run(context)
