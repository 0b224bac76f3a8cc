"""The lists of headers that nvcc and gcc write."""

from __future__ import annotations

import re

_GCC_NAME = re.compile(r"(?:\\.|[^\s\\])+")
_GCC_ESCAPE = re.compile(r"(\\+)([ \t])|\\(#)|\$(\$)")


def read_dependencies(text: str) -> list[str]:
    """The files in a Makefile rule as nvcc writes it: one to a line, with only spaces escaped."""
    lines = text.partition(" : ")[2].split("\n\n")[0].splitlines()
    names = [line.removesuffix("\\").strip().replace("\\ ", " ") for line in lines]
    return [name for name in names if name]


def _unescaped(match: re.Match[str]) -> str:
    """Before a space, gcc doubles a name's own backslashes, and adds one."""
    backslashes, space, hash_sign, dollar = match.groups()
    return backslashes[: len(backslashes) // 2] + space if space else hash_sign or dollar


def read_gcc_dependencies(text: str) -> list[str]:
    """The files in the rules that gcc has appended to one file, one rule for each time that it ran."""
    names = []
    for rule in text.replace("\\\n", " ").split("\n"):
        names += _GCC_NAME.findall(rule.partition(": ")[2])
    return [_GCC_ESCAPE.sub(_unescaped, name) for name in names]
