"""Linking, and assembling a link's PTX inputs one by one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..base.files import read_file
from ..base.miss import Miss
from ..binary.kinds import Kind
from ..errors import LinkError
from ..request.arch import compatible_targets, number
from ..request.link import LinkInput, LinkRequest, find_library
from ..store.entry import Entry
from ..toolchain.registry import BACKEND_OF_TOOL, choice_of_tool
from ..toolchain.tools import Tool
from .entries import joined_steps, make_entry, step_of, steps_in, why_not_stored
from .job import Context, Job
from .validity import cannot_link, check_links

if TYPE_CHECKING:
    from ..request.keys import Description
    from ..watching.trace import Trace


def input_of(entry: Entry) -> LinkInput:
    """A compile's result, as an input of a link."""
    record = entry.record
    options: tuple[str, ...] = ()
    if record["kind"] == Kind.LTOIR and record["request"]["options"]:
        from ..request.option_routing import carried_to_link

        options = carried_to_link(record["request"]["options"], lto=True)
    name = record["request"]["name"]
    return LinkInput(entry.data, Kind(record["kind"]), record["arch"], name, record.get("digest", ""), options)


def merged_names(entries: Iterable[Entry]) -> dict[str, str]:
    """The name expressions of a link's inputs, with their symbols."""
    names: dict[str, str] = {}
    for entry in entries:
        for expression, symbol in entry.record["names"].items():
            if names.setdefault(expression, symbol) != symbol:
                raise LinkError(f"name expression {expression!r} means different things in two modules; rename one")
    return names


def _library(name: str, tool: Tool, trace: Trace) -> LinkInput:
    """One of the toolkit's. The linker gets a copy, so it is here that its file is seen."""
    from ..watching.trace import READ, state_of

    path = find_library(name, tool.library_dirs)
    if path is None:
        where = ", ".join(tool.library_dirs) or "no toolkit library directory was found"
        raise LinkError(f"cannot find library `{name}` ({where}); give its path, or -L and its directory")
    trace.add(READ, path, state_of(path))
    return LinkInput(read_file(path), Kind.LIBRARY, None, f"lib{name}.a")


class LinkJob(Job):
    def __init__(self, request: LinkRequest, detected: bool = False, program: str | None = None) -> None:
        """`program` is the path of the nvJitLink that a caller's own link uses."""
        self.request = request
        self.program = program
        self.detected = detected
        self.key = request.key()

    def describe(self) -> Description:
        return self.request.describe()

    def check(self, entry: Entry, context: Context) -> Miss | None:
        return check_links(steps_in(entry), self.request.choice, context, self.program)

    def cannot_run(self, context: Context) -> bool:
        return context.frozen if self.program else cannot_link(self.request.choice, context)

    def substitutes(self, context: Context) -> Iterable[Job]:
        request = self.request
        needed = max((number(item.arch) for item in request.inputs if item.arch), default=0)
        targets = compatible_targets(request.arch) if self.detected or request.choice.verbatim else []
        others = [request.replace(arch=arch) for arch in targets if number(arch) >= needed]
        if any(item.options for item in request.inputs):  # 0.1.0 left those out of the key
            bare = [LinkInput(item.data, item.kind, item.arch, item.name, item.digest) for item in request.inputs]
            others.append(request.replace(inputs=bare))
        return [LinkJob(other) for other in others] if others and self.cannot_run(context) else ()

    def _assembled(self, tool: Tool, context: Context) -> dict[int, Entry]:
        """The PTX inputs as relocatable cubins, by their places.

        Nearly all of a link's time goes into assembling PTX. This does it in parallel, and once for each module.
        """
        from ..base.threads import run_all
        from ..request.option_routing import for_assembly

        request, backend = self.request, BACKEND_OF_TOOL[tool.name]
        if len(request.inputs) < 2 or request.choice.verbatim:
            return {}

        def assemble(index: int) -> Entry:
            options = for_assembly(request.options)
            alone = LinkRequest(
                [request.inputs[index]], options, (), request.arch, choice_of_tool(tool.name), relocatable=True
            )
            return context.fetch(LinkJob(alone))[0]

        numbered = enumerate(request.inputs)
        places = [index for index, item in numbered if item.kind == Kind.PTX and backend.can_assemble(tool, item.data)]
        entries = zip(places, run_all(assemble, places), strict=True)
        return {index: entry for index, entry in entries if backend.can_assemble(tool, entry.data)}

    def run(self, context: Context) -> Entry:
        from ..toolchain.link_dispatch import check_declarations, linker_for, run_link
        from ..watching.trace import Trace

        request = self.request
        check_declarations(request)
        tool = linker_for(request, context.memo, self.program)
        inputs = list(request.inputs)
        assembled = self._assembled(tool, context)
        for index, entry in assembled.items():
            inputs[index] = LinkInput(entry.data, Kind.CUBIN, request.arch, inputs[index].name)
        trace = Trace()
        inputs += [_library(name, tool, trace) for name in request.libraries]
        reply, image, lists = run_link(request.replace(inputs=inputs), tool, trace.events)
        logs = [*(entry.record["log"] for entry in assembled.values()), reply["log"]]
        reply["log"] = "\n".join(filter(None, logs))
        reply["milliseconds"] += sum(entry.milliseconds for entry in assembled.values())
        step = step_of(tool, reply)
        if "logs" in reply:
            step["logs"] = reply["logs"]
        # Most inputs were assembled by the same program, and touched nothing else.
        assemblies = {entry.lists: steps_in(entry)[0] for entry in assembled.values()}
        steps, lists = joined_steps([(step, lists), *assemblies.values()])
        linked = make_entry(self, Kind.CUBIN, reply, steps, image, lists)
        reasons = [why_not_stored(reply), *(entry.not_stored for entry in assembled.values())]
        linked.not_stored = next(filter(None, reasons), None)
        return linked

    def repeat(self, entry: Entry, context: Context) -> Entry:
        if self.request.choice.verbatim:
            return self.run(context)
        choice = choice_of_tool(entry.record["parts"][0]["tool"])
        return LinkJob(self.request.replace(choice=choice)).run(context)
