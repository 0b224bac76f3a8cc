"""For a GPU that is newer than the toolkit: PTX for the newest known target, which the driver then compiles."""

from __future__ import annotations

from ..base import log
from ..base.miss import Miss, Reason
from ..binary.kinds import Kind
from ..binary.ptx import needs_linking
from ..binary.symbols import kernels_of
from ..errors import TargetTooNewError
from ..request.link import LinkRequest
from ..store.entry import Entry
from ..toolchain.workers.messages import Reply
from .compile_job import CompileJob
from .entries import make_entry
from .job import Context, Job
from .link_job import LinkJob


class _PtxAsModule(LinkJob):
    """A link of one PTX module that needs nothing else is that PTX."""

    composite = True
    is_recordable = False  # the compile of its input is in the recording

    def run(self, context: Context) -> Entry:
        ptx = self.request.inputs[0].data
        kernels = kernels_of(ptx, Kind.PTX)
        reply: Reply = {
            "outcome": "done",
            "log": "",
            "names": {},
            "kernels": kernels,
            "variables": {},
            "milliseconds": 0,
        }
        entry = make_entry(self, Kind.PTX, reply, [], ptx)
        entry.not_stored = Miss(Reason.SUBSTITUTE, "it is its own input")
        return entry


def _needs_no_linker(request: LinkRequest) -> bool:
    first, *others = request.inputs
    return (
        not (others or request.libraries or request.relocatable)
        and first.kind == Kind.PTX
        and not needs_linking(first.data)
    )


def stand_in_for(job: Job, error: TargetTooNewError) -> Job:
    """Raises `error` if the caller chose the target, or if the job needs a linker that knows it."""
    stand_in: Job
    if isinstance(job, CompileJob) and job.detected and job.request.output in (Kind.CUBIN, Kind.PTX):
        stand_in = CompileJob(job.request.replace(arch=error.newest, output=Kind.PTX), program=job.program)
    elif isinstance(job, LinkJob) and job.detected and _needs_no_linker(job.request):
        stand_in = _PtxAsModule(job.request)
    else:
        raise error
    text = f"this GPU is newer than the CUDA toolkit, so the driver gets PTX for {error.newest}; install a newer CUDA"
    log.warn_once("newer GPU", text)
    return stand_in
