"""A recording as a list of tasks. jobs/recording.py describes the format."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import zlib
from collections.abc import Iterable
from typing import Any

from ..base import log
from ..base.keys import digest
from ..base.text import as_bytes
from ..jobs import recording
from ..jobs.packing import Packed, Unpacker
from ..jobs.plan import Call
from ..request.compile import kernel_names
from ..store.entry import MAX_ENTRY
from .current_sources import CurrentSources
from .tasks import Task


def is_recording(path: str) -> bool:
    with open(path, "rb") as file:
        start = file.read(16).removeprefix(b"\xef\xbb\xbf")
    return start.startswith(b"{") or (not start and not path.endswith(".toml"))


def _lines(path: str) -> list[Any]:
    lines = []
    damaged = 0
    with open(path, "rb") as file:
        for raw in filter(bytes.strip, file):
            try:
                line = json.loads(raw)
            except (ValueError, RecursionError):
                damaged += 1
                continue
            if not isinstance(line, dict) or line.get("ptxcache") not in recording.READABLE_VERSIONS:
                raise ValueError(
                    f"{path} is not a recording in a format that this release reads: up to {recording.VERSION}"
                )
            lines.append(line)
    if not any("call" in line for line in lines):
        why = f"{damaged} of its lines are damaged" if damaged else "did the program compile anything through ptxcache?"
        raise ValueError(f"{path} records nothing; {why}")
    if damaged:
        log.warn(f"{path}: skipped {damaged} damaged line(s); the requests on them are not warmed")
    return lines


def _contents(lines: list[Any]) -> dict[str, bytes]:
    """The recorded files, by digest."""
    contents = {}
    for line in lines:
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(line["data"]), MAX_ENTRY)
        except (KeyError, TypeError, ValueError, zlib.error):
            continue
        contents[digest(data)] = data
    return contents


def _reads(lines: list[Any]) -> list[recording.Read]:
    return [
        line for line in lines if [type(line.get(name)) for name in ("read", "installed", "text")] == [str, bool, str]
    ]


class _Replay:
    def __init__(self, lines: list[Any], scratch: str, projects: list[str]) -> None:
        self.contents = _contents(lines)
        self.current = CurrentSources(_reads(lines), self.contents, projects)
        self.unpacker = Unpacker(self.contents, scratch, projects, self.current.updated)
        compiles = [line for line in lines if line.get("call") == "compile"]
        # For the digest of each compile's result, the request that made it.
        self.makers: dict[str, Packed] = {str(line.get("output")): line.get("request") for line in compiles}

    def changed_templates(self, calls: Iterable[Any]) -> list[str]:
        sources: list[bytes] = []
        listings = set()
        for call in calls if self.current.changed else ():
            with contextlib.suppress(LookupError, TypeError, AttributeError):  # the call's task will report the damage
                for packed in [call["request"]] if "request" in call else call.get("sources", ()):
                    sources += [self.contents[packed["source"]], *map(as_bytes, packed["headers"].values())]
                    listings.add(self.contents[packed["files"]])
        headers = {self.contents.get(name, b"") for listing in listings for name in json.loads(listing).values()}
        return self.current.changed_templates(sources, headers)

    def task(self, line: recording.Line) -> Task:
        plan = recording.plan_in(line, self.unpacker, self.makers)
        label = " + ".join(item.name for item in plan.inputs)
        if plan.call is Call.COMPILE:
            (request,) = plan.sources()
            kernels = "".join(f"{name} in " for name in kernel_names(request.source)[:1])
            label = f"{kernels}{label} ({digest(request.source)[:8]})"
        return Task(label, plan)


def load_recording(path: str, archs: list[str], scratch: str) -> list[Task]:
    """`archs`, if there are any, replace the recorded targets. Recorded headers are written to `scratch`."""
    lines = _lines(path)
    replay = _Replay(lines, scratch, [os.getcwd(), os.path.dirname(os.path.abspath(path))])
    calls = {json.dumps(line): line for line in lines if "call" in line}
    why = "it has changed, and the program uses it as a template; record again, into a new file"
    tasks = [Task.failed(name, why) for name in replay.changed_templates(calls.values())]
    for index, call in enumerate(calls.values(), 1):
        try:
            task = replay.task(call)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            why = str(error) if isinstance(error, ValueError) else "it is damaged, or a file that it needs is"
            tasks.append(Task.failed(f"recorded call {index}", f"cannot be replayed: {why}"))
        else:
            tasks += [task.retargeted(arch) for arch in archs] or [task]
    return tasks
