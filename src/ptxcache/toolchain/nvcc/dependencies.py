"""The lists of headers that nvcc and gcc write."""

from __future__ import annotations

import re

_GCC_NAME = re.compile(r"(?:\\.|[^\s\\])+")
_GCC_ESCAPE = re.compile(r"(\\+)([ \t])|\\(#)|\$(\$)")


def _is_cut_short(text: str) -> bool:
    """As by a full disk. A whole rule ends with a line that is not continued."""
    return not text.endswith("\n") or text.endswith("\\\n")


def read_dependencies(text: str) -> list[str] | None:
    """The files in a Makefile rule as nvcc writes it: one to a line, with only spaces escaped. None if cut short."""
    if _is_cut_short(text):
        return None
    lines = text.partition(" : ")[2].split("\n\n")[0].splitlines()
    names = [line.removesuffix("\\").strip().replace("\\ ", " ") for line in lines]
    return [name for name in names if name]


def _unescaped(match: re.Match[str]) -> str:
    """Before a space, gcc doubles a name's own backslashes, and adds one."""
    backslashes, space, hash_sign, dollar = match.groups()
    return backslashes[: len(backslashes) // 2] + space if space else hash_sign or dollar


def read_gcc_dependencies(text: str) -> list[str] | None:
    """The files in the rules that gcc has appended to one file, one for each time that it ran. None if cut short."""
    if text and _is_cut_short(text):
        return None
    names = []
    for rule in text.replace("\\\n", " ").split("\n"):
        names += _GCC_NAME.findall(rule.partition(": ")[2])
    return [_GCC_ESCAPE.sub(_unescaped, name) for name in names]
