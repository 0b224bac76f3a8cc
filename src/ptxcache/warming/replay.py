"""A recording as a list of tasks. `recorder.py` describes the format."""

from __future__ import annotations

import base64
import json
import os
import zlib

from ..api.link_arguments import Linkage, link_input
from ..base import log
from ..cache import snapshot as portable
from ..cache.recorder import VERSION
from ..request.arch import parse_arch
from ..request.compile import CompileRequest, Json, LinkInput, digest
from ..store.entry import MAX_ENTRY
from .tasks import Task


def is_recording(path: str) -> bool:
    with open(path, "rb") as file:
        start = file.read(16).removeprefix(b"\xef\xbb\xbf")
    return start.startswith(b"{") or (not start and not path.endswith(".toml"))


def _lines(path: str) -> list[Json]:
    lines, torn = [], 0
    with open(path, "rb") as file:
        for raw in filter(bytes.strip, file):
            try:
                line = json.loads(raw)
            except (ValueError, RecursionError):
                torn += 1
                continue
            if not isinstance(line, dict) or line.get("ptxcache") != VERSION:
                raise ValueError(f"{path} is not a recording in format {VERSION}, the one that this release reads")
            lines.append(line)
    if not lines:
        raise ValueError(f"{path} records nothing; did the program compile anything through ptxcache?")
    if torn:
        log.warn(f"{path}: skipped {torn} damaged line(s); the requests on them are not warmed")
    return lines


class _Replay:
    def __init__(self, lines: list[Json], scratch: str, projects: list[str]) -> None:
        self.scratch, self.projects = scratch, projects
        self.contents: dict[str, bytes] = {}
        for line in lines:
            try:
                data = zlib.decompressobj().decompress(base64.b64decode(line["data"]), MAX_ENTRY)
                self.contents[digest(data)] = data
            except (KeyError, TypeError, ValueError, zlib.error):
                continue
        self.makers = {str(line.get("output")): line.get("request") for line in lines if line.get("call") == "compile"}

    def request(self, packed: Json) -> CompileRequest:
        return portable.unpack(packed, self.contents, self.scratch, self.projects)

    def input(self, name: str, data: str) -> CompileRequest | LinkInput:
        maker = self.makers.get(data)
        return self.request(maker) if maker else link_input(self.contents[data], 0, name)

    def task(self, line: Json) -> Task:
        if line["call"] == "compile":
            request = self.request(line["request"])
            return Task(
                "compile",
                f"{request.name} ({digest(request.source)[:8]})",
                parse_arch(request.arch),
                [request],
            )
        options, libraries = tuple(line["options"]), tuple(line["libraries"])
        if line["call"] == "link":
            inputs = [self.input(name, data) for name, data in line["inputs"]]
            label = " + ".join(item.name for item in inputs)
            return Task(
                "link",
                label,
                parse_arch(line["arch"]),
                inputs,
                Linkage(options, [], libraries),
                line["backend"],
            )
        sources = [self.request(packed) for packed in line["sources"]]
        linkage = Linkage(
            options, [link_input(self.contents[data], 0, name) for name, data in line["inputs"]], libraries
        )
        label = " + ".join(source.name for source in sources)
        return Task("build", label, parse_arch(sources[0].arch), [*sources], linkage, sources[0].backend)


def load_recording(path: str, archs: list[str], scratch: str) -> list[Task]:
    """`archs`, if there are any, replace the recorded targets. Recorded headers are written to `scratch`."""
    lines = _lines(path)
    replay = _Replay(lines, scratch, [os.getcwd(), os.path.dirname(os.path.abspath(path))])
    tasks = []
    for index, line in enumerate({json.dumps(line): line for line in lines if "call" in line}.values(), 1):
        try:
            task = replay.task(line)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            why = str(error) if isinstance(error, ValueError) else "it is damaged, or a file that it needs is"
            tasks.append(Task("compile", f"recorded call {index}", "?", error=f"cannot be replayed: {why}"))
        else:
            tasks += [task.retargeted(arch) for arch in archs] or [task]
    return tasks
