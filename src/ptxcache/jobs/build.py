"""`build`: compile several sources in parallel and link them, remembered as one entry."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..base.keys import BUILD, Fields, key_of, other_fields
from ..base.miss import Miss, Reason
from ..binary.kinds import Kind
from ..cache.job import Context, Job
from ..request.arch import compatible_targets
from ..request.choice import Choice
from ..request.compile import CompileRequest
from ..request.link import LinkExtras, LinkRequest
from ..store.entry import Entry
from ..toolchain.registry import choice_of_tool
from .compile import CompileJob, with_backend_of
from .entries import entry_of_reply, input_of, joined_steps, steps_in
from .link import LinkJob, merged_names
from .planned import PlannedJob
from .validity import cannot_compile, check_compile, check_links, most_serious

if TYPE_CHECKING:
    from ..base.keys import Description
    from ..toolchain.workers.messages import Reply
    from .plan import Plan


class BuildJob(PlannedJob):
    """A build's entry holds the image and each step's dependencies, so that a warm build reads one file."""

    only_combines = True

    def __init__(
        self, sources: list[CompileRequest], extras: LinkExtras, detected: bool = False, linker: Choice | None = None
    ) -> None:
        """`linker` names the backend that links, if that is not the sources' own choice."""
        self.sources = sources
        self.extras = extras
        self.detected = detected
        self.linker = linker or sources[0].choice
        self.target = sources[0].arch
        self.compiler = sources[0].choice.compiler
        self._source_keys = [source.key() for source in sources]
        self.key = key_of(**self.keyed_fields())

    def keyed_fields(self) -> Fields:
        return {
            "build1": self._source_keys,
            "option": self.extras.options,
            "file": [item.digest for item in self.extras.files],
            "library": self.extras.libraries,
        }

    def plan(self) -> Plan:
        from .plan import Call, Plan

        return Plan(Call.BUILD, self.target, self.sources[0].choice, self.sources, self.extras)

    @classmethod
    def of_plan(cls, plan: Plan) -> BuildJob:
        return cls(plan.sources(), plan.extras)

    def describe(self) -> Description:
        fields = self.keyed_fields()
        keyed = zip(self.sources, fields.pop("build1"), strict=True)
        return {
            "name": " + ".join(source.name for source in self.sources),
            "arch": self.sources[0].arch,
            "output": BUILD,
            "source": self.key[:16],
            "inputs": [[source.name, source.output.value, key[:16]] for source, key in keyed],
            "options": [*fields.pop("option"), *(f"-l{name}" for name in fields.pop("library"))],
            "more": other_fields(fields),
        }

    def check(self, entry: Entry, context: Context) -> Miss | None:
        steps = steps_in(entry)
        compiles, links = steps[: len(self.sources)], steps[len(self.sources) :]
        misses = []
        previous = None
        for (step, lists), source in zip(compiles, self.sources, strict=True):
            # Skip a check that would only repeat the previous one.
            if step != previous or source.search.roots or source.is_portable:
                misses.append(check_compile(entry, step, lists, source, context))
            previous = step
        return most_serious([*misses, check_links(links, self.linker, context)])

    def rewrite_log_paths(self, entry: Entry) -> None:
        from ..watching.paths import with_current_paths

        for step, source in zip(entry.record["parts"], self.sources, strict=False):
            if "touched" in step:
                entry.record["log"] = with_current_paths(entry.record["log"], step["touched"], source.spellings())

    def cannot_run(self, context: Context) -> bool:
        return cannot_compile(self.sources[0], context)

    def substitutes(self, context: Context) -> Iterable[Job]:
        if not self.cannot_run(context):
            return ()
        from .older import earlier_requests

        variants = [list(sources) for sources in zip(*map(earlier_requests, self.sources), strict=True)]
        for arch in compatible_targets(self.target) if self.detected else ():
            variants.append([source.replace(arch=arch) for source in self.sources])
        return [job for sources in variants if (job := BuildJob(sources, self.extras)).key != self.key]

    def for_target(self, arch: str) -> Job:
        return BuildJob([source.replace(arch=arch) for source in self.sources], self.extras, self.detected)

    def run(self, context: Context) -> Entry:
        from ..base.threads import run_all

        compiled = run_all(lambda source: context.fetch(CompileJob(source, self.detected)), self.sources)
        entries = [entry for entry, _ in compiled]
        inputs = [*map(input_of, entries), *self.extras.files]
        arch = self.sources[0].arch
        request = LinkRequest(inputs, self.extras.options, self.extras.libraries, arch, self.linker)
        linked, link_hit = context.fetch(LinkJob(request, self.detected))
        everything = [*entries, linked]
        reply: Reply = {
            "outcome": "done",
            "log": "\n".join(entry.record["log"] for entry in everything if entry.record["log"]),
            "names": merged_names(entries),
            "kernels": linked.record["kernels"],
            "variables": linked.record["variables"],
            "milliseconds": sum(entry.milliseconds for entry in everything),
        }
        steps, lists = joined_steps([step for entry in everything for step in steps_in(entry)])
        for step, source in zip(steps, self.sources, strict=False):
            if "in_log" in step.get("touched", {}):  # a hit's log was rewritten with the current paths
                in_log = {folder: os.path.join(source.spellings()[folder], "") for folder in step["touched"]["in_log"]}
                step["touched"] = {**step["touched"], "in_log": in_log}
        whole = entry_of_reply(self, Kind.CUBIN, reply, steps, linked.data, lists)
        whole.record["arch"] = linked.record["arch"]
        whole.not_stored = next((entry.not_stored for entry in everything if entry.not_stored), None)
        if [entry.record["key"] for entry in everything] != [*self._source_keys, request.key()]:
            whole.not_stored = Miss(Reason.SUBSTITUTE, "it was made for another GPU, or by an earlier release")
        whole.is_made_of_hits = link_hit and all(hit for _, hit in compiled)
        return whole

    def repeat(self, entry: Entry, context: Context) -> Entry:
        steps = entry.record["parts"]
        link = steps[len(self.sources)]
        sources = [with_backend_of(source, step) for source, step in zip(self.sources, steps, strict=False)]
        return BuildJob(sources, self.extras, linker=choice_of_tool(link["tool"])).run(context)
