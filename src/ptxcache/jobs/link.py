"""Linking, and assembling a link's PTX inputs one by one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..base.files import read_file
from ..base.miss import Miss, Reason
from ..binary.kinds import Kind
from ..cache.job import Context, Job
from ..errors import Error, LinkError
from ..request.arch import compatible_targets, number
from ..request.link import LinkExtras, LinkInput, LinkRequest, find_library, fit_target
from ..store.entry import Entry
from ..toolchain.registry import BACKEND_OF_TOOL, choice_of_tool
from ..toolchain.tools import Tool
from .entries import entry_of_reply, joined_steps, make_entry, step_of, steps_in, why_not_stored
from .planned import PlannedJob
from .validity import cannot_link, check_links

if TYPE_CHECKING:
    from ..base.keys import Description
    from ..watching.trace import Trace
    from .plan import Plan


def merged_names(entries: Iterable[Entry]) -> dict[str, str]:
    """The name expressions of a link's inputs, with their symbols."""
    names: dict[str, str] = {}
    for entry in entries:
        for expression, symbol in entry.record["names"].items():
            if names.setdefault(expression, symbol) != symbol:
                raise LinkError(f"name expression {expression!r} means different things in two modules; rename one")
    return names


def _library(name: str, tool: Tool, trace: Trace) -> LinkInput:
    """Read one of the toolkit's libraries.

    The linker gets only a copy, so the dependency on the file is traced here.
    """
    from ..watching.trace import READ, state_of

    path = find_library(name, tool.library_dirs)
    if path is None:
        where = ", ".join(tool.library_dirs) or "no toolkit library directory was found"
        raise LinkError(f"cannot find library `{name}` ({where}); give its path, or -L and its directory")
    trace.add(READ, path, state_of(path))
    return LinkInput(read_file(path), Kind.LIBRARY, None, f"lib{name}.a")


class LinkJob(PlannedJob):
    def __init__(self, request: LinkRequest, detected: bool = False, program: str | None = None) -> None:
        """`program` is the path of the caller's nvJitLink library, for an intercepted link."""
        self.request = request
        self.program = program
        self.detected = detected
        self.compiler = "assembler" if request.relocatable else "linker"
        self.key = request.key()

    def plan(self) -> Plan:
        from .plan import Call, Plan

        request = self.request
        call = Call.ASSEMBLE if request.relocatable else Call.LINK
        extras = LinkExtras(request.options, (), request.libraries)
        return Plan(call, request.arch, request.choice, request.inputs, extras, self.program)

    @classmethod
    def of_plan(cls, plan: Plan) -> LinkJob:
        inputs, extras = plan.files(), plan.extras
        arch = plan.arch if plan.choice.verbatim else fit_target(plan.arch, inputs, chosen=False)
        request = LinkRequest(inputs, extras.options, extras.libraries, arch, plan.choice, plan.call == "assemble")
        return cls(request, program=plan.program)

    def describe(self) -> Description:
        return self.request.describe()

    def check(self, entry: Entry, context: Context) -> Miss | None:
        return check_links(steps_in(entry), self.request.choice, context, self.program)

    def cannot_run(self, context: Context) -> bool:
        return context.frozen if self.program else cannot_link(self.request.choice, context)

    def substitutes(self, context: Context) -> Iterable[Job]:
        from .older import earlier_links

        request = self.request
        needed = max((number(item.arch) for item in request.inputs if item.arch), default=0)
        targets = compatible_targets(request.arch) if self.detected or request.choice.verbatim else []
        others = [request.replace(arch=arch) for arch in targets if number(arch) >= needed]
        others += earlier_links(request)
        return [LinkJob(other) for other in others] if others and self.cannot_run(context) else ()

    def fallback_after(self, error: Error) -> Job | None:
        from .newer_gpu import is_ptx_for_newer_gpu

        return _PtxAsModule(self.request) if self.detected and is_ptx_for_newer_gpu(self.request, error) else None

    def _assembled(self, tool: Tool, context: Context) -> dict[int, Entry]:
        """Assemble the PTX inputs into relocatable cubins. Returns their entries, by input index.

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
        # Most assembly steps have the same dependency lists, so keep one step for each distinct value.
        assemblies = {entry.lists: steps_in(entry)[0] for entry in assembled.values()}
        steps, lists = joined_steps([(step, lists), *assemblies.values()])
        linked = entry_of_reply(self, Kind.CUBIN, reply, steps, image, lists)
        reasons = [why_not_stored(reply), *(entry.not_stored for entry in assembled.values())]
        linked.not_stored = next(filter(None, reasons), None)
        return linked

    def repeat(self, entry: Entry, context: Context) -> Entry:
        if self.request.choice.verbatim:
            return self.run(context)
        choice = choice_of_tool(entry.record["parts"][0]["tool"])
        return LinkJob(self.request.replace(choice=choice)).run(context)


class _PtxAsModule(LinkJob):
    """For a GPU that is newer than the toolkit: a "link" of one self-contained PTX module, which returns that PTX."""

    only_combines = True
    can_be_repeated = False  # the compile of its input is in the recording

    def run(self, context: Context) -> Entry:
        from ..binary.symbols import kernels_of

        ptx = self.request.inputs[0].data
        entry = make_entry(self, Kind.PTX, ptx, kernels=kernels_of(ptx, Kind.PTX))
        entry.not_stored = Miss(Reason.SUBSTITUTE, "it is its own input")
        return entry
