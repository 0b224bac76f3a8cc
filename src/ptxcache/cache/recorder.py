"""PTXCACHE_RECORD: append each request to a file, for `ptxcache warm` to replay.

The file is JSON, one object to a line, each with the format's version in `ptxcache`. A line is
a call (`compile`, `link` or `build`), or the contents of a file that calls name by digest.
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
from ..request.keys import digest
from ..request.link import LinkInput
from ..store.entry import Entry
from ..store.locks import locked
from .build_job import BuildJob
from .compile_job import CompileJob
from .job import Job
from .link_job import LinkJob
from .snapshot import Packed, pack

VERSION = 2
READABLE_VERSIONS = (1, 2)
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
    relocatable: NotRequired[bool]  # its one input is only assembled


class BuildCall(TypedDict):
    call: Literal["build"]
    sources: list[Packed]
    inputs: list[tuple[str, str]]
    options: list[str]
    libraries: list[str]


Call = CompileCall | LinkCall | BuildCall


def start_recording(path: str) -> bool:
    """Make sure that the file exists and is a recording. Returns whether it is still empty."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "a+b") as file:
        file.seek(0)
        start = file.read(12)
    if not b'{"ptxcache":'.startswith(start):
        raise ValueError(f"{path} exists and is not a recording; name a new file, like kernels.jsonl")
    return not start


def _line(fields: Mapping[str, object]) -> bytes:
    return json.dumps({"ptxcache": VERSION, **fields}).encode() + b"\n"


class _Recording:
    """What this process knows to be in one recording."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lock = threading.Lock()
        self.calls: set[tuple[str, str]] = set()  # (key, identity)
        self.files: set[str] = set()
        self.outputs: set[str] = set()  # of the compiles that this process has recorded
        self.read_up_to = 0

    def _inputs(self, items: list[LinkInput], contents: dict[str, bytes]) -> list[tuple[str, str]]:
        """An input that a recorded compile made is compiled again at replay. Any other is kept as it is."""
        contents |= {item.digest: item.data for item in items if item.digest not in self.outputs}
        return [(item.name, item.digest) for item in items]

    def _call(self, job: Job, entry: Entry, contents: dict[str, bytes]) -> Call:
        facts = [step.get("reads", {}) for step in entry.record["parts"]]
        if isinstance(job, CompileJob):
            return {"call": "compile", "request": pack(job.request, facts[0], contents), "output": digest(entry.data)}
        if isinstance(job, LinkJob):
            return {
                "call": "link",
                "inputs": self._inputs(job.request.inputs, contents),
                "options": list(job.request.options),
                "libraries": list(job.request.libraries),
                "arch": job.request.arch,
                "backend": job.request.choice.backend,
                "relocatable": job.request.relocatable,
            }
        assert isinstance(job, BuildJob)
        contents |= {item.digest: item.data for item in job.extras.files}
        return {
            "call": "build",
            "sources": [pack(source, own, contents) for source, own in zip(job.sources, facts, strict=False)],
            "inputs": [(item.name, item.digest) for item in job.extras.files],
            "options": list(job.extras.options),
            "libraries": list(job.extras.libraries),
        }

    def _append(self, call: Call, contents: dict[str, bytes]) -> None:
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
            file.write(_line(call))
            file.flush()
            self.files.update(contents)
            self.read_up_to = file.tell()

    def add(self, job: Job, entry: Entry) -> None:
        identity = job.key, entry.identity()
        with self.lock:
            if identity in self.calls:
                return
            contents: dict[str, bytes] = {}
            call = self._call(job, entry, contents)
            self._append(call, contents)
            self.calls.add(identity)
            if call["call"] == "compile":
                self.outputs.add(call["output"])


_recordings: dict[tuple[str, int], _Recording] = {}


def record(path: str, job: Job, entry: Entry) -> None:
    subject = path, os.getpid()
    try:
        if start_recording(path):
            _recordings.pop(subject, None)
        _recordings.setdefault(subject, _Recording(path)).add(job, entry)
    except (OSError, ValueError) as error:
        log.warn_once(("record", path), f"cannot record to {path}: {error}")
