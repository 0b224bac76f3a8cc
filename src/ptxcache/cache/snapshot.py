"""A compile request that can leave this machine: its source and its headers go with it.

File contents are kept apart, by digest, so that requests can share them.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..base.fingerprints import read_regular
from ..headers.walk import Walk
from ..request.compile import CompileRequest, Json, digest, stays_inside
from ..request.source import read_source


def _headers(request: CompileRequest, reads: Json) -> set[tuple[int, str]]:
    """What this compile read, and what one for another target might."""
    walk = Walk(request)
    walk.follow_macros()
    probed = [place for place, there in walk.exists.items() if there]
    recorded = [(row[0], row[1]) for field in ("files", "exists", "excused") for row in reads.get(field, ())]
    return {place for place in (*walk.files, *probed, *recorded) if place[0] >= 0}


def _inside(path: str, folder: str) -> str | None:
    return Path(path).relative_to(folder).as_posix() if Path(path).is_relative_to(folder) else None


def pack(request: CompileRequest, reads: Json, contents: dict[str, bytes]) -> Json:
    """Describe `request` with no absolute path in it. The files that it needs are added to `contents`."""

    def keep(data: bytes) -> str:
        contents[name := digest(data)] = data
        return name

    search = request.search
    roots = [os.path.realpath(root) for root in search.roots]
    paths = {
        os.path.normpath(f"{roots[root]}/{name}"): f"{search.roots[root]}/{name}"
        for root, name in _headers(request, reads)
    }
    top = os.path.commonpath([*roots, *map(os.path.dirname, paths)]) if roots else ""
    files = {
        _inside(path, top): keep(data)
        for path, real in sorted(paths.items())
        if (data := read_regular(real)) is not None
    }
    here = os.path.realpath(os.curdir)
    return request.to_json() | {
        "source": keep(request.source),
        "search": [search.kinds, [_inside(root, top) for root in roots], search.pre_includes],
        "files": files,
        # Where each root is in the project, taken to be the working directory.
        "project": [_inside(root, here) for root in roots],
        "host_compiler": None,
    }


def _checked(path: str) -> str:
    if not isinstance(path, str) or not stays_inside(path):
        raise ValueError(f"path {path!r} leaves its folder")
    return path


def unpack(packed: Json, contents: Mapping[str, bytes], scratch: str, projects: Iterable[str] = ()) -> CompileRequest:
    """The request again. A root is taken from the first of `projects` that has its files, else written to `scratch`."""
    fields = dict(packed)
    files = {_checked(path): name for path, name in fields.pop("files").items()}
    kinds, layout, pre_includes = fields["search"]
    source, roots = contents[fields["source"]], []
    tree = os.path.join(scratch, digest(repr(sorted(files.items())).encode())[:16])
    projects = list(projects)
    for kind, root, place in zip(kinds, map(_checked, layout), fields.pop("project"), strict=True):
        needed = [os.path.relpath(path, root) for path in files if _inside(path, root)]
        needed += [os.path.basename(fields["name"])] if kind == "q" else []
        folders = [os.path.join(project, _checked(place)) for project in projects] if place is not None else []
        live = next((f for f in folders if os.path.isdir(f) and all(os.path.isfile(f"{f}/{n}") for n in needed)), None)
        if live is not None and kind == "q":
            source = read_source(f"{live}/{needed[-1]}")
        roots.append(os.path.normpath(live or os.path.join(tree, root)))
        if live is None:
            os.makedirs(roots[-1], exist_ok=True)
            for path, name in files.items():
                if not os.path.exists(target := os.path.join(tree, path)):
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                    Path(target).write_bytes(contents[name])
    names = [[root, name if root < 0 else _checked(name)] for root, name in pre_includes]
    return CompileRequest.from_json(fields | {"source": source, "search": [kinds, roots, names], "host_compiler": None})
