"""What PTX modules expect of each other: the sizes of a function's arguments, and of a variable."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_COMMENT = re.compile(rb"//[^\n]*+")
_LINKAGE = rb"\.(extern|visible|weak)\s++"
_FUNCTION = re.compile(_LINKAGE + rb"\.func\s*+(?:\(([^()]*+)\)\s*+)?([\w$]++)\s*+\(([^()]*+)\)")
_VARIABLE = re.compile(_LINKAGE + rb"\.(?:global|const)\s([^;=\n]*+)")
# A scalar or an array, as the compilers write them: `.b32 name` or `.b8 name[16]`.
_TYPED_NAME = re.compile(rb"(?:\.align\s+\d+\s+)?\.[busf](\d+)\s+([\w$]+)((?:\[\d+\])*)")
_REGISTER_BYTES = 4  # a smaller argument takes a whole register


class Declaration(NamedTuple):
    symbol: str
    is_extern: bool
    is_function: bool
    sizes: tuple[int, ...]  # in bytes. For a function, the result's (0 for none) and then each argument's.


def _name_and_size(text: bytes) -> tuple[str, int] | None:
    """A declaration's name and size in bytes.

    None for an array of unknown length, or a form that only hand-written PTX has.
    """
    match = _TYPED_NAME.fullmatch(text.strip())
    if match is None:
        return None
    count = math.prod(map(int, re.findall(rb"\d+", match[3])))
    return match[2].decode(), int(match[1]) // 8 * count


def _parameter_sizes(text: bytes) -> list[int] | None:
    sizes = []
    for parameter in filter(bytes.strip, text.split(b",")):
        found = _name_and_size(parameter.strip().removeprefix(b".param"))
        if found is None:
            return None
        sizes.append(max(found[1], _REGISTER_BYTES))
    return sizes


def declarations_in(ptx: bytes) -> Iterator[Declaration]:
    """The functions and variables that a module shares with others, where their sizes can be told."""
    code = _COMMENT.sub(b"", ptx)
    for linkage, result, name, parameters in _FUNCTION.findall(code):
        result_sizes = _parameter_sizes(result)
        argument_sizes = _parameter_sizes(parameters)
        if result_sizes is not None and argument_sizes is not None:
            yield Declaration(
                name.decode(), linkage == b"extern", is_function=True, sizes=(sum(result_sizes), *argument_sizes)
            )
    for linkage, text in _VARIABLE.findall(code):
        if found := _name_and_size(text):
            name, size = found
            yield Declaration(name, linkage == b"extern", is_function=False, sizes=(size,))
