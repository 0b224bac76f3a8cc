"""`build`: compile several sources in parallel and link them, remembered as one entry."""

from __future__ import annotations

from collections.abc import Iterable

from ..api.link_arguments import Linkage, input_of, merged_names
from ..request.arch import lower_minors
from ..request.compile import CompileRequest, Json, LinkRequest, key_of
from ..store.entry import Entry
from .compile_job import CompileJob, LinkJob, check_compile, check_link, make_entry, unable
from .explain import Miss
from .lookup import Cache, Job


class BuildJob(Job):
    """Its entry holds the image and what each step depended on, so a warm build reads one file."""

    composite = True

    def __init__(self, sources: list[CompileRequest], linkage: Linkage, detected: bool = False) -> None:
        self.sources, self.linkage, self.detected = sources, linkage, detected
        self.steps_hit = False
        self._source_keys = [source.key() for source in sources]
        self.key = key_of(
            build1=self._source_keys,
            option=linkage.options,
            file=[item.digest for item in linkage.files],
            library=linkage.named,
        )

    def describe(self) -> Json:
        return {
            "name": " + ".join(source.name for source in self.sources),
            "arch": self.sources[0].arch,
            "output": "build",
            "source": self.key[:16],
            "inputs": [[s.name, s.output, key[:16]] for s, key in zip(self.sources, self._source_keys, strict=True)],
            "options": [*self.linkage.options, *(f"-l{name}" for name in self.linkage.named)],
        }

    def check(self, entry: Entry, cache: Cache) -> Miss | None:
        *compiles, link = entry.meta["parts"]
        passed = None
        for part, source in zip(compiles, self.sources, strict=True):
            if part == passed and not part["reads"]:  # the same tool, and no headers
                continue
            if miss := check_compile(part, entry.toolkit[part["start"] : part["end"]], source, cache):
                return miss
            passed = part
        return check_link(link, self.sources[0].backend, cache)

    def substitutes(self, cache: Cache) -> Iterable[Job]:
        older = lower_minors(self.sources[0].arch) if self.detected else []
        if older and unable(cache, self.sources[0].backend, "nvrtc", "nvcc"):
            return [BuildJob([s.replace(arch=arch) for s in self.sources], self.linkage) for arch in older]
        return ()

    def run(self, cache: Cache) -> tuple[Entry, Miss | None]:
        from ..base.threads import run_all
        from ..toolchain.translate import carried_to_link

        first, linkage = self.sources[0], self.linkage
        options = (*carried_to_link(first.options, first.output == "ltoir"), *linkage.options)
        compiled = run_all(lambda source: cache._fetch(CompileJob(source, self.detected)), self.sources)
        entries = [entry for entry, _ in compiled]
        inputs = [input_of(entry) for entry in entries]
        request = LinkRequest(inputs + linkage.files, options, linkage.named, first.arch, first.backend)
        linked, link_hit = cache._fetch(LinkJob(request, self.detected))
        self.steps_hit = link_hit and all(hit for _, hit in compiled)

        toolkit, parts = b"", []
        for entry in entries:
            if entry.toolkit not in toolkit:
                toolkit += entry.toolkit
            start = toolkit.index(entry.toolkit)
            parts.append(entry.meta["parts"][0] | {"start": start, "end": start + len(entry.toolkit)})
        steps = [*entries, linked]
        reply = linked.meta | {
            "log": "\n".join(step.meta["log"] for step in steps if step.meta["log"]),
            "names": merged_names(entries),
            "milliseconds": sum(step.milliseconds for step in steps),
        }
        whole = make_entry(self, "cubin", reply, parts + linked.meta["parts"], linked.data, toolkit)
        whole.meta["arch"] = linked.meta["arch"]
        if any(step.meta["arch"] != first.arch for step in steps):
            return whole, Miss("substitute", "it was made for an older GPU")
        refusal = next((step.meta["refusal"] for step in steps if "refusal" in step.meta), None)
        return whole, refusal and Miss("step", refusal)
