"""A compile request that can leave this machine: its source and its headers go with it.

File contents are kept apart, by digest, so that requests can share them.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from ..base.files import list_folder, stays_inside, write_scratch
from ..base.fingerprints import PerFileCache, read_file_if_regular, signature
from ..base.keys import digest
from ..base.places import Place, place_of
from ..base.text import as_bytes, as_text, clean, is_marked_or_wide, read_source, to_utf8
from ..request.compile import CompileRequest, RequestFields
from ..request.search import NO_ROOT, SOURCE_DIR, WORKING_DIR, Search
from ..watching.facts import File

# A request's fields, with its roots relative to a common top folder, and with these added:
#   source   the digest of the source
#   source_file  the name of the file that held the source, or None; absent before format 4
#   files    maps each header's path below the top folder to its digest; from format 2 on, the digest of that map's JSON
#   project  each root's path relative to the working directory, or None; from format 4 on, it may start with `..`
#   packages each root's path relative to site-packages, or None; absent before format 4
#   origin   an id that is equal for requests whose roots were the same directories; absent in format 1
Packed = RequestFields


def source_file_of(packed: Packed) -> str | None:
    """The name of the source's file in the first root, if it came from one."""
    if SOURCE_DIR not in packed["search"][0]:
        return None
    name = packed.get("source_file", os.path.basename(packed["name"]))
    return None if name is None else _checked(name)


def _holds(path: str, source: bytes) -> bool:
    try:
        return os.path.getsize(path) <= 4 * len(source) + 4 and read_source(path) == source  # UTF-32 is the widest
    except (OSError, ValueError):
        return False


def _find_source_file(request: CompileRequest) -> str | None:
    """A request has its file's folder, but the caller may have given it another name than the file's."""
    for folder in request.search.directories(SOURCE_DIR):
        if _holds(request.shown_path(), request.source):
            return os.path.basename(request.name)
        names = [name for name in list_folder(folder) if _holds(os.path.join(folder, name), request.source)]
        if len(names) == 1:
            return names[0]
    return None


def files_in(packed: Packed, contents: Mapping[str, bytes]) -> dict[str, str]:
    """The digest of each file that the request needs, by its path below the top folder."""
    listed = packed["files"]
    files: dict[str, str] = json.loads(contents[listed]) if isinstance(listed, str) else dict(listed)
    if source_file := source_file_of(packed):
        source = os.path.join(packed["search"][1][0], source_file)
        files.setdefault(os.path.normpath(source), packed["source"])
    return {_checked(path): name for path, name in files.items()}


def _below(root: str, files: dict[str, str]) -> dict[str, str]:
    prefix = "" if root == "." else f"{root}/"
    return {path.removeprefix(prefix): name for path, name in files.items() if path.startswith(prefix)}


def _places(packed: Packed) -> list[Place | None]:
    """Each root's place."""
    packages = packed.get("packages", [None] * len(packed["project"]))
    return [
        Place(package or path, installed=bool(package)) if package or path else None
        for path, package in zip(packed["project"], packages, strict=True)
    ]


def project_files(packed: Packed, contents: Mapping[str, bytes]) -> Iterator[tuple[Place, str]]:
    """The place and the digest of each of the request's files that has a place."""
    files = files_in(packed, contents)
    for root, place in zip(packed["search"][1], _places(packed), strict=True):
        if place is not None:
            for path, name in _below(root, files).items():
                yield Place(os.path.normpath(f"{place.path}/{path}"), place.installed), name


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
    """The headers to pack for one search path."""

    def __init__(self, search: Search, adds_mentioned: bool) -> None:
        self.adds_mentioned = adds_mentioned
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
                names = header.names if self.adds_mentioned else ()
                pending += [f"{folder}/{name}" for name in names for folder in (os.path.dirname(path), *searched)]
            self.tried.add(path)
        self.files |= new
        return new

    def describe(self, request: CompileRequest, read: list[str], contents: dict[str, bytes]) -> Packed:
        """The `Packed` fields that describe the tree. Files that are new to the tree are added to `contents`."""
        roots, search = self.roots, self.search
        if self.adds_mentioned:
            defines = [as_bytes(f"define {option}") for option in request.options]
            names = _names_in(b"\n".join([request.source, *request.headers.values(), *defines]))
            names |= {name for _, name in search.pre_includes}
            read = [*read, *(f"{root}/{name}" for root in roots for name in names)]
        if request.is_on_disk():
            read = [*read, os.path.join(roots[0], os.path.basename(request.name))]
        new = self._add(read)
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
        places = [place_of(root) for root in roots]
        self.fields = {
            "search": (search.kinds, [os.path.relpath(root, top) for root in roots], search.pre_includes),
            "files": digest(listing),
            "project": [place.path if place and not place.installed else None for place in places],
            "packages": [place.path if place and place.installed else None for place in places],
            "origin": digest(os.fsencode("\n".join([top, *roots])))[:16],
        }
        return self.fields


