"""A compile request that can leave this machine: its source and its headers go with it.

File contents are kept apart, by digest, so that requests can share them.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from ..base.files import stays_inside, write_scratch
from ..headers.facts import HeaderFacts
from ..headers.scan import Scan
from ..headers.walk import Place, Walk
from ..request.compile import CompileRequest, RequestFields
from ..request.keys import digest
from ..request.search import NO_ROOT, SOURCE_DIR
from ..request.source import as_bytes, clean, read_source

# A request's fields, with its roots relative to a made-up top folder, and these:
#   source   the source's digest
#   files    each header's path below the top folder, and its digest. From format 2 on, the digest of that as JSON.
#   project  where each root is below the working directory, if it is
#   origin   the same for requests whose roots were the same directories; absent in format 1
Packed = RequestFields


def _below(path: str, folder: str) -> str | None:
    return Path(path).relative_to(folder).as_posix() if Path(path).is_relative_to(folder) else None


@lru_cache(maxsize=8192)  # a library's headers come again with every kernel
def _digest_of(scan: Scan) -> str:
    return digest(scan.saved)


class _Tree:
    """The headers on one search path that its requests read, and those that a compile for another target might."""

    def __init__(self, request: CompileRequest) -> None:
        self.walk = Walk(request)
        self.walk.follow_macros()
        self.roots = [os.path.realpath(root) for root in request.search.roots]
        self.scans: dict[Place, Scan] = {}
        self.walked = -1  # how much the walk had found when it was last looked at
        self.fields: Packed = {}

    def agrees_with(self, facts: HeaderFacts) -> bool:
        """Whether the files are still as this tree has them."""
        for root, name, recorded in facts.get("files", ()):
            scan = self.scans.get((root, name)) or self.walk.scan((root, name))
            if scan is None or scan.digest != recorded:
                return False
        return all(self.walk.has((root, name)) == there for root, name, there in facts.get("exists", ()))

    def _new_places(self, facts: HeaderFacts) -> list[Place]:
        walk = self.walk
        places = [(root, name) for root, name, _ in facts.get("files", ())]
        places += [(root, name) for root, name, there in facts.get("exists", ()) if there]
        places += [(int(root), str(name)) for root, name in facts.get("excused", ())]
        if self.walked != len(walk.files) + len(walk.exists):
            self.walked = len(walk.files) + len(walk.exists)
            places += [*walk.files, *(place for place, there in walk.exists.items() if there)]
        return [place for place in places if place not in self.scans and place[0] != NO_ROOT]

    def describe(self, facts: HeaderFacts, contents: dict[str, bytes]) -> Packed:
        """The fields that stand for the tree. Files that are new in it are added to `contents`."""
        new = {place: scan for place in self._new_places(facts) if (scan := self.walk.scan(place))}
        if self.fields and not new:
            return self.fields
        self.scans |= new
        roots, search = self.roots, self.walk.search
        scans = {os.path.normpath(f"{roots[root]}/{name}"): scan for (root, name), scan in self.scans.items()}
        top = os.path.commonpath([*roots, *{os.path.dirname(path) for path in scans}]) if roots else ""
        files = {path.removeprefix(top).lstrip("/"): _digest_of(scan) for path, scan in sorted(scans.items())}
        listing = json.dumps(files).encode()
        contents |= {_digest_of(scan): scan.saved for scan in new.values()}
        contents[digest(listing)] = listing
        here = os.path.realpath(os.curdir)
        self.fields = {
            "search": (search.kinds, [_below(root, top) or "." for root in roots], search.pre_includes),
            "files": digest(listing),
            "project": [_below(root, here) for root in roots],
            "origin": digest(os.fsencode("\n".join([top, *roots])))[:16],
        }
        return self.fields


class Packer:
    """Packs requests for one reader, who keeps the contents that came with earlier ones."""

    def __init__(self) -> None:
        self._trees: dict[object, _Tree] = {}

    def pack(self, request: CompileRequest, facts: HeaderFacts, contents: dict[str, bytes]) -> Packed:
        """Describe `request` with no absolute path in it. The files that it needs are added to `contents`."""
        search = request.search
        subject = search.kinds, *search.roots, *search.pre_includes
        tree = self._trees.get(subject)
        if tree is not None and tree.agrees_with(facts):
            tree.walk.extend(request)
        else:
            tree = self._trees[subject] = _Tree(request)
        contents[digest(request.source)] = request.source
        packed = request.fields() | tree.describe(facts, contents)
        packed["source"] = digest(request.source)
        packed["host_compiler"] = None
        packed["toolkit_dirs"] = [(place, kind, "") for place, kind, _ in request.toolkit_dirs[:1]]
        return packed


def _checked(path: str) -> str:
    if not isinstance(path, str) or not stays_inside(path):
        raise ValueError(f"path {path!r} leaves its folder")
    return path


class Unpacker:
    """Makes requests again. A root is the one in the first of `projects` that has its files, or goes to `scratch`."""

    def __init__(
        self,
        contents: Mapping[str, bytes],
        scratch: str,
        projects: Iterable[str] = (),
        updated: Callable[[bytes], bytes] = bytes,
    ) -> None:
        """`updated` gives today's text of a source or of an in-memory header."""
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
        source = self.updated(clean(self.contents[packed["source"]], packed["name"]))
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
        fields["headers"] = {name: self.updated(as_bytes(text)) for name, text in packed["headers"].items()}
        fields["host_compiler"] = None
        fields["toolkit_dirs"] = [(place, kind, "") for place, kind, _ in packed.get("toolkit_dirs", ())]
        return CompileRequest.from_fields(fields, source).spelling_its_roots()
