"""Full paths that a source spells out, in `#line` and `#include`. A key leaves their directories out."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

# Group 1 is the start of the directive, and group 2 is the directory. A continuation line is not a directive.
_LINE = re.compile(rb'(?m)^(?<!\\\n)([ \t]*#[ \t]*(?:line[ \t]+)?\d+[ \t]+")(/[^"\n]*)(?=/[^"/\n]+")')
_INCLUDE = re.compile(rb'(?m)^(?<!\\\n)([ \t]*#[ \t]*include[ \t]*["<])(/[^">\n]*)(?=/[^">/\n]+[">])')
_RAW_STRING = re.compile(rb'R"[^(\s"]{0,16}\(')


def has_spelled_paths(source: bytes) -> bool:
    """Whether the source has an absolute path in a directive.

    False with a raw string, where such a line could be data.
    """
    return bool(_LINE.search(source) or _INCLUDE.search(source)) and not _RAW_STRING.search(source)


def included_folders(source: bytes) -> list[str]:
    """The directories of the headers that are included by full path, in order."""
    return list(dict.fromkeys(os.fsdecode(folder) for _, folder in _INCLUDE.findall(source)))


def line_paths(source: bytes) -> list[str]:
    return [os.fsdecode(path) for path in re.findall(rb'#[ \t]*(?:line[ \t]+)?\d+[ \t]+"([^"\n]+)"', source)]


def line_folders(source: bytes) -> list[str]:
    return [os.fsdecode(folder) for _, folder in _LINE.findall(source)]


def with_included_folders(source: bytes, folders: Sequence[str]) -> bytes:
    """The source with `folders` in the places of its `included_folders`."""
    new = dict(zip(included_folders(source), folders, strict=True))
    return _INCLUDE.sub(lambda match: match[1] + os.fsencode(new[os.fsdecode(match[2])]), source)


def without_folders(source: bytes) -> bytes:
    """The text that stands for the source in its key."""
    numbers = [f"/{number}" for number, _ in enumerate(included_folders(source))]
    return _LINE.sub(rb"\1", with_included_folders(source, numbers))
