"""For a GPU that is newer than the toolkit: PTX for the newest known target, which the driver then compiles."""

from __future__ import annotations

from ..base import log
from ..binary.ptx import needs_linking
from ..binary.symbols import kernels_of
from ..errors import TargetTooNewError
from ..store.entry import Entry
from ..toolchain.workers.messages import Reply
from .compile_job import CompileJob
from .entries import make_entry
from .job import Job
from .link_job import LinkJob
from .lookup import Lookup


def _as_module(job: LinkJob) -> Entry | None:
    """A link of one PTX module that needs nothing else is that PTX."""
    request = job.request
    first, *others = request.inputs
    if others or request.libraries or first.kind != "ptx" or needs_linking(first.data):
        return None
    kernels = kernels_of(first.data, "ptx")
    reply: Reply = {"outcome": "done", "log": "", "names": {}, "kernels": kernels, "variables": {}, "milliseconds": 0}
    return make_entry(job, "ptx", reply, [], first.data)


def fetch_as_ptx(lookup: Lookup, job: Job, error: TargetTooNewError) -> tuple[CompileJob | LinkJob, tuple[Entry, bool]]:
    """The job that stands in for `job`, and its result.

    Raises `error` if the caller chose the target, or if the job needs a linker that knows it.
    """
    result: tuple[CompileJob | LinkJob, tuple[Entry, bool]]
    if isinstance(job, CompileJob) and job.detected and job.request.output in ("cubin", "ptx"):
        as_ptx = CompileJob(job.request.replace(arch=error.newest, output="ptx"), program=job.program)
        result = as_ptx, lookup.fetch(as_ptx)
    elif isinstance(job, LinkJob) and job.detected and (entry := _as_module(job)):
        result = LinkJob(job.request.replace(arch=error.newest)), (entry, False)
    else:
        raise error
    text = f"this GPU is newer than the CUDA toolkit, so the driver gets PTX for {error.newest}; install a newer CUDA"
    log.warn_once("newer GPU", text)
    return result
