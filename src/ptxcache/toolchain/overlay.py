"""A view of the user's headers in which some files are replaced.

The view is a tree of symlinks that mirrors the file system. It is needed for a header that the
compiler cannot read as it was saved, and for a file that an in-memory header has to come before.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..base.files import list_folder, write_scratch
from ..headers.walk import Walk
from ..request.search import NO_ROOT


def _resolved(path: str) -> str:
    """With symlinks resolved in all but the last component."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _with_parents(paths: Iterable[str]) -> set[str]:
    found = set()
    for path in paths:
        while path not in found:
            found.add(path)
            path = os.path.dirname(path)
    return found


def _hidden_files(walk: Walk, memory_names: Iterable[str]) -> dict[str, str]:
    """The files that lie beside a header and have an in-memory header's name. gcc would take those first."""
    folders = {os.path.dirname(walk.path(place)) for place in walk.files}
    paths = {f"{folder}/{name}": name for folder in folders for name in memory_names}
    return {path: name for path, name in paths.items() if os.path.isfile(path)}


def is_needed(walk: Walk, memory_names: Iterable[str]) -> bool:
    recoded = any(scan.needs_recoding for (root, _), scan in walk.files.items() if root != NO_ROOT)
    return os.name != "nt" and (recoded or bool(_hidden_files(walk, memory_names)))


def make_overlay(walk: Walk, memory_names: Iterable[str], memory_folder: str, overlay: str) -> set[str]:
    """Build the view at `overlay`. Returns the real paths of the files that in-memory headers hide in it."""
    hidden = {_resolved(path): name for path, name in _hidden_files(walk, memory_names).items()}
    for path, name in hidden.items():
        os.makedirs(os.path.dirname(overlay + path), exist_ok=True)
        os.symlink(f"{memory_folder}/{name}", overlay + path)
    headers = {_resolved(walk.path(place)): scan for place, scan in walk.files.items()}
    for path, scan in headers.items():
        if scan.needs_recoding and path not in hidden:
            write_scratch(overlay + path, scan.data)
    # These are real folders in the view, so that `../` from a header stays inside it.
    folders = _with_parents(map(os.path.dirname, [*headers, *hidden]))
    for folder in folders:
        os.makedirs(overlay + folder, exist_ok=True)
    # A folder may allow entry but no listing, so the paths that are known are linked by name.
    known = _with_parents([*headers, *map(os.path.realpath, walk.search.roots)])
    listed = [os.path.join(folder, name) for folder in folders for name in list_folder(folder)]
    for path in (*known, *listed):
        if os.path.dirname(path) in folders and not os.path.lexists(overlay + path):
            os.symlink(path, overlay + path)
    return set(hidden)
