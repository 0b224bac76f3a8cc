"""A compile request that can leave this machine: its source and its headers go with it.

File contents are kept apart, by digest, so that requests can share them.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..base.files import stays_inside, write_scratch
from ..base.fingerprints import PerFileCache, read_file_if_regular, signature
from ..base.keys import digest
from ..base.text import as_bytes, as_text, clean, is_marked_or_wide, read_source, to_utf8
from ..request.compile import CompileRequest, RequestFields
from ..request.search import NO_ROOT, SOURCE_DIR, WORKING_DIR, Search
from ..watching.facts import File

# A request's fields, with its roots relative to a common top folder, and with these added:
#   source   the digest of the source
#   files    maps each header's path below the top folder to its digest; from format 2 on, the digest of that map's JSON
#   project  each root's path relative to the working directory, or None for a root outside it
#   origin   an id that is equal for requests whose roots were the same directories; absent in format 1
Packed = RequestFields


def _below(path: str, folder: str) -> str | None:
    return Path(path).relative_to(folder).as_posix() if Path(path).is_relative_to(folder) else None


class _Header(NamedTuple):
    data: bytes
    digest: str
    names: set[str]  # the file names that the header mentions


def _names_in(text: bytes) -> set[str]:
    if is_marked_or_wide(text):
        with contextlib.suppress(UnicodeError):
            text = to_utf8(text)
    lines = b"\n".join(re.findall(rb"(?:include|INCLUDE|define).*", text))
    names = map(os.fsdecode, re.findall(rb'["<(]([^\0\n"<>()]+)[">)]', lines))
    # The folder of a header that is included by its full path is a root.
    return {os.path.basename(name) if name.startswith("/") else name for name in names}


_headers = PerFileCache(lambda data: _Header(data, digest(data), _names_in(data)), read_file_if_regular)


class _Tree:
    """The headers to pack for one search path: those that were read, and those that are only mentioned.

    A compile for another target may read a header that is only mentioned. If that header were left out, the compile
    would fail, or its entry would be a miss on a machine that has the header.
    """

    def __init__(self, search: Search) -> None:
        self.search = search
        self.roots = [os.path.realpath(root) for root in search.roots]
        self.files: dict[str, _Header] = {}
        self.tried: set[str] = set()
        self.fields: Packed = {}

    def is_current(self, read: list[str]) -> bool:
        return all(
            self.files[path] == _header_at(path) if path in self.files else path not in self.tried for path in read
        )

    def _add(self, paths: Iterable[str]) -> dict[str, _Header]:
        new = {}
        pending = list(paths)
        searched = [root for root, kind in zip(self.roots, self.search.kinds, strict=True) if kind in "qIs"]
        while pending:
            path = os.path.normpath(pending.pop())
            if path not in self.tried and (header := _header_at(path)):
                new[path] = header
                pending += [
                    f"{folder}/{name}" for name in header.names for folder in (os.path.dirname(path), *searched)
                ]
            self.tried.add(path)
        self.files |= new
        return new

    def describe(self, request: CompileRequest, read: list[str], contents: dict[str, bytes]) -> Packed:
        """The `Packed` fields that describe the tree. Files that are new to the tree are added to `contents`."""
        roots, search = self.roots, self.search
        defines = [as_bytes(f"define {option}") for option in request.options]
        names = _names_in(b"\n".join([request.source, *request.headers.values(), *defines]))
        names |= {name for _, name in search.pre_includes}
        if request.is_on_disk():
            read = [*read, os.path.join(roots[0], os.path.basename(request.name))]
        new = self._add([*read, *(f"{root}/{name}" for root in roots for name in names)])
        if self.fields and not new:
            return self.fields
        folders = [*roots, *map(os.path.dirname, self.files)]
        is_relative = any(anchor in search.anchors() and not os.path.isabs(path) for anchor, path in request.spelled)
        if is_relative and (directory := request.working_directory()):  # a replay needs it in the same place
            folders.append(os.path.realpath(directory))
        top = os.path.commonpath(folders) if roots else ""
        files = {path.removeprefix(top).lstrip("/"): header.digest for path, header in sorted(self.files.items())}
        listing = json.dumps(files).encode()
        contents |= {header.digest: header.data for header in new.values()}
        contents[digest(listing)] = listing
        here = os.path.realpath(os.curdir)
        self.fields = {
            "search": (search.kinds, [_below(root, top) or "." for root in roots], search.pre_includes),
            "files": digest(listing),
            "project": [_below(root, here) for root in roots],
            "origin": digest(os.fsencode("\n".join([top, *roots])))[:16],
        }
        return self.fields


def _header_at(path: str) -> _Header | None:
    sign = signature(path)
    return sign and _headers.of(path, sign)


class Packer:
    """Packs requests for one receiver, which keeps the file contents that came with earlier requests."""

    def __init__(self) -> None:
        self._trees: dict[object, _Tree] = {}

    def pack(self, request: CompileRequest, files: list[File], contents: dict[str, bytes]) -> Packed:
        """Describe `request` with no absolute path in it. The files that it needs are added to `contents`."""
        search = request.search
        if search.kinds.endswith(WORKING_DIR) and all(anchor != "w0" for anchor, *_ in files):
            search = Search(search.kinds[:-1], search.roots[:-1], search.pre_includes)
        roots = {anchor: os.path.realpath(root) for anchor, root in search.anchors().items()}
        read = [os.path.normpath(f"{roots[anchor]}/{name}") for anchor, name, *_ in files if anchor in roots]
        subject = search.kinds, *search.roots, *search.pre_includes
        tree = self._trees.get(subject)
        if tree is None or not tree.is_current(list(filter(os.path.isfile, read))):
            tree = self._trees[subject] = _Tree(search)
        contents[digest(request.source)] = request.source
        packed = request.fields() | tree.describe(request, read, contents)
        packed["source"] = digest(request.source)
        packed["host_compiler"] = None
        packed["directory"] = ""
        packed["spelled"] = [(anchor, path) for anchor, path in request.spelled if not os.path.isabs(path)]
        packed["toolkit_dirs"] = [(place, kind, "") for place, kind, _ in request.toolkit_dirs[:1]]
        return packed


def _checked(path: str) -> str:
    if not isinstance(path, str) or not stays_inside(path):
        raise ValueError(f"path {path!r} leaves its folder")
    return path


class Unpacker:
    """Rebuilds packed requests.

    Each root is taken from the first of `projects` that has all of the root's files. If none has, the files are written
    to `scratch`.
    """

    def __init__(
        self,
        contents: Mapping[str, bytes],
        scratch: str,
        projects: Iterable[str] = (),
        updated: Callable[[bytes], bytes] = bytes,
    ) -> None:
        """`updated` maps the recorded text of a source or an in-memory header to its current text."""
        self.updated = updated
        self.contents = contents
        self.scratch = scratch
        self.projects = list(projects)
        # The folders that were written: each one's origin, and the digest of each file in it.
        self._trees: list[tuple[str | None, dict[str, str]]] = []

    def _tree_for(self, origin: str | None, files: dict[str, str]) -> str:
        """A folder that holds `files`. Requests with one origin share a folder for as long as their files agree."""
        for number, (its_origin, written) in enumerate(self._trees):  # noqa: B007
            agrees = all(written.get(path, name) == name for path, name in files.items())
            if written == files or (origin is not None and origin == its_origin and agrees):
                break
        else:
            number, written = len(self._trees), {}
            self._trees.append((origin, written))
        tree = os.path.join(self.scratch, str(number))
        for path in files.keys() - written.keys():
            write_scratch(os.path.join(tree, path), self.contents[files[path]])
            written[path] = files[path]
        return tree

    def _in_project(self, place: str | None, needed: list[str]) -> str | None:
        folders = [] if place is None else [os.path.join(project, _checked(place)) for project in self.projects]
        for folder in folders:
            if os.path.isdir(folder) and all(os.path.isfile(f"{folder}/{name}") for name in needed):
                return folder
        return None

    def unpack(self, packed: Packed) -> CompileRequest:
        listed = packed["files"]
        listing = json.loads(self.contents[listed]) if isinstance(listed, str) else listed
        files = {_checked(path): name for path, name in listing.items()}
        kinds, layout, pre_includes = packed["search"]
        source = self.contents[packed["source"]]
        source = self.updated(source if packed.get("callers_options") is not None else clean(source, packed["name"]))
        source_name = os.path.basename(packed["name"])
        roots = []
        for kind, root, place in zip(kinds, map(_checked, layout), packed["project"], strict=True):
            prefix = "" if root == "." else f"{root}/"
            needed = [path.removeprefix(prefix) for path in files if path.startswith(prefix)]
            folder = self._in_project(place, [*needed, source_name] if kind == SOURCE_DIR else needed)
            if folder is None:
                folder = os.path.join(self._tree_for(packed.get("origin"), files), root)
                os.makedirs(folder, exist_ok=True)
            elif kind == SOURCE_DIR:
                source = read_source(f"{folder}/{source_name}")
            roots.append(os.path.normpath(folder))
        fields = packed.copy()
        fields["search"] = kinds, roots, [(n, name if n == NO_ROOT else _checked(name)) for n, name in pre_includes]
        fields["headers"] = {name: as_text(self.updated(as_bytes(text))) for name, text in packed["headers"].items()}
        fields["host_compiler"] = None
        fields["directory"] = ""
        fields["toolkit_dirs"] = [(place, kind, "") for place, kind, _ in packed.get("toolkit_dirs", ())]
        return CompileRequest.from_fields(fields, source).with_includes_following_roots()
