"""Compiling one source."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..base.config import settings
from ..base.miss import Miss
from ..cache.job import Context, Job
from ..errors import Error
from ..request.arch import compatible_targets, suffix
from ..request.compile import CompileRequest, has_prefix_map
from ..store.entry import Entry
from ..toolchain.discovery import find_tool
from ..toolchain.registry import NVRTC, choice_of_tool, compiler_for
from .entries import entry_for_any_folder, entry_of_reply, log_with_warnings, step_of, why_not_stored
from .planned import PlannedJob
from .validity import cannot_compile, check_compile

if TYPE_CHECKING:
    from ..base.keys import Description
    from ..store.record import Step
    from ..toolchain.dispatch import Built
    from ..toolchain.pch import PchSettings
    from .plan import Plan


class CompileJob(PlannedJob):
    def __init__(self, request: CompileRequest, detected: bool = False, program: str | None = None) -> None:
        """`detected` is True if the target came from the GPU, and not from the caller.

        `program` is the compiler's path.
        """
        self.request = request
        self.detected = detected
        self.program = program
        self.source = request.source
        self.target = request.arch
        self.compiler = request.choice.compiler
        self.key = request.key()

    def plan(self) -> Plan:
        from .plan import Plan

        return Plan.of_compile(self.request, self.program)

    @classmethod
    def of_plan(cls, plan: Plan) -> CompileJob:
        return cls(plan.sources()[0], program=plan.program)

    def describe(self) -> Description:
        return self.request.describe()

    def check(self, entry: Entry, context: Context) -> Miss | None:
        return check_compile(entry, entry.record["parts"][0], entry.lists, self.request, context, self.program)

    def recheck(self, entry: Entry, context: Context) -> Entry | None:
        from ..toolchain.dispatch import run_preprocessor

        if compiler_for(self.request.choice) is not NVRTC:
            return None
        return entry_for_any_folder(
            entry, run_preprocessor(self.request, context.memo, self.program), self.request.spellings()
        )

    def rewrite_log_paths(self, entry: Entry) -> None:
        from ..watching.paths import with_current_paths

        (step,) = entry.record["parts"]
        if "touched" in step:
            entry.record["log"] = with_current_paths(entry.record["log"], step["touched"], self.request.spellings())

    def cannot_run(self, context: Context) -> bool:
        return cannot_compile(self.request, context, self.program)

    def substitutes(self, context: Context) -> Iterable[Job]:
        request = self.request
        if not self.cannot_run(context):
            if not has_prefix_map(request.options):
                return ()
            # A replay builds in other folders, to which a prefix map does not apply.
            replayed = CompileJob(request.replace(keys_prefixes_as_given=True), program=self.program)
            return [replayed] if replayed.key != self.key else ()
        from .older import earlier_requests

        # A framework passes the target explicitly, but gets it from the GPU, so a compatible target is acceptable.
        is_the_gpus = self.detected or (request.choice.verbatim and not suffix(request.arch))
        others = [request.replace(arch=arch) for arch in compatible_targets(request.arch)] if is_the_gpus else []
        jobs = [CompileJob(other, program=self.program) for other in (*earlier_requests(request), *others)]
        return [job for job in jobs if job.key != self.key]

    def fallback_after(self, error: Error) -> Job | None:
        from .newer_gpu import compile_for_newer_gpu

        request = compile_for_newer_gpu(self.request, error) if self.detected else None
        return request and CompileJob(request, program=self.program)

    def for_target(self, arch: str) -> Job:
        return CompileJob(self.request.replace(arch=arch), self.detected, self.program)

    def prepare(self, context: Context) -> None:
        """Have a worker start, and load the compiler."""
        from ..toolchain.workers import pool

        backend = compiler_for(self.request.choice)
        if backend is NVRTC:
            if nvrtc := find_tool(NVRTC.compiler, context.memo, None, self.program):
                pool.current.start_early(nvrtc)
        elif not isinstance(backend.probe_inputs(self.request.host_compiler, self.program), str):
            pool.current.start_early(None)  # an nvcc worker loads no library, so it can start before nvcc is probed

    def _precompiled_headers(self, context: Context) -> PchSettings | None:
        """Where NVRTC may keep precompiled headers, or None if it must not use any."""
        now = settings()
        is_caught = self.request.callers_options is not None
        if context.plain or (self.request.choice.verbatim and (is_caught or not now.pch_for_adapters)):
            return None
        is_stored = context.store.keeps_entries and now.store_pch
        return {"directory": context.store.directory if is_stored else None, "max_size": context.store.max_size}

    def run(self, context: Context) -> Entry:
        from ..toolchain.dispatch import run_compile

        return self.entry_of(run_compile(self.request, context.memo, self._precompiled_headers(context), self.program))

    def entry_of(self, built: Built) -> Entry:
        tool, reply, data, lists, outputs = built
        step = step_of(tool, reply)
        if self.request.roots_behind_toolkit():
            step["roots_behind_toolkit"] = self.request.roots_behind_toolkit()
        reply["log"] = log_with_warnings(reply["log"], step)
        entry = entry_of_reply(self, self.request.output, reply, [step], data, lists)
        if outputs:
            entry.set_outputs(outputs)
        entry.not_stored = why_not_stored(reply)
        return entry

    def repeat(self, entry: Entry, context: Context) -> Entry:
        return CompileJob(with_backend_of(self.request, entry.record["parts"][0]), program=self.program).run(context)


def with_backend_of(request: CompileRequest, step: Step) -> CompileRequest:
    """The request, changed if necessary to use the backend that ran `step`."""
    made_by = choice_of_tool(step["tool"])
    return request if compiler_for(request.choice).name == made_by.backend else request.replace(choice=made_by)
