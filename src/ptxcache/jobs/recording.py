"""PTXCACHE_RECORD: append each request to a file, for `ptxcache warm` to replay.

A line (see recording_lines.py) is a call (`compile`, `link` or `build`), the contents of a file that a compiler or a
linker was given, or a note on one of the program's files that had a part in a kernel (see program.py).
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO, Literal, NotRequired, TypedDict

from ..base import log
from ..base.files import TEMP_PREFIX
from ..base.keys import digest
from ..base.places import Place
from ..base.reads import opened
from ..request.arch import parse_arch
from ..request.choice import Choice
from ..request.compile import CompileRequest
from ..request.link import LinkExtras, LinkInput
from ..store.entry import Entry
from ..store.locks import locked
from ..store.record import Step
from ..watching.facts import File
from .entries import own_files, steps_in
from .packing import Packed, Packer, Unpacker
from .plan import Call, Plan
from .program import Program
from .recording_lines import add_literals, contents_in, decode, encode, encode_file, is_intact, requests_in


class CompileCall(TypedDict):
    call: Literal["compile"]
    request: Packed
    output: str  # the digest of its result


class LinkCall(TypedDict):
    call: Literal["link"]
    inputs: list[tuple[str, str]]  # (name, digest)
    options: list[str]
    libraries: list[str]
    arch: str
    backend: str
    relocatable: NotRequired[bool]  # the link's one input is only assembled
    verbatim: NotRequired[bool]  # the link was intercepted at nvJitLink's C API


class BuildCall(TypedDict):
    call: Literal["build"]
    sources: list[Packed]
    inputs: list[tuple[str, str]]
    options: list[str]
    libraries: list[str]


Line = CompileCall | LinkCall | BuildCall


def start_recording(path: str) -> bool:
    """Make sure that the file exists and is a recording. Returns whether it is still empty."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "a+b") as file:
        file.seek(0)
        start = file.read(12)
    if not b'{"ptxcache":'.startswith(start):
        raise ValueError(f"{path} exists and is not a recording; name a new file, like kernels.jsonl")
    return not start


def _files_read(step: Step, lists: bytes) -> list[File]:
    """The user's files that a step depends on, less those whose existence was all that it looked at."""
    return [file for file in own_files(step, lists) if file[2] != "file"]


