"""An installed compiler or linker, as a probe found it."""

# No `from __future__ import annotations` here: with it, a TypedDict adds milliseconds to every import.
import os
from enum import StrEnum
from typing import Any, NotRequired, TypedDict

from ..base.fingerprints import Signature, content_digest, signature

# The version of our own way of running the tools. Raise it whenever a release would build other
# code from the same request: entries of another recipe are then built again.
RECIPE = 5


# All that a probe's answer depends on, apart from files. It is JSON, and only its backend reads it.
ProbeInputs = dict[str, Any]


class Severity(StrEnum):
    """How much it matters that a result may differ from nvcc's."""

    PREFERENCE = "preference"  # only in entries of 0.2.0: nothing to report
    MEANING = "meaning"  # a warning
    LAYOUT = "layout"  # an error, unless the caller asked for that compiler by name


class ToolFields(TypedDict):
    name: str
    version: str
    path: str
    targets: NotRequired[list[int]]
    include_roots: NotRequired[list[str]]  # where it finds the toolkit's and the system's headers
    library_dirs: NotRequired[list[str]]
    libraries: NotRequired[list[str]]  # the shared libraries that a worker loads for it, at its start
    ccbin: NotRequired[str | None]  # nvcc's host compiler, if the caller named one
    home: NotRequired[str]  # nvcc's toolkit
    nvvm: NotRequired[str]  # where nvlink finds libnvvm


class ProbeAnswer(TypedDict):
    tools: list[ToolFields]
    problem: str  # why a tool is missing
    watched: list[tuple[str, Signature | None]]  # the answer holds while these files keep their signatures
    variables: NotRequired[dict[str, str]]  # and while these variables keep their `variable_digest`
    is_lasting: NotRequired[bool]  # a missing tool stays missing for as long as the probe's inputs are the same


def variable_digest(name: str) -> str:
    return content_digest(os.fsencode(os.environ.get(name, "")))


def release_of(version: str) -> tuple[int, ...]:
    """(13, 0, 88) from `13.0.88 (gcc 12.2.0 x86_64)`."""
    return tuple(int(part) for part in version.split()[0].split("."))


class Tool:
    """Entries name a tool by `name` and `version` alone."""

    def __init__(self, fields: ToolFields) -> None:
        self.fields = fields
        self.name = fields["name"]
        self.version = fields["version"]
        self.path = fields["path"]
        self.include_roots = fields.get("include_roots", [])
        self.library_dirs = fields.get("library_dirs", [])
        self.targets = fields.get("targets", [])

    @property
    def release(self) -> tuple[int, ...]:
        return release_of(self.version)


class Installation:
    """What this machine has of one backend."""

    def __init__(self, answer: ProbeAnswer) -> None:
        self.answer = answer
        self.tools = {fields["name"]: Tool(fields) for fields in answer["tools"]}
        self.problem = answer["problem"]
        self.may_be_installed = False  # it could not be looked for, so installing it would not help

    @classmethod
    def absent(cls, problem: str, may_be_installed: bool = False) -> "Installation":
        found = cls({"tools": [], "problem": problem, "watched": []})
        found.may_be_installed = may_be_installed
        return found

    def is_current(self) -> bool:
        if any(variable_digest(name) != digest for name, digest in self.answer.get("variables", {}).items()):
            return False
        return all(signature(path) == (sign and tuple(sign)) for path, sign in self.answer["watched"])
