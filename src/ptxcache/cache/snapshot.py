"""A compile request that can leave this machine: its source and its headers go with it.

File contents are kept apart, by digest, so that requests can share them.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from ..base.files import stays_inside, write_scratch
from ..headers.facts import HeaderFacts
from ..headers.scan import Scan
from ..headers.walk import Walk
from ..request.compile import CompileRequest, RequestFields
from ..request.keys import digest
from ..request.search import NO_ROOT, SOURCE_DIR, SPELLED_DIR
from ..request.source import clean, read_source
from ..request.spelled_paths import included_folders, with_included_folders

# A request's fields, with its roots relative to a made-up top folder, and these:
#   source   the source's digest
#   files    each header's path below the top folder, and its digest. From format 2 on, the digest of that as JSON.
#   project  where each root is below the working directory, if it is
#   origin   the same for requests whose roots were the same directories; absent in format 1
Packed = RequestFields


def _headers(request: CompileRequest, facts: HeaderFacts) -> dict[tuple[int, str], Scan]:
    """What this compile read, and what one for another target might."""
    walk = Walk(request)
    walk.follow_macros()
    places = [*walk.files, *(place for place, there in walk.exists.items() if there)]
    places += [(root, name) for root, name, _ in (*facts.get("files", ()), *facts.get("exists", ()))]
    places += [(int(root), str(name)) for root, name in facts.get("excused", ())]
    return {place: scan for place in places if place[0] != NO_ROOT and (scan := walk.scan(place))}


def _below(path: str, folder: str) -> str | None:
    return Path(path).relative_to(folder).as_posix() if Path(path).is_relative_to(folder) else None


@lru_cache(maxsize=8192)  # a library's headers come again with every kernel
def _digest_of(scan: Scan) -> str:
    return digest(scan.saved)


def pack(request: CompileRequest, facts: HeaderFacts, contents: dict[str, bytes]) -> Packed:
    """Describe `request` with no absolute path in it. The files that it needs are added to `contents`."""
    search = request.search
    roots = [os.path.realpath(root) for root in search.roots]
    scans = {os.path.normpath(f"{roots[root]}/{name}"): scan for (root, name), scan in _headers(request, facts).items()}
    top = os.path.commonpath([*roots, *{os.path.dirname(path) for path in scans}]) if roots else ""
    files = {path.removeprefix(top).lstrip("/"): _digest_of(scan) for path, scan in sorted(scans.items())}
    listing = json.dumps(files).encode()
    contents |= {_digest_of(scan): scan.saved for scan in scans.values()}
    contents |= {digest(data): data for data in (listing, request.source)}
    here = os.path.realpath(os.curdir)
    packed = request.fields()
    packed["source"] = digest(request.source)
    packed["search"] = search.kinds, [_below(root, top) or "." for root in roots], search.pre_includes
    packed["files"] = digest(listing)
    packed["project"] = [_below(root, here) for root in roots]
    packed["origin"] = digest(os.fsencode("\n".join([top, *roots])))[:16]
    packed["host_compiler"] = None
    packed["toolkit_dirs"] = [(place, kind, "") for place, kind, _ in request.toolkit_dirs[:1]]
    return packed


def _checked(path: str) -> str:
    if not isinstance(path, str) or not stays_inside(path):
        raise ValueError(f"path {path!r} leaves its folder")
    return path


class Unpacker:
    """Makes requests again. A root is the one in the first of `projects` that has its files, or goes to `scratch`."""

    def __init__(self, contents: Mapping[str, bytes], scratch: str, projects: Iterable[str] = ()) -> None:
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
        source = clean(self.contents[packed["source"]], packed["name"])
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
        fields["host_compiler"] = None
        fields["toolkit_dirs"] = [(place, kind, "") for place, kind, _ in packed.get("toolkit_dirs", ())]
        request = CompileRequest.from_fields(fields, source)
        spelled = request.search.directories(SPELLED_DIR)
        if spelled and len(spelled) == len(included_folders(source)):
            source = with_included_folders(source, spelled)
        return request.replace(source=source).with_paths_in_key().portable()
