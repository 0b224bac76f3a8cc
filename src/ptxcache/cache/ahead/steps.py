"""Jobs as the steps of a stored order, and back. A step holds no source: that is in its old entry."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ...base.files import read_file
from ...request.choice import Choice
from ...request.compile import CompileRequest, RequestFields
from ...request.link import LinkExtras, LinkRequest, fit_target
from ...store.disk import Store
from ...store.entry import Entry
from ...store.orders import OrderStep, save_order
from ..build_job import BuildJob
from ..compile_job import CompileJob
from ..job import Job
from ..link_job import LinkJob, input_of

if TYPE_CHECKING:
    from . import Trail

# What has changed since an order was stored: for a target, a directory or a compiler's path, today's.
Moved = Mapping[str, str]


def _compile_fields(request: CompileRequest) -> RequestFields:
    return request.fields() | {"key": request.key()}


def step_of(job: Job, made_by: Mapping[str, str]) -> OrderStep:
    """A job that needs a file which the cache does not hold has only its key."""
    step: OrderStep = {"key": job.key}
    if isinstance(job, CompileJob):
        step |= {"sources": [job.request.fields() | {"key": job.key}], "program": job.program}
    elif isinstance(job, BuildJob) and not job.extras.files:
        step |= {"sources": list(map(_compile_fields, job.sources)), "link": [job.extras.options, job.extras.libraries]}
    elif isinstance(job, LinkJob) and not job.program and all(item.digest in made_by for item in job.request.inputs):
        request = job.request
        step |= {
            "inputs": [made_by[item.digest] for item in request.inputs],
            "link": [request.options, request.libraries],
        }
        step |= {"arch": request.arch, "backend": request.choice.backend, "relocatable": request.relocatable}
    return step


def save_trail(trail: Trail, from_step: int) -> None:
    steps = [step_of(job, trail.made_by) for job in list(trail.jobs.values())]
    targets = sorted({source["arch"] for step in steps for source in step.get("sources", ())})
    save_order(trail.store, trail.name, steps, [*targets, *trail.index_words(from_step)])
    trail.saved_steps = len(steps)


def _places(step: OrderStep) -> Iterable[list[str]]:
    yield [step.get("program") or ""]
    for source in step.get("sources", ()):
        yield [source["arch"]]
        yield [source["host_compiler"] or ""]
        yield list(source["search"][1])
        yield [folder for _, _, folder in source["toolkit_dirs"]]


def what_moved(old: OrderStep, job: Job) -> Moved:
    """By how one job differs from its step, the others are taken to differ too."""
    pairs = zip(_places(old), _places(step_of(job, {})), strict=False)
    return {was: now for before, after in pairs for was, now in zip(before, after, strict=False) if was and now}


def old_entry(store: Store, key: str) -> Entry:
    """Raises IndexError if it has been evicted."""
    return Entry.decode(read_file(store.path(key, store.names(key)[0])), key)


def _request(fields: RequestFields, store: Store, moved: Moved) -> CompileRequest:
    def today(value: Any) -> Any:
        return moved.get(value, value)

    request = CompileRequest.from_fields(fields, old_entry(store, fields["key"]).source())
    return request.replace(
        arch=today(request.arch),
        host_compiler=today(request.host_compiler),
        search=request.search.moved(list(map(today, request.search.roots))),
        toolkit_dirs=tuple((place, kind, today(folder)) for place, kind, folder in request.toolkit_dirs),
    ).spelling_its_roots()


def compile_job_of(step: OrderStep, store: Store, moved: Moved) -> Job:
    """For a step with `sources`."""
    requests = [_request(fields, store, moved) for fields in step["sources"]]
    if "link" not in step:
        return CompileJob(requests[0], program=moved.get(step["program"], step["program"]))
    options, libraries = step["link"]
    return BuildJob(requests, LinkExtras(tuple(options), (), tuple(libraries)))


def link_job_of(step: OrderStep, moved: Moved, result_of: Callable[[str], Entry]) -> Job:
    """For a step with `inputs`. `result_of` gives today's entry for an earlier step's key."""
    inputs = [input_of(result_of(key)) for key in step["inputs"]]
    options, libraries = step["link"]
    arch = fit_target(moved.get(step["arch"], step["arch"]), inputs, chosen=False)
    choice = Choice.of(step["backend"])
    return LinkJob(LinkRequest(inputs, tuple(options), tuple(libraries), arch, choice, step["relocatable"]))
