"""An installed compiler or linker, as a probe found it."""

# No `from __future__ import annotations` here: with it, a TypedDict adds milliseconds to every import.
import os
from typing import Any, NotRequired, TypedDict

from ..base.fingerprints import Signature, signature, variable_digest

# The version of our own way of running the tools. Raise it whenever a release would build other
# code from the same request: entries of another recipe are then built again.
RECIPE = 6


# All that a probe's answer depends on, apart from files. It is JSON, and only its backend reads it.
ProbeInputs = dict[str, Any]


class ToolFields(TypedDict):
    name: str
    version: str
    path: str
    targets: NotRequired[list[int]]
    include_roots: NotRequired[list[str]]  # where it finds the toolkit's and the system's headers
    library_dirs: NotRequired[list[str]]
    libraries: NotRequired[list[str]]  # the shared libraries that a worker loads for it, at its start
    ccbin: NotRequired[str | None]  # nvcc's host compiler, if the caller named one
    homes: NotRequired[list[str]]  # the folders that its programs are installed in; for nvcc, its own `bin` is first
    nvvm: NotRequired[str]  # where nvlink finds libnvvm


class ProbeAnswer(TypedDict):
    tools: list[ToolFields]
    problem: str  # why a tool is missing
    watched: list[tuple[str, Signature | None]]  # the answer holds while these files keep their signatures
    variables: NotRequired[dict[str, str]]  # and while these variables keep their `variable_digest`
    is_lasting: NotRequired[bool]  # a missing tool stays missing for as long as the probe's inputs are the same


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
        # As watching/facts.py names them.
        self.anchors = {f"t{place}": path for place, path in enumerate([*self.include_roots, *self.library_dirs])}
        self.anchors |= {f"h{place}": path for place, path in enumerate(fields.get("homes", ()))}
        self.anchors["compiler"] = self.path

    @property
    def release(self) -> tuple[int, ...]:
        return release_of(self.version)


def anchors_of(tool: Tool) -> dict[str, str]:
    return tool.anchors | {"PATH": os.environ.get("PATH", os.defpath)}


class Installation:
    """What this machine has of one backend."""

    def __init__(self, answer: ProbeAnswer) -> None:
        self.answer = answer
        self.inputs: ProbeInputs | str = ""  # what it was probed with
        self.tools = {fields["name"]: Tool(fields) for fields in answer["tools"]}
        self.problem = answer["problem"]
        self.may_be_installed = False  # it could not be looked for, so installing it would not help

    @classmethod
    def absent(cls, problem: str, may_be_installed: bool = False) -> "Installation":
        found = cls({"tools": [], "problem": problem, "watched": []})
        found.may_be_installed = may_be_installed
        return found

    def places(self) -> list[str]:
        """Where a change can mean other tools. That takes in each place on PATH where an nvcc would be found first."""
        places = [path for path, _ in self.answer["watched"]]
        for folder in os.get_exec_path() if "nvcc" in self.tools else ():
            places.append(os.path.join(folder, "nvcc"))
            if os.path.exists(places[-1]):
                break
        return places

    def is_current(self) -> bool:
        if any(variable_digest(name) != digest for name, digest in self.answer.get("variables", {}).items()):
            return False
        return all(signature(path) == (sign and tuple(sign)) for path, sign in self.answer["watched"])