def _header_at(path: str) -> _Header | None:
    sign = signature(path)
    return sign and _headers.of(path, sign)


class Packer:
    """Packs requests for one receiver, which keeps the file contents that came with earlier requests."""

    def __init__(self, adds_mentioned: bool = True) -> None:
        """Before a compile, nobody knows which headers it reads. `adds_mentioned` packs all that the text may name."""
        self.adds_mentioned = adds_mentioned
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
            tree = self._trees[subject] = _Tree(search, self.adds_mentioned)
        contents[digest(request.source)] = request.source
        packed = request.fields() | tree.describe(request, read, contents)
        packed["source"] = digest(request.source)
        packed["source_file"] = _find_source_file(request)
        packed["host_compiler"] = None
        packed["directory"] = ""
        packed["spelled"] = [(anchor, path) for anchor, path in request.spelled if not os.path.isabs(path)]
        packed["toolkit_dirs"] = [(place, kind, "") for place, kind, _ in request.toolkit_dirs[:1]]
        return packed


def _checked(path: str) -> str:
    if not isinstance(path, str) or not stays_inside(path):
        raise ValueError(f"path {path!r} leaves its folder")
    return path


class Checkout(NamedTuple):
    """A folder that is known to be the recorded project."""

    folder: str
    generated: set[str]  # the digests of the files that the program writes itself, and so may be absent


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
        checkout: Checkout | None = None,
    ) -> None:
        """`updated` maps the recorded text of a source or an in-memory header to its current text."""
        self.updated = updated
        self.checkout = checkout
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

    def _in_project(self, place: Place | None, needed: Iterable[str]) -> str | None:
        for folder in place.candidates(self.projects) if place else ():
            if os.path.isdir(folder) and all(os.path.isfile(f"{folder}/{name}") for name in needed):
                return folder
        return None

    def _check_against_checkout(self, place: Place | None, needed: dict[str, str]) -> None:
        """Before a root's recorded files are used: raise if the checkout shows that the program has others now."""
        if self.checkout is None or place is None or place.installed:
            return
        (folder,) = place.candidates([self.checkout.folder])
        if not place.is_in_project() and not os.path.isdir(folder):
            return
        kept = {path: name for path, name in needed.items() if name not in self.checkout.generated}
        today = {}
        for path in kept:
            data = read_file_if_regular(f"{folder}/{path}")
            if data is None:
                shown = os.path.normpath(f"{place.path}/{path}")
                raise ValueError(f"{shown} is gone from this checkout")
            today[path] = data
        for path, name in kept.items():
            if today[path].splitlines() != self.contents[name].splitlines():
                raise ValueError(f"{path} has changed, and a generated file beside it is absent")

    def unpack(self, packed: Packed) -> CompileRequest:
        files = files_in(packed, self.contents)
        kinds, layout, pre_includes = packed["search"]
        source = self.contents[packed["source"]]
        source = self.updated(source if packed.get("callers_options") is not None else clean(source, packed["name"]))
        source_file = source_file_of(packed)
        roots = []
        for kind, root, place in zip(kinds, map(_checked, layout), _places(packed), strict=True):
            needed = _below(root, files)
            folder = self._in_project(place, needed)
            if folder is None:
                if "packages" in packed:  # before format 4, the list also has files that no compiler read
                    self._check_against_checkout(place, needed)
                folder = os.path.join(self._tree_for(packed.get("origin"), files), root)
                os.makedirs(folder, exist_ok=True)
            elif kind == SOURCE_DIR and source_file:
                source = read_source(f"{folder}/{source_file}")
            roots.append(os.path.normpath(folder))
        fields = packed.copy()
        fields["search"] = kinds, roots, [(n, name if n == NO_ROOT else _checked(name)) for n, name in pre_includes]
        fields["headers"] = {name: as_text(self.updated(as_bytes(text))) for name, text in packed["headers"].items()}
        fields["host_compiler"] = None
        fields["directory"] = ""
        fields["toolkit_dirs"] = [(place, kind, "") for place, kind, _ in packed.get("toolkit_dirs", ())]
        return CompileRequest.from_fields(fields, source).with_includes_following_roots()
