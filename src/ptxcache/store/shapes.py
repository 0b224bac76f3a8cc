"""Checks that an entry's JSON has the structure that this release expects. An entry from a later release may not."""

from __future__ import annotations

from typing import Any

from .record import Record

# A shape is a type, a list of one shape for any number of items, or a tuple with a shape for each item.
_DESCRIPTION = {"name": str, "arch": str, "output": str, "source": str, "options": [str]}
_DESCRIPTION_EXTRAS = {
    "kernels": [str],
    "headers": dict,
    "expressions": [str],
    "inputs": [(str, str, str)],
    "more": dict,
}
STEP = {"tool": str, "version": str}


def fits(value: object, shape: Any) -> bool:
    if isinstance(shape, type):
        return isinstance(value, shape)
    if not isinstance(value, (list, tuple)):
        return False
    if isinstance(shape, list):
        return all(fits(item, shape[0]) for item in value)
    return len(value) == len(shape) and all(map(fits, value, shape))


def has_fields(fields: object, required: dict[str, Any], optional: dict[str, Any]) -> bool:
    if not isinstance(fields, dict) or not required.keys() <= fields.keys():
        return False
    return all(fits(fields[name], shape) for name, shape in (required | optional).items() if name in fields)


def can_be_described(record: Record) -> bool:
    """Whether a record can be listed, and compared with another."""
    has_steps = all(has_fields(step, STEP, {}) for step in record["parts"])
    has_names = fits(list(record["kernels"].values()), [str])
    return has_steps and has_names and has_fields(record["request"], _DESCRIPTION, _DESCRIPTION_EXTRAS)
