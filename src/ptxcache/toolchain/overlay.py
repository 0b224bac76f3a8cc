"""An overlay: a view of the user's headers in which some files are replaced.

The view is a tree of symlinks that mirrors the file system. We need one for a header in an encoding that the compiler
cannot read, and for a file that would be found before an in-memory header of the same name.
"""

from __future__ import annotations

import codecs
import contextlib
import json
import os
from collections.abc import Iterable, Mapping

from ..base.files import list_folder, write_scratch
from ..base.text import is_marked_or_wide, to_utf8
from ..watching.record import text_of


def _resolved(path: str) -> str:
    """The path with symlinks resolved in all but the last component."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _with_parents(paths: Iterable[str]) -> set[str]:
    found = set()
    for path in paths:
        while path not in found:
            found.add(path)
            path = os.path.dirname(path)
    return found


def replacements(headers: Iterable[str], in_memory: Mapping[str, bytes], *, reads_utf8_mark: bool) -> dict[str, bytes]:
    """The replacement text, by path, for each header that the compiler read but that has to be replaced."""
    found = {}
    for path in headers:
        # gcc prefers a file beside the including file to an in-memory header.
        hiding = [
            text
            for name, text in in_memory.items()
            if path.endswith(f"/{name}") and _has_neighbour(path, name, headers)
        ]
        if hiding:
            found[_resolved(path)] = hiding[0]
        elif is_marked_or_wide(text := text_of(path)) and not (reads_utf8_mark and text.startswith(codecs.BOM_UTF8)):
            with contextlib.suppress(UnicodeError):  # if the file is not text after all, the compiler will report that
                line_directive = b"#line 1 %s\n" % os.fsencode(json.dumps(path, ensure_ascii=False))
                found[_resolved(path)] = line_directive + to_utf8(text)
    return found


def _has_neighbour(path: str, name: str, headers: Iterable[str]) -> bool:
    return any(other != path and f"{os.path.dirname(other)}/{name}" == path for other in headers)


def make_overlay(replaced: Mapping[str, bytes], headers: Iterable[str], roots: Iterable[str], overlay: str) -> None:
    """Build the view at `overlay`. `headers` are those that are known to be read."""
    for path, text in replaced.items():
        write_scratch(overlay + path, text)
    known = list(map(_resolved, headers))
    # These are real folders in the view, so that `../` from a header stays inside it.
    folders = _with_parents(map(os.path.dirname, known))
    for folder in folders:
        os.makedirs(overlay + folder, exist_ok=True)
    # A folder may allow entry but no listing, so the paths that are known are linked by name.
    listed = [os.path.join(folder, name) for folder in folders for name in list_folder(folder)]
    for path in (*_with_parents([*known, *map(os.path.realpath, roots)]), *listed):
        if os.path.dirname(path) in folders and not os.path.lexists(overlay + path):
            os.symlink(path, overlay + path)
