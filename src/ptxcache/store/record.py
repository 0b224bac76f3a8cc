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
    touched: NotRequired[Any]  # the step's dependencies; see watching/facts.py
    reads: NotRequired[dict[str, Any]]  # what releases before 0.4.0 stored instead of `touched`; see jobs/older.py
    differences: NotRequired[list[tuple[str, str]]]  # (severity, text): why the result may not be nvcc's
    # How many of the user's include directories a framework put after the toolkit's.
    roots_behind_toolkit: NotRequired[int]
    stdout: NotRequired[str]  # of a launcher command
    # The digest of the output path, for a relocatable object that could be linked with a copy of itself. The two would
    # then need different module ids, which come from their paths.
    made_at: NotRequired[str]
    worded_for: NotRequired[str]  # for a launcher command with messages: a digest of the locale and the terminal
    arguments: NotRequired[str]  # a digest of a launcher command's, if a wrapper script may act on them
    host_pass: NotRequired[bool]  # whether nvcc also preprocessed for the host, though it made only device code
    # In an entry with several steps: the byte range of this step's dependency lists within `Entry.lists`.
    start: NotRequired[int]
    end: NotRequired[int]
    logs: NotRequired[tuple[str, str]]  # for an intercepted link: nvJitLink's error log and info log


class Record(TypedDict):
    key: str
    kind: str  # of the result: ptx, cubin, ltoir, fatbin, object or bytes
    arch: str
    digest: NotRequired[str]  # of the result; absent in a module that was saved from a bare cubin
    request: Description
    # A compile has one step. A link has its own step, then those that assembled its inputs. A build has one step for
    # each compile, then the link's steps.
    parts: list[Step]
    log: str
    names: dict[str, str]  # name expression -> symbol
    kernels: dict[str, str]  # symbol -> demangled name
    variables: dict[str, str]
    compressed: NotRequired[str]  # "zlib" if the result is stored so
    signature: NotRequired[str]  # only in a bundle or a shared tier; see signing.py
    signer: NotRequired[str]  # the public key that the signature is said to be by


def title_of(tool: str) -> str:
    return {"nvrtc": "NVRTC", "nvjitlink": "nvJitLink"}.get(tool, tool)


def tools_of(record: Record) -> str:
    """Like `NVRTC 13.0.88, nvJitLink 13.0.88`."""
    return ", ".join(dict.fromkeys(f"{title_of(step['tool'])} {step['version']}" for step in record["parts"]))
