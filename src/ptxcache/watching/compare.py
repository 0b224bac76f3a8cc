"""Compares an entry's dependency lists with the files on this machine, by content."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from ..base.files import list_folder
from ..base.fingerprints import (
    PerFileCache,
    Signature,
    content_digest,
    file_digest,
    memo_name,
    read_file_if_regular,
    signature,
    variable_digest,
)
from ..base.miss import Miss, Reason
from ..request.search import NOT_SEARCHED, WORKING_DIR
from .paths import is_installed

if TYPE_CHECKING:
    from .facts import Anchors, Comparison, File, Files, Lists, SameFileRule
ROOT_KINDS = "qpIsaw"
DIGEST_LENGTH = 16
# Large programs are hashed by sampling, because hashing all of NVIDIA's in full would cost each new machine a second.
# The first sample includes the build id, if there is one.
_SAMPLES = 16
_SAMPLE_SIZE = 16 << 10


def _sample(path: str) -> bytes | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size <= 2 * _SAMPLES * _SAMPLE_SIZE or file.read(4) != b"\x7fELF":
                return read_file_if_regular(path)
            starts = [(size - _SAMPLE_SIZE) * number // (_SAMPLES - 1) for number in range(_SAMPLES)]
            return b"".join([b"%d" % size, *(os.pread(file.fileno(), _SAMPLE_SIZE, start) for start in starts)])
    except OSError:
        return None


_DIGEST_CACHES = {
    "program": PerFileCache(content_digest, _sample),
    "bytes": PerFileCache(content_digest, read_file_if_regular),
}


def digest_of(path: str, comparison: Comparison, sign: Signature | None) -> str | None:
    """The digest that `comparison` calls for, or None if `path` is missing or is the wrong type of file."""
    if comparison == "target":  # a link counts even if it leads nowhere
        return memo_name(os.path.realpath(path))[:DIGEST_LENGTH]
    if sign is None:
        return None
    if comparison in ("file", "folder"):
        return "" if os.path.isdir(path) == (comparison == "folder") else None
    if comparison == "place":
        folder, name = os.path.split(path)
        return memo_name(os.path.realpath(path), os.path.realpath(folder), name)[:DIGEST_LENGTH]
    if comparison == "status":
        return memo_name(sign[2], sign[3], os.access(path, os.X_OK))[:DIGEST_LENGTH]
    if comparison == "listing":
        return memo_name(sorted(list_folder(path)))[:DIGEST_LENGTH]
    digest = file_digest(path, sign) if comparison == "text" else _DIGEST_CACHES[comparison].of(path, sign)
    return digest and digest[:DIGEST_LENGTH]


def joined(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}" if folder and name else folder or name


def duplicate_groups(keys: Iterable[Hashable]) -> list[list[int]]:
    """For each key that occurs more than once, the indexes at which it occurs. None never counts as a duplicate."""
    places: dict[Hashable, list[int]] = {}
    for place, key in enumerate(keys):
        places.setdefault(key, []).append(place)
    return [group for key, group in places.items() if key is not None and len(group) > 1]


def same_file_groups(paths: Iterable[str], by: SameFileRule) -> list[list[int]]:
    """The groups of `paths`, as indexes, that the compiler would treat as one file."""
    signs = [signature(path) or (0, 0, 0, 0, 0) for path in paths]
    return duplicate_groups((sign[2], sign[3] // 10**9) if by == "mtime" else sign[:2] for sign in signs)


def same_roots(anchors: Anchors, toolkit_roots: Collection[str]) -> list[list[str]]:
    """The groups of include directories, as anchors, that are one and the same folder."""
    names = [anchor for anchor in anchors if anchor[0] in "Is" and anchor not in toolkit_roots]
    signs = [signature(anchors[name]) for name in names]
    return [[names[place] for place in group] for group in duplicate_groups(sign and sign[:2] for sign in signs)]


def roots_of_the_compiler(anchors: Anchors) -> list[str]:
    """The request's roots that are also the compiler's own directories. gcc searches those in its own order."""
    its_own = {os.path.realpath(path) for anchor, path in anchors.items() if anchor[0] == "t"}
    return [anchor for anchor, path in anchors.items() if anchor[0] in ROOT_KINDS and os.path.realpath(path) in its_own]


def places_on_path(name: str, path_variable: str) -> Iterator[str]:
    """The paths at which a PATH search looks for a program, up to and including the first match."""
    for folder in path_variable.split(os.pathsep):
        path = os.path.join(folder or os.curdir, name)
        yield path
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return


def _names_under(files: Files) -> Iterator[tuple[str, str]]:
    yield from ((anchor, name) for anchor, name, *_ in files.get("files", ()))
    for anchor, folders in files.get("absent", {}).items():
        yield from ((anchor, joined(folder, name)) for folder, names in folders.items() for name in names)


def by_folder(names: Iterable[str]) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for name in names:
        folder, _, last = name.rpartition("/")
        folders.setdefault(folder, []).append(last)
    return folders


def _reason(anchor: str, comparison: str = "") -> Reason:
    if comparison == "program" or anchor[0] in "hcP":
        return Reason.TOOLCHAIN
    return Reason.TOOLKIT if anchor[0] == "t" else Reason.HEADER


class Comparer:
    """Compares dependency lists with the file system, and collects the stat signatures that the verdict depends on."""

    def __init__(self, anchors: Anchors) -> None:
        self.anchors = anchors | {"/": "/"}
        self.watched: dict[str, Signature] = {}
        self.installed: dict[str, Signature] = {}  # files whose folders are among `watched`
        self.variables: list[str] = []
        self._is_installed = cache(is_installed)

    def watch(self, path: str) -> Signature | None:
        """Remember and return the signature of `path`.

        If `path` is missing, watch the nearest folder above it instead.
        """
        sign = self.watched.get(path) or signature(path)
        if sign is not None:
            self.watched[path] = sign
        elif os.path.islink(path):
            self.watch(os.path.dirname(os.path.realpath(path)))
        if sign is None and path not in ("/", os.curdir):
            self.watch(os.path.dirname(path) or os.curdir)
        return sign

    def _signature(self, path: str, anchor: str, comparison: Comparison) -> Signature | None:
        folder = os.path.dirname(path)
        if comparison in ("text", "bytes") and (anchor[0] in "th" or self._is_installed(folder)):
            self.watch(folder)
            try:
                if not stat.S_ISLNK(os.lstat(path).st_mode) and (sign := signature(path)):
                    self.installed[path] = sign
                    return sign
            except OSError:
                return None
        if comparison in ("target", "place"):
            self.watch(folder)
        if comparison == "folder":  # only the folder's existence matters, so watch its parent
            self.watch(os.path.dirname(os.path.realpath(path)))
            return signature(path)
        return self.watch(path)

    def _on_path(self, name: str) -> str:
        *passed_over, last = places_on_path(name, self.anchors["PATH"])
        for path in passed_over:
            self.watch(path)
        return last

    def _compare_file(self, file: File, *, if_present: bool) -> Miss | None:
        anchor, name, comparison, recorded, _ = file
        if anchor not in self.anchors:
            return Miss(Reason.HEADER, "the include directories changed")
        path = self._on_path(name) if anchor == "PATH" else joined(self.anchors[anchor], name)
        digest = digest_of(path, comparison, self._signature(path, anchor, comparison))
        if digest == recorded[:DIGEST_LENGTH] or (digest is None and if_present):
            return None
        shown = name if anchor[0] in ROOT_KINDS else path
        return Miss(_reason(anchor, comparison), f"`{shown}` {'is gone' if digest is None else 'changed'}")

    def _compare_absent(self, anchor: str, folders: dict[str, list[str]]) -> Miss | None:
        for below, names in folders.items():
            if anchor == "PATH":
                paths = list(map(self._on_path, names))
            elif self.watch(folder := joined(self.anchors[anchor], below)):
                paths = [joined(folder, name) for name in names]
                paths = [path for path in paths if os.access(path, os.F_OK, follow_symlinks=False)]
            else:
                continue
            for path in paths:
                if self.watch(path):
                    search_path = "path" if anchor[0] in "hP/" else "include path"
                    return Miss(_reason(anchor), f"`{path}` is new on the {search_path}")
        return None

    def compare(self, files: Files, *, if_present: bool = False) -> Miss | None:
        self.variables += files.get("variables", ())
        for name, recorded in files.get("variables", {}).items():
            if variable_digest(name) != recorded:
                return Miss(Reason.TOOLCHAIN, f"the variable {name} changed")
        for file in files.get("files", ()):
            if miss := self._compare_file(file, if_present=if_present):
                return miss
        for anchor, folders in files.get("absent", {}).items():
            if anchor in self.anchors and (miss := self._compare_absent(anchor, folders)):
                return miss
        return None

    def compare_tools(self, lists: Lists) -> Miss | None:
        if [anchor for anchor in self.anchors if anchor[0] in "th"] != lists["tools"]["anchors"]:
            return Miss(Reason.TOOLKIT, "the compiler's own directories changed")
        roots = [anchor for anchor in self.anchors if anchor[0] in ROOT_KINDS]
        for root in roots:
            self.watch(self.anchors[root])
        if roots != roots_of_the_compiler(self.anchors):
            return Miss(Reason.HEADER, "the include directories changed")
        return self.compare(lists["tools"])

    def _compare_new_roots(self, lists: Lists) -> Miss | None:
        """Check the roots that did not exist at compile time.

        They must hold no file that the compiler would now find.
        """
        earlier: list[str] = []
        for root in (anchor for anchor in self.anchors if anchor[0] in ROOT_KINDS):
            is_searched = root[0] not in NOT_SEARCHED or root[0] == WORKING_DIR
            if is_searched and root not in lists["own"].get("searched", ()) and self.watch(self.anchors[root]):
                asked = [*_names_under(lists["own"]), *_names_under(lists["tools"])]
                found_sooner = {name for anchor, name, *_ in lists["own"].get("files", ()) if anchor in earlier}
                found_sooner -= {name for anchor, name in asked if anchor not in earlier}  # by #include_next
                names = {name for anchor, name in asked if anchor[0] in f"{ROOT_KINDS}t" and name}
                if miss := self._compare_absent(root, by_folder(names - found_sooner)):
                    return miss
            if root[0] in "qI" and not any(root in group for group in lists["own"].get("same_roots", ())):
                earlier.append(root)
        return None

    def compare_own(self, lists: Lists, *, with_times: bool) -> Miss | None:
        """Compare the user's files.

        `with_times` also compares which identical headers share an mtime. Only gcc depends on that, so a machine that
        does not compare tools leaves it out.
        """
        own = lists["own"]
        if miss := self.compare(own) or self._compare_new_roots(lists):
            return miss
        for anchor, root in self.anchors.items():
            if anchor[0] in "Is":
                self.watch(root)
        if same_roots(self.anchors, own.get("toolkit_roots", ())) != own.get("same_roots", []):
            return Miss(Reason.HEADER, "other include directories are now the same folder")
        for places, by, recorded in own.get("twins", ()):
            headers = [own["files"][place] for place in places]
            paths = [joined(self.anchors[anchor], name) for anchor, name, *_ in headers]
            if (with_times or by != "mtime") and same_file_groups(paths, by) != recorded:
                return Miss(Reason.HEADER, f"`{headers[0][1]}` has a copy, which `#pragma once` now treats otherwise")
        return None
