"""A recording as a list of tasks. jobs/recording.py describes the format."""

from __future__ import annotations

import contextlib
import json
import os
from typing import cast

from ..base.keys import digest
from ..base.places import Place
from ..base.text import clean
from ..jobs import recording
from ..jobs.origins import Origins, Read, Text, given_in
from ..jobs.packing import Checkout, Packed, Unpacker, project_files
from ..jobs.plan import Call
from ..jobs.recording_lines import VERSION, Fields, add_literals, contents_in, decode, is_intact, requests_in
from ..request.compile import kernel_names
from .current_sources import CurrentSources
from .tasks import Task

_RECORD_AGAIN = "record again, into a new file"
# What a line with missing or wrong fields raises.
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError)


def is_recording(path: str) -> bool:
    with open(path, "rb") as file:
        start = file.read(16).removeprefix(b"\xef\xbb\xbf")
    return start.startswith(b"{") or (not start and not path.endswith(".toml"))


def _lines(path: str) -> dict[int, Fields]:
    """The lines that are not blank, by their numbers."""
    with open(path, "rb") as file:
        lines = {number: decode(raw) for number, raw in enumerate(file, 1) if raw.strip()}
    versions = [line.get("ptxcache") for line in lines.values() if line]
    is_newer = any(isinstance(version, int) and version > VERSION for version in versions)
    if is_newer or (versions and not any(versions)):
        raise ValueError(f"{path} is not a recording in a format that this release reads: up to {VERSION}")
    if not any("call" in line for line in lines.values()):
        damaged = sum(not is_intact(line) for line in lines.values())
        why = f"{damaged} of its lines are damaged" if damaged else "did the program compile anything through ptxcache?"
        raise ValueError(f"{path} records nothing; {why}")
    return lines


def _reads_of_version_3(lines: list[Fields], contents: dict[str, bytes]) -> list[Read]:
    """Version 3 holds the text of every kernel file that was read, and does not say what part it had."""
    files = {}
    for line in lines:
        with contextlib.suppress(*_DAMAGE):  # most lines are of another kind, and a file need not be text
            text = clean(contents[line["text"]], line["read"])
            files[line["read"], text] = Place(line["read"], line["installed"]), Text(text)
    reads = []
    for line in lines if files else ():
        with contextlib.suppress(*_DAMAGE):  # the call's task will report the damage
            reads += Origins(given_in(requests_in(line), contents, set()), list(files.values()), []).reads()
    return reads


def _find_checkout(lines: list[Fields], contents: dict[str, bytes], folders: list[str]) -> str | None:
    """The first folder that has one of the project's recorded files."""
    generated = {line["generated"] for line in lines if "generated" in line}
    places = {Place(line[kind], line["installed"]) for line in lines for kind in ("read", "python") if kind in line}
    for line in lines:
        with contextlib.suppress(*_DAMAGE):  # the call's task will report the damage
            for packed in requests_in(line):
                places.update(place for place, name in project_files(packed, contents) if name not in generated)
    paths = [place.path for place in places if place.is_in_project()]
    for folder in folders:
        if any(os.path.isfile(os.path.join(folder, path)) for path in paths):
            return folder
    return None


class _Replay:
    def __init__(self, lines: list[Fields], scratch: str, folders: list[str]) -> None:
        contents = contents_in(lines)
        intact = list(filter(is_intact, lines))
        older = [line for line in intact if line["ptxcache"] < 4]
        notes = [line for line in intact if line["ptxcache"] >= 4]
        found = _find_checkout(notes, contents, folders)
        literals: dict[Place, dict[str, int]] = {}
        for line in notes:
            add_literals(line, literals)
        reads = [cast(Read, line) for line in notes if "read" in line]
        self.current = CurrentSources(folders, has_checkout=found is not None)
        self.current.compare_files([*_reads_of_version_3(older, contents), *reads])
        self.current.compare_literals(literals)
        generated = {line["generated"] for line in notes if "generated" in line}
        checkout = None if found is None else Checkout(found, generated)
        self.unpacker = Unpacker(contents, scratch, folders, self.current.updated, checkout)
        compiles = [line for line in lines if line.get("call") == "compile"]
        # For the digest of each compile's result, the request that made it.
        self.makers: dict[str, Packed] = {str(line.get("output")): line.get("request", {}) for line in compiles}

    def task(self, line: Fields) -> Task:
        plan = recording.plan_in(cast(recording.Line, line), self.unpacker, self.makers)
        label = " + ".join(item.name for item in plan.inputs)
        if plan.call is Call.COMPILE:
            (request,) = plan.sources()
            kernels = "".join(f"{name} in " for name in kernel_names(request.source)[:1])
            label = f"{kernels}{label} ({digest(request.source)[:8]})"
        return Task(label, plan)


def load_recording(path: str, archs: list[str], scratch: str) -> list[Task]:
    """`archs`, if there are any, replace the recorded targets. Recorded headers are written to `scratch`."""
    lines = _lines(path)
    replay = _Replay(list(lines.values()), scratch, [os.getcwd(), os.path.dirname(os.path.abspath(path))])
    problems = {f"{path}:{number}": "the line is damaged" for number, line in lines.items() if not is_intact(line)}
    problems |= replay.current.problems
    tasks = [Task.failed(what, f"{why}; {_RECORD_AGAIN}") for what, why in problems.items()]
    calls = {json.dumps(line): line for line in lines.values() if "call" in line}
    for index, call in enumerate(calls.values(), 1):
        try:
            task = replay.task(call)
        except _DAMAGE as error:
            why = str(error) if isinstance(error, ValueError) else "it is damaged, or a file that it needs is"
            tasks.append(Task.failed(f"recorded call {index}", f"cannot be replayed: {why}; {_RECORD_AGAIN}"))
        else:
            tasks += [task.retargeted(arch) for arch in archs] or [task]
    return tasks
