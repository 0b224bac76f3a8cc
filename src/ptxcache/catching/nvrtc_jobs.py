"""A compile or a link whose `run` is the caller's own call: the hook makes it, and reports what came of it."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

from ..base.config import LIBRARY_VARIABLES
from ..base.text import as_text
from ..binary.kinds import Kind
from ..cache.job import Context
from ..jobs.compile import CompileJob
from ..jobs.entries import entry_of_reply, step_of, why_not_stored
from ..jobs.link import LinkJob
from ..request.compile import CompileRequest
from ..request.link import LinkRequest
from ..store.entry import Entry
from ..toolchain.discovery import find_tool, with_toolkit
from ..toolchain.nvrtc.outputs import CODE_OUTPUTS, compiled_from
from ..toolchain.tools import Tool
from ..watching.trace import GAP, LISTED, LOADED, READ, WRITTEN, Event, Trace
from .messages import Conversation, Message
from .nvrtc_requests import OWN_TO_A_PROCESS, NotCached

_LINK_LOGS = ("ErrorLog", "InfoLog")
_NO_TEMPORARY_FOLDER = "/dev/null/"
# For each precompiled header that NVRTC has made by itself in this program: the events of the compile that made it.
_behind_precompiled: dict[str, list[Event]] = {}


def check_variables(question: Message) -> None:
    """Entries are checked against this process's variables, so the library must have seen the same ones."""
    for field in ("environment at load", "environment"):
        theirs = dict(pair.partition("=")[::2] for pair in question.text(field).split("\0"))
        for name in LIBRARY_VARIABLES:
            if theirs.get(name) != os.environ.get(name):
                raise NotCached("variable", f"the program has changed {name}")


def _with_precompiled_headers(events: list[Event]) -> list[Event]:
    """With `--pch`, NVRTC does not read again the headers that an earlier compile has read."""
    headers = [(kind, path) for kind, _, path, _ in events if path.endswith(".pch")]
    if not headers:
        return events
    folders = {os.path.dirname(path) for _, path in headers}
    events = [event for event in events if not (event[2].endswith(".pch") or event[2] in folders or event[0] == LISTED)]
    for path in {path for kind, path in headers if kind == READ}:
        events += _behind_precompiled.get(path, [(GAP, "", "", "it used a precompiled header from elsewhere")])
    _behind_precompiled.update({path: list(dict.fromkeys(events)) for kind, path in headers if kind == WRITTEN})
    return events


class OwnCall:
    def __init__(self, question: Message, conversation: Conversation) -> None:
        self.library = question.text("library")
        self.directory = question.text("directory")
        self.conversation = conversation

    def make(self, tool_name: str, outputs: Iterable[str], log: str, context: Context) -> tuple[Message, Tool, Trace]:
        """Have the caller's library do the work. `log` is the output that says why it failed, if it does."""
        wanted = [("wanted", name.encode()) for name in outputs]
        self.conversation.send([*wanted, ("wanted after failure", log.encode())])
        # The first look at a library takes a process, which can run beside the compile.
        tool = find_tool(tool_name, context.memo, program=self.library)
        report = self.conversation.receive()
        if report.all("failed"):
            from ..toolchain.dispatch import first_error

            raise NotCached("failed", first_error(report.text(log).rstrip("\0")))
        if tool is None or report.all("null") or not report.all("events"):
            raise NotCached("trouble", "the library could not be watched, or did not give all its outputs")
        return report, tool, self._trace(report, tool)

    def _trace(self, report: Message, tool: Tool) -> Trace:
        texts = iter(os.fsdecode(report.all("events")[0]).split("\0")[:-1])
        events = [(kind, "", path, detail) for kind, _, path, _, detail in zip(*[texts] * 5, strict=True)]
        trace = Trace(_NO_TEMPORARY_FOLDER, _with_precompiled_headers(events))
        trace.directory = self.directory
        for path in filter(os.path.isfile, trace.paths(WRITTEN)):
            trace.add(GAP, detail=f"it wrote `{path}`, which a hit would not")
        for _, _, path, _ in events:
            if path.startswith(OWN_TO_A_PROCESS) and path.count("/") > 3:
                trace.add(GAP, detail=f"`{path}` is another file in each process")
        trace.add_library(tool.path)
        return trace


class OwnCompile(CompileJob):
    def __init__(self, request: CompileRequest, call: OwnCall) -> None:
        super().__init__(request, program=call.library)
        self.call = call

    def cannot_run(self, context: Context) -> bool:
        return context.frozen

    def prepare(self, context: Context) -> None:
        """No worker is needed."""

    def run(self, context: Context) -> Entry:
        started = time.monotonic()
        report, tool, trace = self.call.make("nvrtc", (*CODE_OUTPUTS, "ProgramLog"), "ProgramLog", context)

        from ..toolchain.compiling import reply_for
        from ..toolchain.dispatch import Built, run_preprocessor
        from ..toolchain.nvrtc.clock import note_clock
        from ..toolchain.nvrtc.preprocessed import NvidiasFiles
        from ..toolchain.nvrtc.texts import user_texts

        request = self.request
        tool = with_toolkit(tool, request.toolkit_folders())
        for library in tool.fields["libraries"]:
            trace.add(LOADED, library)
        code = {name: data for name, data in report.fields if name in CODE_OUTPUTS}
        names = dict(zip(request.expressions, report.texts("symbol"), strict=True))
        result = compiled_from(request, code, report.text("ProgramLog").removesuffix("\0"), names)
        texts = user_texts(request, trace, NvidiasFiles(tool, request.search))
        note_clock(result, texts, lambda: run_preprocessor(request, context.memo, self.program), trace)
        reply, (data, lists, *_) = reply_for(request, tool, result, trace, started)
        return self.entry_of(Built(tool, reply, data, lists, result.outputs))


class OwnLink(LinkJob):
    def __init__(self, request: LinkRequest, call: OwnCall) -> None:
        super().__init__(request, program=call.library)
        self.call = call

    def repeat(self, entry: Entry, context: Context) -> Entry:
        return LinkJob(self.request, program=self.program).run(context)

    def run(self, context: Context) -> Entry:
        from ..toolchain.linking import verbatim_reply

        started = time.monotonic()
        report, tool, trace = self.call.make("nvjitlink", (*_LINK_LOGS, "LinkedCubin"), "ErrorLog", context)
        errors, information = (as_text(b"".join(report.all(name))) for name in _LINK_LOGS)
        (image,) = report.all("LinkedCubin")
        reply, (_, lists) = verbatim_reply(tool, image, (errors, information), trace, started)
        step = step_of(tool, reply)
        step["logs"] = reply["logs"]
        entry = entry_of_reply(self, Kind.CUBIN, reply, [step], image, lists)
        entry.not_stored = why_not_stored(reply)
        return entry
