"""One thing to warm: the very lookups that an application's call will make."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import StrEnum

from ..base.threads import run_all, serial
from ..binary.kinds import Kind
from ..cache.build_job import BuildJob
from ..cache.compile_job import CompileJob
from ..cache.job import Job
from ..cache.link_job import LinkJob, input_of
from ..cache.lookup import Lookup
from ..errors import CacheMissError, Error
from ..request.arch import number, suffix
from ..request.choice import Choice
from ..request.compile import CompileRequest
from ..request.keys import key_of
from ..request.link import LinkExtras, LinkInput, LinkRequest, fit_target
from ..store.entry import Entry

MAX_BUILDS = 100_000


class Call(StrEnum):
    COMPILE = "compile"  # the one input
    LINK = "link"  # compile each input, and link the results
    ASSEMBLE = "assemble"  # as LINK, but the one input is left relocatable
    BUILD = "build"


@dataclass(eq=False)
class Task:
    call: Call
    label: str
    arch: str
    inputs: list[CompileRequest | LinkInput] = field(default_factory=list)
    extras: LinkExtras = field(default_factory=LinkExtras)
    choice: Choice = Choice.AUTO
    error: str | None = None  # why it cannot even be tried

    def title(self) -> str:
        return self.label if self.arch == "?" else f"{self.label} [{self.arch}]"

    def via(self) -> str:
        """The function through which the application asks for it."""
        if self.error:
            return ""
        if self.call in (Call.LINK, Call.ASSEMBLE):
            return "link_modules"
        makes_ptx = self.call is Call.COMPILE and self.requests()[0].output == Kind.PTX
        return "compile_to_ptx" if makes_ptx else "build"

    def requests(self) -> list[CompileRequest]:
        return [item for item in self.inputs if isinstance(item, CompileRequest)]

    def identity(self) -> str:
        items = (*self.inputs, *self.extras.files)
        return key_of(
            call=(self.call, self.arch, self.choice.backend, self.error or "", *self.extras.options),
            input=[item.digest if isinstance(item, LinkInput) else item.key() for item in items],
            root=[root for request in self.requests() for root in request.search.roots],
            library=self.extras.libraries,
        )

    def retargeted(self, arch: str) -> Task:
        if not suffix(arch) and number(arch) == number(self.arch):
            arch = self.arch  # the application asks for sm_90a by name
        inputs = [item.replace(arch=arch) if isinstance(item, CompileRequest) else item for item in self.inputs]
        return replace(self, arch=arch, inputs=inputs)

    def run(self, lookup: Lookup) -> tuple[list[Entry], bool]:
        """Every entry that was used, and whether there was nothing to build."""
        if self.error is not None:
            raise ValueError(self.error)
        used: list[tuple[Job, Entry, bool]] = []
        lookup = lookup.observed_by(lambda job, entry, hit: used.append((job, entry, hit)))

        def compiled(item: CompileRequest | LinkInput) -> LinkInput:
            return item if isinstance(item, LinkInput) else input_of(lookup.fetch(CompileJob(item))[0])

        if self.call is Call.COMPILE:
            lookup.fetch(CompileJob(self.requests()[0]))
        elif self.call is Call.BUILD:
            lookup.fetch(BuildJob(self.requests(), self.extras))
        else:
            inputs = run_all(compiled, self.inputs) + self.extras.files
            arch = self.arch if self.choice.verbatim else fit_target(self.arch, inputs, chosen=False)
            lookup.fetch(
                LinkJob(
                    LinkRequest(
                        inputs,
                        self.extras.options,
                        self.extras.libraries,
                        arch,
                        self.choice,
                        relocatable=self.call is Call.ASSEMBLE,
                    )
                )
            )
        return [entry for _, entry, _ in used], all(hit or job.composite for job, _, hit in used)

    def look_up(self, lookup: Lookup) -> Found:
        """Builds nothing, and stores nothing."""
        try:
            with serial():
                return Found(self.run(lookup.checking())[0])
        except CacheMissError as error:
            return Found([], error.miss.text if error.miss else str(error))
        except (Error, OSError, ValueError) as error:
            return Found([], str(error))


@dataclass
class Found:
    """The entries that a task needs, or why the cache cannot answer it."""

    entries: list[Entry]
    problem: str | None = None
