"""Whether a whole entry has the shape that this release writes. One from a later release may not."""

from __future__ import annotations

import zlib
from typing import Any

from ..request.keys import BUILD
from ..request.search import NO_ROOT
from ..store.entry import Entry
from ..store.record import Record
from ..toolchain.registry import TOOLCHAIN_OF_TOOL
from ..watching.facts import unpack
from ..watching.older import toolkit_names
from .entries import steps_in

# A shape is a type, a list of one shape for any number of items, or a tuple with a shape for each item.
_DESCRIPTION = {"name": str, "arch": str, "output": str, "source": str, "options": [str]}
_DESCRIPTION_EXTRAS = {"kernels": [str], "headers": dict, "expressions": [str], "inputs": [(str, str, str)]}
_STEP = {"tool": str, "version": str}
_STEP_EXTRAS = {"recipe": int, "differences": [(str, str)], "start": int, "end": int}
_FACTS = {"own": str, "system": str, "toolkit_roots": [str], "named": dict, "maybe_named": dict, "in_log": dict}
_FILES = {"files": [(str, str, str, str, bool)], "absent": dict, "variables": dict, "searched": [str]}
_OLDER_FACTS = {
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


def _has_facts(step: Any, lists: bytes) -> bool:
    try:
        if "touched" in step:
            parts = map(unpack(lists).get, ("own", "tools", "system"))
            return _has_fields(step["touched"], {"tools": str}, _FACTS) and all(
                _has_fields(part, {}, _FILES) for part in parts
            )
        facts = step.get("reads")
        if not _has_fields(facts, {}, _OLDER_FACTS):
            return "libraries" in step
        rows = (*facts.get("files", ()), *facts.get("exists", ()))
        has_roots = all(NO_ROOT <= row[0] < len(facts.get("kinds", "")) for row in rows)
        return has_roots and _fits(toolkit_names(facts, lists), ([[str]], [str]))
    except (zlib.error, ValueError, TypeError, AttributeError):
        return False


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
    has_enough = len(steps) > compiles if "inputs" in request else len(steps) == 1
    return has_enough and all(_has_facts(step, lists) for step, lists in steps_in(entry))
