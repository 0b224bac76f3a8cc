"""One nvcc command as a job. It runs the caller's own command in the caller's directory, so the result is nvcc's."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...base.files import absolute, read_or_empty
from ...base.fingerprints import read_regular, signature
from ...base.miss import Miss, Reason
from ...base.scratch import scratch_folder
from ...binary.kinds import Kind
from ...cache.compile_job import CompileJob
from ...cache.entries import make_entry
from ...cache.job import Context, Job
from ...request.arch import FALLBACK_ARCH
from ...request.choice import Choice
from ...request.compile import Command, CompileRequest
from ...request.keys import digest
from ...request.search import Search
from ...request.source import read_source
from ...store.entry import Entry
from ...toolchain.discovery import find_tool
from ...toolchain.tools import RECIPE, Tool
from .command import NvccCommand, Unsupported

if TYPE_CHECKING:
    from subprocess import CompletedProcess

    from ...store.record import Step
    from ...toolchain.workers.messages import Reply


class NvccFailed(Exception):
    def __init__(self, done: CompletedProcess[bytes]) -> None:
        self.done = done


def _request(command: NvccCommand) -> CompileRequest:
    folder, name = os.path.split(absolute(command.source))
    try:
        source = read_source(command.source)
    except (OSError, ValueError):
        raise Unsupported("unreadable-source") from None
    flags = command.flags
    # nvcc reads the file itself, so here its encoding matters.
    saved = read_regular(command.source) or b""
    # The objects of one device link need different module ids.
    has_module_id = command.kind is Kind.OBJECT and flags.relocatable
    return CompileRequest(
        source=source,
        name=name,
        arch=flags.arch or ("several" if flags.codes else FALLBACK_ARCH),
        output=command.kind,
        choice=Choice.NVCC,
        options=command.options,
        search=Search.of(folder, (), flags),
        host_compiler=flags.host_compiler,
        command=Command(
            saved_source="" if saved == source else digest(saved)[:16],
            module_path=os.path.relpath(command.output) if has_module_id else "",
        ),
    )


class LauncherJob(CompileJob):
    is_recordable = False

    def __init__(self, command: NvccCommand, nvcc: str | None) -> None:
        self.source_signature = signature(command.source)
        super().__init__(_request(command), program=nvcc)
        self.command = command
        self.listed: list[str] | None = None  # the headers as nvcc spelled them, if it ran

    def nvcc(self, context: Context) -> Tool | None:
        return find_tool("nvcc", context.memo, self.request.host_compiler, self.program)

    def _marks(self) -> list[tuple[str, str]]:
        """Each path that messages can name, with what stands for it in the entry. The longest first."""
        roots = [(f"{root}/", f"<root {index}>/") for index, root in enumerate(self.request.search.roots)]
        return [(f"{self.command.source}(", "<source>("), *sorted(roots, key=lambda pair: -len(pair[0]))]

    def _without_paths(self, text: bytes) -> str:
        message = text.decode("utf-8", "replace")
        for path, mark in self._marks():
            message = message.replace(path, mark)
        return message

    def with_paths(self, message: str) -> bytes:
        """A stored message, with this checkout's paths."""
        for path, mark in self._marks():
            message = message.replace(mark, path)
        return os.fsencode(message)

    def substitutes(self, context: Context) -> Iterable[Job]:
        return ()

    def prepare(self, context: Context) -> None:
        """nvcc runs as this process's child, so there is no worker to start."""

    def _run_nvcc(self, tool: Tool) -> tuple[tuple[CompletedProcess[bytes], bytes], list[str] | None]:
        import subprocess

        from ...toolchain.nvcc.dependencies import read_dependencies
        from ...toolchain.workers.process import worker_environment

        with scratch_folder() as scratch:
            depfile = self.command.depfile or f"{scratch}/headers.d"
            extra = [] if self.command.depfile else ["-MD", "-MF", depfile]
            arguments = [tool.path, *self.command.arguments, *extra]
            done = subprocess.run(arguments, capture_output=True, check=False, env=worker_environment())
            data = read_or_empty(self.command.output)
            rule = read_or_empty(depfile)
        if done.returncode or not data or not rule:
            raise NvccFailed(done)
        listed = read_dependencies(os.fsdecode(rule))
        self.listed = listed and listed[1:]
        return (done, data), self.listed and [absolute(path) for path in self.listed]

    def run(self, context: Context) -> Entry:
        from ...binary.symbols import kernels_of, variables_of
        from ...headers.watch import Recorded, watched

        tool = self.nvcc(context)
        if tool is None:
            raise Unsupported("no-working-nvcc")
        started = time.monotonic()
        (done, data), recorded = watched(self.request, tool.include_roots, lambda _: self._run_nvcc(tool))
        facts, toolkit = recorded if isinstance(recorded, Recorded) else Recorded({}, b"")
        kind = self.command.kind
        reply: Reply = {
            "outcome": "done",
            "log": self._without_paths(done.stderr),
            "names": {},
            "kernels": kernels_of(data, kind),
            "variables": variables_of(data, kind),
            "milliseconds": int((time.monotonic() - started) * 1000),
        }
        step: Step = {"tool": tool.name, "version": tool.version, "recipe": RECIPE, "reads": facts}
        step["stdout"] = self._without_paths(done.stdout)
        entry = make_entry(self, kind, reply, [step], data, toolkit)
        if signature(self.command.source) != self.source_signature or read_source(self.command.source) != self.source:
            entry.not_stored = Miss(Reason.CHANGED, "the source changed during the compile")
        elif isinstance(recorded, Miss):
            entry.not_stored = recorded
        return entry

    def repeat(self, entry: Entry, context: Context) -> Entry:
        return self.run(context)
