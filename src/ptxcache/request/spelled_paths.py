"""Full paths in `#line`, `#include` and `-ffile-prefix-map`. A key leaves their directories out."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

# Group 1 is the start of the directive, and group 2 is the directory. A continuation line is not a directive.
_LINE = re.compile(rb'(?m)^(?<!\\\n)([ \t]*#[ \t]*(?:line[ \t]+)?\d+[ \t]+")(/[^"\n]*)(?=/[^"/\n]+")')
_INCLUDE = re.compile(rb'(?m)^(?<!\\\n)([ \t]*#[ \t]*include[ \t]*["<])(/[^">\n]*)(?=/[^">/\n]+[">])')
_PREFIX_MAP = re.compile(r"((?:-Xcompiler=)?-f(?:file|debug|macro)-prefix-map=)(.+)=([^=]*)")
_RAW_STRING = re.compile(rb'R"[^(\s"]{0,16}\(')


def has_spelled_paths(source: bytes) -> bool:
    """Whether the source has an absolute path in a directive.

    False with a raw string, where such a line could be data.
    """
    return bool(_LINE.search(source) or _INCLUDE.search(source)) and not _RAW_STRING.search(source)


def included_folders(source: bytes) -> list[str]:
    """The directories of the headers that are included by full path, in order."""
    return list(dict.fromkeys(os.fsdecode(folder) for _, folder in _INCLUDE.findall(source)))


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


def with_prefixes_applied(
    options: Sequence[str], paths: list[str], system_dirs: list[str], source: bytes
) -> tuple[str, ...]:
    """The options, with the old prefix of each map replaced by what remains of the compile's paths after it.

    A mapped path is not recognised in the result, so the key has to tell such paths apart.
    """
    # gcc can name a system header by its real path.
    real = [os.path.realpath(folder) for folder in system_dirs if os.path.realpath(folder) != folder]
    others = [*real, *line_folders(source), *included_folders(source)]

    def applied(option: str) -> str:
        match = _PREFIX_MAP.fullmatch(option)
        if match is None:
            return option
        name, old, new = match.groups()
        rests = [path.removeprefix(old) if path.startswith(old) else None for path in paths]
        rests += [path.removeprefix(old) for path in others if path.startswith(old)]
        return option if set(rests) <= {None} else f"{name}{rests}={new}"

    return tuple(map(applied, options))
