"""Whether a compiler's entry has the shape that this release writes. One from a later release may not."""

from __future__ import annotations

import zlib
from typing import Any

from ..base.keys import BUILD
from ..store.entry import Entry
from ..store.shapes import STEP, can_be_described, has_fields
from ..toolchain.registry import TOOLCHAIN_OF_TOOL
from ..watching.facts import unpack
from . import older
from .entries import steps_in

_STEP_EXTRAS = {"recipe": int, "differences": [(str, str)], "start": int, "end": int}
_FACTS = {"own": str, "system": str, "toolkit_roots": [str], "named": dict, "maybe_named": dict, "in_log": dict}
_FILES = {"files": [(str, str, str, str, bool)], "absent": dict, "variables": dict, "searched": [str]}


def _has_facts(step: Any, lists: bytes) -> bool:
    try:
        if "touched" in step:
            parts = map(unpack(lists).get, ("own", "tools", "system"))
            return has_fields(step["touched"], {"tools": str}, _FACTS) and all(
                has_fields(part, {}, _FILES) for part in parts
            )
        return older.is_understood(step, lists)
    except (zlib.error, ValueError, TypeError, AttributeError):
        return False


def _is_step(step: Any) -> bool:
    if not has_fields(step, STEP, _STEP_EXTRAS) or step["tool"] not in TOOLCHAIN_OF_TOOL:
        return False
    release: str = step["version"].partition(" ")[0]
    return release.replace(".", "").isdecimal()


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
