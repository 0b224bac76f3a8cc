"""The JSON in an entry: all that is known about a result. docs/cache.md describes the format."""

# No `from __future__ import annotations` here: with it, a TypedDict adds milliseconds to every import.
from typing import Any, NotRequired, TypedDict

from ..base.keys import Description


class Step(TypedDict):
    """One run of a compiler or a linker."""

    tool: str
    version: str
    # The version of ptxcache's own way of running the tool. Absent in what 0.1.0 wrote, which is recipe 1.
    recipe: NotRequired[int]
    touched: NotRequired[Any]  # what it depends on; see watching/facts.py
    reads: NotRequired[dict[str, Any]]  # in its place before 0.4.0; see jobs/older.py
    differences: NotRequired[list[tuple[str, str]]]  # (severity, text): why the result may not be nvcc's
    # How many of the user's include directories a framework put after the toolkit's.
    roots_behind_toolkit: NotRequired[int]
    stdout: NotRequired[str]  # of a launcher command
    made_at: NotRequired[str]  # for a relocatable object that only its path tells from an equal one: that path's digest
    # For one of several steps: which bytes of the entry's section of lists are its own.
    start: NotRequired[int]
    end: NotRequired[int]
    logs: NotRequired[tuple[str, str]]  # for a caller's own link: nvJitLink's error log and its other log


class Record(TypedDict):
    key: str
    kind: str  # of the result: ptx, cubin, ltoir, fatbin, object or bytes
    arch: str
    digest: NotRequired[str]  # of the result; absent in a module that was saved from a bare cubin
    request: Description
    parts: list[Step]  # for a link, then each input that it assembled; for a build, each compile and then those
    log: str
    names: dict[str, str]  # name expression -> symbol
    kernels: dict[str, str]  # symbol -> demangled name
    variables: dict[str, str]
    signature: NotRequired[str]  # only in a bundle or a shared tier; see signing.py


def title_of(tool: str) -> str:
    return {"nvrtc": "NVRTC", "nvjitlink": "nvJitLink"}.get(tool, tool)


def tools_of(record: Record) -> str:
    """Like `NVRTC 13.0.88, nvJitLink 13.0.88`."""
    return ", ".join(dict.fromkeys(f"{title_of(step['tool'])} {step['version']}" for step in record["parts"]))