class _Recording:
    """What this process knows to be in one recording."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lock = threading.Lock()
        # Each entry's key and identity, and how many kernel files the program had opened when it asked for that entry.
        self.calls: dict[tuple[str, str], int] = {}
        self.files: set[str] = set()
        self.outputs: set[str] = set()  # the digests of the results of the compiles that this process has recorded
        self.read_up_to = 0
        self.packer = Packer(adds_mentioned=False)
        self.program = Program()
        self.contents: dict[str, bytes] = {}  # the files that this process has packed
        self.notes: set[bytes] = set()
        self.literals: dict[Place, dict[str, int]] = {}

    def _inputs(self, items: list[LinkInput], contents: dict[str, bytes]) -> list[tuple[str, str]]:
        """An input that a recorded compile made is compiled again at replay. Any other is kept as it is."""
        contents |= {item.digest: item.data for item in items if item.digest not in self.outputs}
        return [(item.name, item.digest) for item in items]

    def _line_of(self, plan: Plan, entry: Entry, contents: dict[str, bytes]) -> Line:
        read = [_files_read(step, lists) for step, lists in steps_in(entry)]
        sources = [self.packer.pack(source, own, contents) for source, own in zip(plan.sources(), read, strict=False)]
        if plan.call is Call.COMPILE:
            return {"call": "compile", "request": sources[0], "output": digest(entry.data)}
        options, libraries = list(plan.extras.options), list(plan.extras.libraries)
        if plan.call is Call.BUILD:
            contents |= {item.digest: item.data for item in plan.files()}
            inputs = [(item.name, item.digest) for item in plan.files()]
            return {"call": "build", "sources": sources, "inputs": inputs, "options": options, "libraries": libraries}
        return {
            "call": "link",
            "inputs": self._inputs(plan.files(), contents),
            "options": options,
            "libraries": libraries,
            "arch": plan.arch,
            "backend": plan.choice.backend,
            "relocatable": plan.call is Call.ASSEMBLE,
            "verbatim": plan.choice.verbatim,
        }

    @contextmanager
    def _appending(self) -> Iterator[BinaryIO]:
        """Lock the file, and read the lines that are new to this process."""
        # The lock is for NFS, where appends from two machines can overwrite each other. Its file is removed afterwards,
        # so it has a name that only we use.
        folder, name = os.path.split(self.path)
        lock = os.path.join(folder, f"{TEMP_PREFIX}{name}.lock")
        with locked(lock, f"the recording {self.path}"), open(self.path, "a+b") as file:
            file.seek(self.read_up_to)
            raw = b"\n"
            for raw in file:
                line = decode(raw)
                if not is_intact(line):
                    continue
                add_literals(line, self.literals)
                if "file" in line:
                    self.files.add(line["file"])
                elif "call" not in line:
                    self.notes.add(raw)
            if not raw.endswith(b"\n"):  # a killed writer left half a line
                file.write(b"\n")
            self.read_up_to = file.tell()
            yield file

    def _write_notes(self, file: BinaryIO, requests: list[Packed], contents: Mapping[str, bytes]) -> None:
        for note in self.program.notes(requests, contents, self.literals) if requests else ():
            raw = encode(note)
            if raw not in self.notes or "python" in note:  # a list of literals is only made if it has news
                file.write(raw)
                self.notes.add(raw)
                add_literals(dict(note), self.literals)

    def add(self, plan: Plan, entry: Entry) -> None:
        identity = entry.record["key"], entry.identity()
        with self.lock:
            files_opened = len(opened)
            if self.calls.get(identity) == files_opened:
                return
            call = self._line_of(plan, entry, self.contents)
            with self._appending() as file:
                for name in sorted(self.contents.keys() - self.files):
                    file.write(encode_file(name, self.contents[name]))
                self._write_notes(file, requests_in(call), self.contents)
                if identity not in self.calls:
                    file.write(encode(call))
            self.calls[identity] = files_opened
            if call["call"] == "compile":
                self.outputs.add(call["output"])

    def add_notes_for_caught_calls(self) -> None:
        with self.lock, self._appending() as file:
            file.seek(0)
            lines = list(filter(is_intact, map(decode, file)))
            contents = contents_in(lines)
            for line in lines:
                caught = [packed for packed in requests_in(line) if packed.get("callers_options") is not None]
                self._write_notes(file, caught, contents)


_recordings: dict[tuple[str, int], _Recording] = {}


def record(path: str, fetched: tuple[Plan, Entry] | None) -> None:
    """Add a job. With None, add only this program's notes on the calls that the NVRTC helper process has recorded."""
    subject = path, os.getpid()
    try:
        if start_recording(path):
            _recordings.pop(subject, None)
        recording = _recordings.setdefault(subject, _Recording(path))
        if fetched is None:
            recording.add_notes_for_caught_calls()
        else:
            recording.add(*fetched)
    except (OSError, ValueError, LookupError) as error:
        _recordings.pop(subject, None)  # our record of what the file holds may now be wrong
        log.warn_once(("record", path), f"cannot record to {path}: {error}")


def plan_in(line: Line, unpacker: Unpacker, makers: Mapping[str, Packed]) -> Plan:
    """The plan for a recorded call. `makers` maps the digest of each recorded compile's result to its request."""
    if line["call"] == "compile":
        request = unpacker.unpack(line["request"])
        return Plan(Call.COMPILE, parse_arch(request.arch), request.choice, [request])
    options, libraries = tuple(line["options"]), tuple(line["libraries"])
    if line["call"] == "build":
        sources = [unpacker.unpack(packed) for packed in line["sources"]]
        files = [LinkInput.of(unpacker.contents[contents], name) for name, contents in line["inputs"]]
        return Plan(
            Call.BUILD, parse_arch(sources[0].arch), sources[0].choice, sources, LinkExtras(options, files, libraries)
        )
    choice = Choice.of(line["backend"], verbatim=line.get("verbatim", False))
    read_input = LinkInput.verbatim if choice.verbatim else LinkInput.of
    inputs: list[CompileRequest | LinkInput] = [
        unpacker.unpack(makers[contents]) if contents in makers else read_input(unpacker.contents[contents], name)
        for name, contents in line["inputs"]
    ]
    call = Call.ASSEMBLE if line.get("relocatable") else Call.LINK
    return Plan(call, parse_arch(line["arch"]), choice, inputs, LinkExtras(options, [], libraries))
