"""Plans as the steps of a stored order, and back. A step holds no source text: that is in its old entry."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..cache.job import Job
from ..request.choice import Choice
from ..request.compile import CompileRequest, RequestFields
from ..request.link import LinkExtras
from ..store.disk import Store
from ..store.entry import Entry
from ..store.orders import OrderStep, newest_entry
from .entries import input_of
from .kinds import job_of
from .plan import Call, Plan


def step_of(key: str, plan: Plan, made_by: Mapping[str, str]) -> OrderStep:
    """A plan that needs a file which the cache does not hold has only its key."""
    step: OrderStep = {"key": key}
    files, sources = plan.files(), plan.sources()
    if any(file.digest not in made_by for file in files) or (files and (sources or plan.program)):
        return step
    if sources:
        step["sources"] = [source.fields() | {"key": source.key()} for source in sources]
    else:
        step |= {"inputs": [made_by[file.digest] for file in files], "arch": plan.arch}
        step |= {"backend": plan.choice.backend, "relocatable": plan.call is Call.ASSEMBLE}
    if plan.call is Call.COMPILE:
        step["program"] = plan.program
    else:
        step["link"] = [plan.extras.options, plan.extras.libraries]
    return step


def _places(step: OrderStep) -> Iterable[list[str]]:
    yield [step.get("program") or ""]
    for source in step.get("sources", ()):
        yield [source["arch"]]
        yield [source["host_compiler"] or ""]
        yield list(source["search"][1])
        yield [folder for _, _, folder in source["toolkit_dirs"]]


class StepReader:
    def __init__(self, store: Store, old: OrderStep, new: OrderStep) -> None:
        """Where one job's target, directories or compiler have changed from `old` to `new`, so have the others'."""
        self.store = store
        pairs = zip(_places(old), _places(new), strict=False)
        self.moved = {
            was: now for before, after in pairs for was, now in zip(before, after, strict=False) if was and now
        }

    def _today(self, value: Any) -> Any:
        return self.moved.get(value, value)

    def _request(self, fields: RequestFields) -> CompileRequest:
        request = CompileRequest.from_fields(fields, newest_entry(self.store, fields["key"]).source())
        return request.replace(
            arch=self._today(request.arch),
            host_compiler=self._today(request.host_compiler),
            search=request.search.moved(list(map(self._today, request.search.roots))),
            toolkit_dirs=tuple((place, kind, self._today(folder)) for place, kind, folder in request.toolkit_dirs),
        ).spelling_its_roots()

    def needs_results(self, step: OrderStep) -> bool:
        return "inputs" in step

    def job_of(self, step: OrderStep, result_of: Callable[[str], Entry]) -> Job | None:
        options, libraries = step.get("link", ((), ()))
        extras = LinkExtras(tuple(options), (), tuple(libraries))
        if sources := list(map(self._request, step.get("sources", ()))):
            call = Call.BUILD if "link" in step else Call.COMPILE
            return job_of(
                Plan(call, sources[0].arch, sources[0].choice, sources, extras, self._today(step.get("program")))
            )
        if inputs := [input_of(result_of(key)) for key in step.get("inputs", ())]:
            call = Call.ASSEMBLE if step["relocatable"] else Call.LINK
            return job_of(Plan(call, self._today(step["arch"]), Choice.of(step["backend"]), inputs, extras))
        return None

    def rest(self) -> None:
        from ..toolchain.workers import pool

        pool.guesses.retire_idle()
