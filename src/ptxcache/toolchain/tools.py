"""An installed compiler or linker, as a probe found it."""

# No `from __future__ import annotations` here: with it, a TypedDict adds milliseconds to every import.
import os
from typing import Any, NotRequired, TypedDict

from ..base.fingerprints import Signature, signature, variable_digest

# The version of our own way of running the tools. Raise it whenever a release would build different code from the same
# request, so that entries with another number are built again.
RECIPE = 6


# All that a probe's answer depends on, apart from files. It is JSON, and only its backend reads it.
ProbeInputs = dict[str, Any]


class ToolFields(TypedDict):
    name: str
    version: str
    path: str
    targets: NotRequired[list[int]]
    include_roots: NotRequired[list[str]]  # where the tool finds the toolkit's and the system's headers
    library_dirs: NotRequired[list[str]]
    libraries: NotRequired[list[str]]  # the shared libraries that a worker loads at start-up for this tool
    ccbin: NotRequired[str | None]  # nvcc's host compiler, if the caller named one
    homes: NotRequired[list[str]]  # the tool's installation folders; for nvcc, its own `bin` is first
    nvvm: NotRequired[str]  # where nvlink finds libnvvm


class ProbeAnswer(TypedDict):
    tools: list[ToolFields]
    problem: str  # why a tool is missing
    watched: list[tuple[str, Signature | None]]  # the answer holds while these files keep their signatures
    variables: NotRequired[dict[str, str]]  # and while these variables keep their `variable_digest`
    # The answer may be stored even though a tool is missing: the failure is not temporary.
    is_lasting: NotRequired[bool]


def release_of(version: str) -> tuple[int, ...]:
    """(13, 0, 88) from `13.0.88 (gcc 12.2.0 x86_64)`."""
    return tuple(int(part) for part in version.split()[0].split("."))


class Tool:
    """An installed compiler or linker. Entries identify a tool by `name` and `version` alone."""

    def __init__(self, fields: ToolFields) -> None:
        self.fields = fields
        self.name = fields["name"]
        self.version = fields["version"]
        self.path = fields["path"]
        self.include_roots = fields.get("include_roots", [])
        self.library_dirs = fields.get("library_dirs", [])
        self.targets = fields.get("targets", [])
        # watching/facts.py explains the anchors' names.
        self.anchors = {f"t{place}": path for place, path in enumerate([*self.include_roots, *self.library_dirs])}
        self.anchors |= {f"h{place}": path for place, path in enumerate(fields.get("homes", ()))}
        self.anchors["compiler"] = self.path
        if host_compiler := fields.get("ccbin"):
            self.anchors["host"] = host_compiler

    @property
    def release(self) -> tuple[int, ...]:
        return release_of(self.version)


def anchors_of(tool: Tool) -> dict[str, str]:
    return tool.anchors | {"PATH": os.environ.get("PATH", os.defpath)}


class Installation:
    """The tools of one backend that are installed on this machine."""

    def __init__(self, answer: ProbeAnswer) -> None:
        self.answer = answer
        self.inputs: ProbeInputs | str = ""  # the probe's inputs
        self.tools = {fields["name"]: Tool(fields) for fields in answer["tools"]}
        self.problem = answer["problem"]
        self.may_be_installed = False  # the probe could not run, so installing the tools would not help

    @classmethod
    def absent(cls, problem: str, may_be_installed: bool = False) -> "Installation":
        found = cls({"tools": [], "problem": problem, "watched": []})
        found.may_be_installed = may_be_installed
        return found

    def places(self) -> list[str]:
        """The paths at which a change can mean other tools.

        They include each PATH entry where a new nvcc would come first.
        """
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
