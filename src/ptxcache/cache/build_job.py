"""`build`: compile several sources in parallel and link them, remembered as one entry."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..base.miss import Miss, Reason
from ..binary.kinds import Kind
from ..request.arch import compatible_targets
from ..request.choice import Choice
from ..request.compile import CompileRequest
from ..request.keys import BUILD, key_of
from ..request.link import LinkExtras, LinkRequest
from ..store.entry import Entry
from ..toolchain.registry import choice_of_tool
from .compile_job import CompileJob, pinned
from .entries import joined_steps, make_entry, steps_in
from .job import Context, Job
from .link_job import LinkJob, input_of, merged_names
from .validity import cannot_compile, check_compile, check_links, worst

if TYPE_CHECKING:
    from ..request.keys import Description
    from ..toolchain.workers.messages import Reply


class BuildJob(Job):
    """Its entry holds the image and what each step depended on, so a warm build reads one file."""

    composite = True

    def __init__(
        self, sources: list[CompileRequest], extras: LinkExtras, detected: bool = False, linker: Choice | None = None
    ) -> None:
        """`linker` names the backend that links, if that is not the sources' own choice."""
        self.sources = sources
        self.extras = extras
        self.detected = detected
        self.linker = linker or sources[0].choice
        self.steps_hit = False  # whether `run` found every step in the cache
        self._source_keys = [source.key() for source in sources]
        self.key = key_of(
            build1=self._source_keys,
            option=extras.options,
            file=[item.digest for item in extras.files],
            library=extras.libraries,
        )

    def describe(self) -> Description:
        keyed = zip(self.sources, self._source_keys, strict=True)
        return {
            "name": " + ".join(source.name for source in self.sources),
            "arch": self.sources[0].arch,
            "output": BUILD,
            "source": self.key[:16],
            "inputs": [[source.name, source.output.value, key[:16]] for source, key in keyed],
            "options": [*self.extras.options, *(f"-l{name}" for name in self.extras.libraries)],
        }

    def check(self, entry: Entry, context: Context) -> Miss | None:
        steps = steps_in(entry)
        compiles, links = steps[: len(self.sources)], steps[len(self.sources) :]
        misses = []
        previous = None
        for (step, lists), source in zip(compiles, self.sources, strict=True):
            if step != previous or source.search.roots or source.is_portable:  # or else the verdict is the same
                misses.append(check_compile(step, lists, source, context))
            previous = step
        return worst([*misses, check_links(links, self.linker, context)])

    def as_made_here(self, entry: Entry) -> None:
        from ..watching.paths import with_todays_paths

        for step, source in zip(entry.record["parts"], self.sources, strict=False):
            entry.record["log"] = with_todays_paths(entry.record["log"], step.get("touched", {}), source.spellings())

    def cannot_run(self, context: Context) -> bool:
        return cannot_compile(self.sources[0], context)

    def substitutes(self, context: Context) -> Iterable[Job]:
        targets = compatible_targets(self.sources[0].arch) if self.detected else []
        earlier = [source.with_paths_in_key() for source in self.sources]
        variants = [earlier, [source.as_first_release_read_it() for source in earlier]]
        variants += [[source.replace(arch=arch) for source in self.sources] for arch in targets]
        jobs = [job for sources in variants if (job := BuildJob(sources, self.extras)).key != self.key]
        return jobs if jobs and self.cannot_run(context) else ()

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
        self.steps_hit = link_hit and all(hit for _, hit in compiled)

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
            if "in_log" in step.get("touched", {}):  # a step that was a hit has today's paths in its messages
                in_log = {folder: os.path.join(source.spellings()[folder], "") for folder in step["touched"]["in_log"]}
                step["touched"] = {**step["touched"], "in_log": in_log}
        whole = make_entry(self, Kind.CUBIN, reply, steps, linked.data, lists)
        whole.record["arch"] = linked.record["arch"]
        whole.not_stored = next((entry.not_stored for entry in everything if entry.not_stored), None)
        if [entry.record["key"] for entry in everything] != [*self._source_keys, request.key()]:
            whole.not_stored = Miss(Reason.SUBSTITUTE, "it was made for another GPU, or by an earlier release")
        return whole

    def repeat(self, entry: Entry, context: Context) -> Entry:
        steps = entry.record["parts"]
        link = steps[len(self.sources)]
        sources = [pinned(source, step) for source, step in zip(self.sources, steps, strict=False)]
        return BuildJob(sources, self.extras, linker=choice_of_tool(link["tool"])).run(context)
