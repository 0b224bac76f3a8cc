"""PTXCACHE_RECORD: append each request to a file, for `ptxcache warm` to replay.

The file is JSON, one object to a line, each with the format's version in `ptxcache`. A line is
a call (`compile`, `link` or `build`), or the contents of a file that calls name by digest.
"""

from __future__ import annotations

import base64
import json
import os
import zlib

from ..base import log
from ..request.compile import Json, LinkInput, digest
from ..store.entry import Entry
from ..store.locks import locked
from . import snapshot as portable
from .build_job import BuildJob
from .compile_job import CompileJob, LinkJob

VERSION = 1

# For each recording, what this process has put in it: calls, files, and the outputs of compiles.
_written: dict[tuple[str, int], set[object]] = {}


def _inputs(items: list[LinkInput], contents: dict[str, bytes], written: set[object]) -> list[list[str]]:
    """An input that a recorded compile made is compiled again at replay; any other is kept as it is."""
    contents.update({item.digest: item.data for item in items if ("output", item.digest) not in written})
    return [[item.name, item.digest] for item in items]


def _call(job: CompileJob | LinkJob | BuildJob, entry: Entry, contents: dict[str, bytes], written: set[object]) -> Json:
    reads = [part.get("reads", {}) for part in entry.meta["parts"]]
    if isinstance(job, CompileJob):
        return {
            "call": "compile",
            "request": portable.pack(job.request, reads[0], contents),
            "output": digest(entry.data),
        }
    if isinstance(job, LinkJob):
        link = job.request
        fields = {
            "options": link.options,
            "libraries": link.libraries,
            "arch": link.arch,
            "backend": link.backend,
        }
        return {"call": "link", "inputs": _inputs(link.inputs, contents, written), **fields}
    return {
        "call": "build",
        "sources": [portable.pack(source, facts, contents) for source, facts in zip(job.sources, reads, strict=False)],
        "inputs": _inputs(job.linkage.files, contents, set()),
        "options": job.linkage.options,
        "libraries": job.linkage.named,
    }


def _append(path: str, lines: list[Json]) -> None:
    text = "".join(json.dumps({"ptxcache": VERSION} | line) + "\n" for line in lines).encode()
    # The lock is for NFS, where appends from two machines can overwrite each other.
    with locked(path + ".lock", f"the recording {path}"), open(path, "a+b", buffering=0) as file:
        if file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            text = text if file.read(1) == b"\n" else b"\n" + text  # a killed writer left half a line
        while text:
            text = text[file.write(text) :]


def start_recording(path: str) -> bool:
    """Make sure that the file exists and is a recording. Returns whether it is still empty."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "a+b") as file:
        file.seek(0)
        start = file.read(12)
    if not b'{"ptxcache":'.startswith(start):
        raise ValueError(f"{path} exists and is not a recording; name a new file, like kernels.jsonl")
    return not start


def record(path: str, job: CompileJob | LinkJob | BuildJob, entry: Entry) -> None:
    try:
        if start_recording(path):
            _written.pop((path, os.getpid()), None)
        written = _written.setdefault((path, os.getpid()), set())
        identity = job.key, entry.identity()
        if identity in written:
            return
        contents: dict[str, bytes] = {}
        call = _call(job, entry, contents, written)
        files = {name: data for name, data in contents.items() if name not in written}
        encoded = [
            {"file": name, "data": base64.b64encode(zlib.compress(data)).decode()} for name, data in files.items()
        ]
        _append(path, [*encoded, call])
        written.update([identity, ("output", call.get("output")), *files])
    except (OSError, ValueError) as error:
        log.warn_once(("record", path), f"cannot record to {path}: {error}")
