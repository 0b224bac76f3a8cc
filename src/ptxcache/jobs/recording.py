"""PTXCACHE_RECORD: append each request to a file, for `ptxcache warm` to replay.

The file is JSON, one object to a line, each with the format's version in `ptxcache`. A line is
a call (`compile`, `link` or `build`), a kernel file that the program has `read`, or the contents
of a file that those name by digest.
"""

from __future__ import annotations

import base64
import json
import os
import re
import threading
import zlib
from collections.abc import Mapping
from typing import Literal, NotRequired, TypedDict

from ..base import log
from ..base.fingerprints import read_regular
from ..base.keys import digest
from ..base.reads import opened, written
from ..request.arch import parse_arch
from ..request.choice import Choice
from ..request.compile import CompileRequest
from ..request.link import LinkExtras, LinkInput
from ..store.entry import Entry
from ..store.locks import locked
from .entries import own_files, steps_in
from .packing import Packed, Packer, Unpacker
from .plan import Call, Plan

VERSION = 3
READABLE_VERSIONS = (1, 2, 3)
_FILE_LINE = re.compile(rb'\{"ptxcache": \d+, "file": "(\w+)", "data": "[^"]*"\}\n')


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


class Read(TypedDict):
    read: str  # the file's path, relative to the working directory or, if `installed`, to site-packages
    installed: bool
    text: str  # the digest of the file's contents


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


def _as_read(path: str, contents: dict[str, bytes]) -> Read | None:
    """The recording's line for a file that the program read. None unless it is the project's, or a package's kernel."""
    in_package = re.fullmatch(r".*/(?:site|dist)-packages/(.+)", path)
    here = os.path.join(os.path.realpath(os.curdir), "")
    real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    # A framework may read its own headers to hash them. Skip those: the compiler's dependency list covers them.
    is_wanted = "/include/" not in in_package[1] if in_package else real.startswith(here)
    data = read_regular(path) if is_wanted else None
    if data is None:
        return None
    contents[digest(data)] = data
    name = in_package[1] if in_package else real.removeprefix(here)
    return {"read": name, "installed": bool(in_package), "text": digest(data)}


def _line(fields: Mapping[str, object]) -> bytes:
    return json.dumps({"ptxcache": VERSION, **fields}).encode() + b"\n"


class _Recording:
    """What this process knows to be in one recording."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lock = threading.Lock()
        self.calls: set[tuple[str, str] | None] = set()  # (key, identity)
        self.files: set[str] = set()
        self.outputs: set[str] = set()  # the digests of the results of the compiles that this process has recorded
        self.read_up_to = 0
        self.packer = Packer()
        self.opened: set[str] = set()  # the kernel files that have been looked at

    def _inputs(self, items: list[LinkInput], contents: dict[str, bytes]) -> list[tuple[str, str]]:
        """An input that a recorded compile made is compiled again at replay. Any other is kept as it is."""
        contents |= {item.digest: item.data for item in items if item.digest not in self.outputs}
        return [(item.name, item.digest) for item in items]

    def _line_of(self, plan: Plan, entry: Entry, contents: dict[str, bytes]) -> Line:
        read = [own_files(step, lists) for step, lists in steps_in(entry)]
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

    def _append(self, lines: list[Line | Read], contents: dict[str, bytes]) -> None:
        # The lock is for NFS, where appends from two machines can overwrite each other.
        with locked(self.path + ".lock", f"the recording {self.path}"), open(self.path, "a+b") as file:
            file.seek(self.read_up_to)
            last_line = b"\n"
            for last_line in file:  # what other processes have added
                if stored := _FILE_LINE.fullmatch(last_line):
                    self.files.add(stored[1].decode())
            if not last_line.endswith(b"\n"):  # a killed writer left half a line
                file.write(b"\n")
            for name in sorted(contents.keys() - self.files):
                file.write(_line({"file": name, "data": base64.b64encode(zlib.compress(contents[name])).decode()}))
            file.writelines(map(_line, lines))
            file.flush()
            self.files.update(contents)
            self.read_up_to = file.tell()

    def add(self, fetched: tuple[Plan, Entry] | None) -> None:
        identity = fetched and (fetched[1].record["key"], fetched[1].identity())
        with self.lock:
            contents: dict[str, bytes] = {}
            new_paths = [path for path in list(opened) if path not in self.opened and path not in written]
            lines: list[Line | Read] = [read for path in new_paths if (read := _as_read(path, contents))]
            call = None if fetched is None or identity in self.calls else self._line_of(*fetched, contents)
            if call is not None:
                lines.append(call)
            if lines:
                self._append(lines, contents)
            self.opened.update(new_paths)
            self.calls.add(identity)
            if call is not None and call["call"] == "compile":
                self.outputs.add(call["output"])


_recordings: dict[tuple[str, int], _Recording] = {}


def record(path: str, fetched: tuple[Plan, Entry] | None) -> None:
    """Add a job, and the kernel files that the program has read since the last one."""
    subject = path, os.getpid()
    try:
        if start_recording(path):
            _recordings.pop(subject, None)
        _recordings.setdefault(subject, _Recording(path)).add(fetched)
    except (OSError, ValueError) as error:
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
