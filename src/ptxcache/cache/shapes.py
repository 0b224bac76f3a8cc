"""Whether a whole entry has the shape that this release writes. One from a later release may not."""

from __future__ import annotations

import zlib
from typing import Any

from ..headers.toolkit import ToolkitList
from ..request.keys import BUILD
from ..request.search import NO_ROOT
from ..store.entry import Entry
from ..store.record import Record
from ..toolchain.registry import TOOLCHAIN_OF_TOOL

# A shape is a type, a list of one shape for any number of items, or a tuple with a shape for each item.
_DESCRIPTION = {"name": str, "arch": str, "output": str, "source": str, "options": [str]}
_DESCRIPTION_EXTRAS = {"kernels": [str], "headers": dict, "expressions": [str], "inputs": [(str, str, str)]}
_STEP = {"tool": str, "version": str}
_STEP_EXTRAS = {"recipe": int, "differences": [(str, str)], "start": int, "end": int}
_FACTS = {
    "kinds": str,
    "files": [(int, str, str)],
    "exists": [(int, str, bool)],
    "outside": [str],
    "excused": [(int, str)],
    "vendor": [int],
    "toolkit": (str, str, str),
}


def _fits(value: object, shape: Any) -> bool:
    if isinstance(shape, type):
        return isinstance(value, shape)
    if not isinstance(value, (list, tuple)):
        return False
    if isinstance(shape, list):
        return all(_fits(item, shape[0]) for item in value)
    return len(value) == len(shape) and all(map(_fits, value, shape))


def _has_fields(fields: object, required: dict[str, Any], optional: dict[str, Any]) -> bool:
    if not isinstance(fields, dict) or not required.keys() <= fields.keys():
        return False
    return all(_fits(fields[name], shape) for name, shape in (required | optional).items() if name in fields)


def _are_facts(facts: Any, toolkit: bytes) -> bool:
    if not _has_fields(facts, {}, _FACTS):
        return False
    rows = (*facts.get("files", ()), *facts.get("exists", ()))
    if not all(NO_ROOT <= row[0] < len(facts.get("kinds", "")) for row in rows):
        return False
    if "toolkit" not in facts:
        return True
    try:
        listed = ToolkitList.unpack(toolkit)
    except (zlib.error, ValueError, TypeError):
        return False
    return _fits(listed.read, [[str]]) and _fits(listed.probed, [str])


def _is_step(step: Any) -> bool:
    if not _has_fields(step, _STEP, _STEP_EXTRAS) or step["tool"] not in TOOLCHAIN_OF_TOOL:
        return False
    release: str = step["version"].partition(" ")[0]
    return release.replace(".", "").isdecimal()


def can_be_described(record: Record) -> bool:
    """Whether a record can be listed, and compared with another."""
    has_steps = all(_has_fields(step, _STEP, {}) for step in record["parts"])
    has_names = _fits(list(record["kernels"].values()), [str])
    return has_steps and has_names and _has_fields(record["request"], _DESCRIPTION, _DESCRIPTION_EXTRAS)


def is_understood(entry: Entry) -> bool:
    """Whether a job can check this entry."""
    request, steps = entry.record["request"], entry.record["parts"]
    if not can_be_described(entry.record) or not all(map(_is_step, steps)):
        return False
    compiles = 0 if "inputs" in request else 1
    if request["output"] == BUILD:
        compiles = len(request.get("inputs", ()))
    if len(steps) != compiles + ("inputs" in request):
        return False
    has_facts = (
        _are_facts(step.get("reads"), entry.toolkit[step.get("start") : step.get("end")]) for step in steps[:compiles]
    )
    return all(has_facts) and all(isinstance(step.get("libraries"), dict) for step in steps[compiles:])
