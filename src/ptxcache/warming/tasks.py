"""One unit of warming: exactly the lookups that one call of the application will make."""

from __future__ import annotations

from dataclasses import dataclass

from ..base.keys import key_of
from ..base.threads import run_all, serial
from ..binary.kinds import Kind
from ..cache.job import Job
from ..cache.lookup import Lookup
from ..errors import CacheMissError, Error
from ..jobs.compile import CompileJob
from ..jobs.entries import input_of
from ..jobs.kinds import job_of
from ..jobs.plan import Call, Plan
from ..request.arch import number, suffix
from ..request.choice import Choice
from ..request.link import LinkInput
from ..store.entry import Entry

MAX_BUILDS = 100_000


@dataclass(eq=False)
class Task:
    label: str
    plan: Plan
    error: str | None = None  # why the task cannot even be tried

    @classmethod
    def failed(cls, label: str, error: str, arch: str = "") -> Task:
        return cls(label, Plan(Call.COMPILE, arch, Choice.AUTO, []), error)

    def title(self) -> str:
        return f"{self.label} [{self.plan.arch}]" if self.plan.arch else self.label

    def via(self) -> str:
        """The name of the API function through which the application asks for this task's result."""
        if self.error:
            return ""
        if self.plan.call in (Call.LINK, Call.ASSEMBLE):
            return "link_modules"
        makes_ptx = self.plan.call is Call.COMPILE and self.plan.sources()[0].output == Kind.PTX
        return "compile_to_ptx" if makes_ptx else "build"

    def identity(self) -> str:
        if self.error is not None:
            return key_of(failed=(self.title(), self.error))
        plan = self.plan
        items = (*plan.inputs, *plan.extras.files)
        return key_of(
            call=(plan.call, plan.arch, plan.choice.backend, *plan.extras.options),
            input=[item.digest if isinstance(item, LinkInput) else item.key() for item in items],
            root=[root for source in plan.sources() for root in source.search.roots],
            library=plan.extras.libraries,
        )

    def retargeted(self, arch: str) -> Task:
        if not suffix(arch) and number(arch) == number(self.plan.arch):
            return self  # keep a suffix like that of sm_90a, which the application asks for explicitly
        return Task(self.label, self.plan.for_target(arch))

    def run(self, lookup: Lookup) -> tuple[list[Entry], bool]:
        """Every entry that was used, and whether there was nothing to build."""
        if self.error is not None:
            raise ValueError(self.error)
        used: list[tuple[Job, Entry, bool]] = []
        lookup = lookup.under(observer=lambda job, entry, hit: used.append((job, entry, hit)))
        plan = self.plan
        if plan.call in (Call.LINK, Call.ASSEMBLE):
            results = iter(run_all(lambda source: lookup.fetch(CompileJob(source))[0], plan.sources()))
            plan = plan.with_inputs(lambda _: input_of(next(results)))
        lookup.fetch(job_of(plan))
        return [entry for _, entry, _ in used], all(hit or job.only_combines for job, _, hit in used)

    def look_up(self, lookup: Lookup) -> Found:
        """Find the task's entries, without building or storing anything."""
        try:
            with serial():
                return Found(self.run(lookup.under(lookup_only=True))[0])
        except CacheMissError as error:
            return Found([], error.miss.text if error.miss else str(error))
        except (Error, OSError, ValueError) as error:
            return Found([], str(error))


@dataclass
class Found:
    """The entries that a task needs, or why the cache cannot answer it."""

    entries: list[Entry]
    problem: str | None = None
