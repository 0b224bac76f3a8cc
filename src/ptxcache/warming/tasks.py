"""One thing to warm: the very lookups that an application's call will make."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..api.link_arguments import Linkage, fit_target, input_of
from ..base.threads import run_all
from ..cache.build_job import BuildJob
from ..cache.compile_job import CompileJob, LinkJob
from ..cache.lookup import Cache, Job
from ..request.arch import number, suffix
from ..request.compile import CompileRequest, LinkInput, LinkRequest, key_of
from ..store.entry import Entry

MAX_BUILDS = 100_000


@dataclass
class Task:
    """`compile` the one input; compile each input and `link` the results; or `build` them."""

    call: str
    label: str
    arch: str
    inputs: list[CompileRequest | LinkInput] = field(default_factory=list)
    linkage: Linkage = field(default_factory=lambda: Linkage((), [], ()))
    backend: str = "auto"
    error: str | None = None  # why it cannot even be tried

    def title(self) -> str:
        return f"{self.label} [{self.arch}]"

    def via(self) -> str:
        if self.call == "link":
            return "link_modules"
        ptx = self.call == "compile" and any(request.output == "ptx" for request in self.requests())
        return "" if self.error else "compile_to_ptx" if ptx else "build"

    def requests(self) -> list[CompileRequest]:
        return [item for item in self.inputs if isinstance(item, CompileRequest)]

    def identity(self) -> str:
        return key_of(
            call=(self.call, self.arch, self.backend, self.error or "", *self.linkage.options),
            input=[i.digest if isinstance(i, LinkInput) else i.key() for i in (*self.inputs, *self.linkage.files)],
            root=[root for request in self.requests() for root in request.search.roots],
            library=self.linkage.named,
        )

    def retargeted(self, arch: str) -> Task:
        if not suffix(arch) and number(arch) == number(self.arch):
            arch = self.arch  # the application asks for sm_90a by name
        inputs = [i.replace(arch=arch) if isinstance(i, CompileRequest) else i for i in self.inputs]
        return Task(self.call, self.label, arch, inputs, self.linkage, self.backend, self.error)

    def run(self, cache: Cache) -> tuple[list[Entry], bool]:
        """Every entry that was used, and whether there was nothing to build."""
        if self.error is not None:
            raise ValueError(self.error)
        used: list[tuple[Job, Entry, bool]] = []
        cache = cache._view(observer=lambda *event: used.append(event))

        def compiled(item: CompileRequest | LinkInput) -> LinkInput:
            if isinstance(item, LinkInput):
                return item
            return input_of(cache._fetch(CompileJob(item))[0])

        if self.call == "compile":
            cache._fetch(CompileJob(self.requests()[0]))
        elif self.call == "build":
            cache._fetch(BuildJob(self.requests(), self.linkage))
        else:
            inputs = run_all(compiled, self.inputs, 1 if cache._look_only else None) + self.linkage.files
            arch = fit_target(self.arch, inputs, chosen=False)
            cache._fetch(LinkJob(LinkRequest(inputs, self.linkage.options, self.linkage.named, arch, self.backend)))
        return [entry for _, entry, _ in used], all(hit or job.composite for job, _, hit in used)
