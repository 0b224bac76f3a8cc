"""Turns the compiler's list of headers into the facts that `headers.py` checks.

The list says which files were read, but not how the search got to them. So we follow the
#include lines through the search path ourselves, and note each place that was empty on the way.
A file that this does not explain (a macro named it) gets every fact that could matter.
"""

from __future__ import annotations

import json
import os
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from ..base.fingerprints import SETTLE_NS, Signature, changed_at, combine, content_digest, signature
from ..request.compile import CompileRequest, Json
from .check import by_first_part, toolkit_paths
from .scan import Scan, scan_file
from .walk import Place, Walk

Result = TypeVar("Result")
Roots = tuple[tuple[str, ...], ...]


class Refusal(Exception):
    """The result is right, but must not be stored. `kind` is counted."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(text)
        self.kind = kind


class Unsure(Refusal):
    """A header that we learnt of only afterwards is too young to vouch for. A second compile can."""


def _under(path: str, roots: Roots) -> list[Place]:
    """`path` as a place under each root that holds it. A root comes in all its spellings."""
    places = []
    for index, spellings in enumerate(roots):
        for form in (path.replace(os.sep, "/"), os.path.normpath(path).replace(os.sep, "/")):
            if root := next((root for root in spellings if form.startswith(root)), None):
                places.append((index, form[len(root) :].lstrip("/")))
                break
    return places


def _spellings(roots: Iterable[str]) -> Roots:
    forms = [(root, os.path.normpath(root), os.path.realpath(root)) for root in roots]
    return tuple(tuple(form.replace(os.sep, "/").rstrip("/") + "/" for form in three) for three in forms)


@lru_cache(maxsize=4)  # variants of one kernel read the same hundreds of headers
def _sort(
    listed: tuple[str, ...], user_roots: Roots, toolkit_roots: Roots
) -> tuple[dict[str, list[Place]], list[Place]]:
    """The user's files, each with the places it could be, and the toolkit's. The nearest root decides."""
    user, toolkit = {}, set()
    for path in listed:
        mine = _under(path, user_roots)
        theirs = [place for place in _under(path, toolkit_roots) if not place[1].startswith("../")]
        nearest = min(theirs, key=lambda place: len(place[1]), default=None)
        if nearest is not None and all(len(nearest[1]) < len(name) for _, name in mine):
            toolkit.add(nearest)
        else:
            user[path] = mine or [(-1, path)]
    return user, sorted(toolkit)


class Watch:
    """Made before a compile, and asked for the facts after it."""

    def __init__(self, request: CompileRequest, toolkit_roots: Sequence[str], also: Iterable[str] = ()) -> None:
        self.request, self.toolkit_roots = request, toolkit_roots
        self.before = Walk(request, toolkit_roots)
        for path in also:
            self.before.look((-1, path))
        self.after = self.before
        self.started = time.time_ns()

    def facts(self, listed: Iterable[str]) -> tuple[Json, bytes]:
        """(reads, the packed toolkit list), given the absolute paths that the compiler says it read."""
        user, toolkit = _sort(tuple(listed), _spellings(self.request.search.roots), _spellings(self.toolkit_roots))
        read = {found[1].digest for path in user if (found := scan_file(path))}
        walk = self.after = Walk(self.request, self.toolkit_roots, read)
        self._explain(walk, user)
        if any(scan.volatile for scan in walk.scans()):
            raise Refusal("volatile", "it uses __DATE__, __TIME__ or __TIMESTAMP__")
        if any(scan.embeds for scan in walk.scans()):
            raise Refusal("embeds", "it embeds a file that the compiler does not list")
        reads, packed, toolkit_names = self._toolkit(walk, toolkit)
        roots, kinds = self.request.search.roots, self.request.search.kinds
        excused = [
            (root, name)
            for root, kind in enumerate(kinds)
            for part, names in (*toolkit_names.items(), ("", sorted(walk.outside)))
            if kind != "p" and os.path.lexists(f"{roots[root]}/{part}")
            for name in names
            if walk.look((root, name))
        ]
        self._refuse_changes(walk)
        exists = {place: there for place, there in walk.exists.items() if place not in walk.files}
        used = 1 + max((root for root, _ in (*walk.files, *exists, *excused)), default=-1)
        own = {os.path.realpath(root) for root in self.toolkit_roots} if used else set()
        reads |= {
            "kinds": kinds[:used],
            "files": sorted([*place, scan.digest] for place, scan in walk.files.items()),
            "exists": sorted([*place, there] for place, there in exists.items()),
            "outside": sorted(walk.outside),
            "excused": sorted(map(list, set(excused))),
            "vendor": [root for root in range(used) if os.path.realpath(roots[root]) in own],
        }
        return {field: value for field, value in reads.items() if value}, packed

    def _explain(self, walk: Walk, user: dict[str, list[Place]]) -> None:
        walk.follow_macros()
        kinds, computed = self.request.search.kinds, any(scan.computed for scan in walk.scans())
        explained = {os.path.realpath(walk.path(place)) for place in walk.files}
        only_named = {name for scan in walk.scans() for name in scan.line_names}
        for path, places in user.items():
            if os.path.realpath(path) in explained or (path in only_named and not (computed and os.path.isfile(path))):
                continue
            # Its absolute path would be this checkout's, and another checkout would hit on it.
            if walk.look(places[0]) is None or (computed and places[0][0] < 0):
                raise Refusal("unlisted", f"there is no telling how `{path}` was found")
            for root, name in places:
                if scan := walk.look((root, name)):
                    walk.add((root, name), scan)
                    walk.spellings.add(name)
                    others = range(len(kinds) if root in walk.demoted else root)
                    walk.exists |= {(i, name): walk.look((i, name)) is not None for i in others if kinds[i] != "p"}
        walk.finish()
        if includers := walk.with_macros():
            for name, quoted in sorted(walk.header_like() | {(name, True) for name in walk.spellings}):
                for includer in includers:
                    walk.probe(name, quoted, includer)

    def _toolkit(self, walk: Walk, places: list[Place]) -> tuple[Json, bytes, dict[str, list[str]]]:
        read: list[list[str]] = [[] for _ in self.toolkit_roots]
        digests, probed = [], {name for scan in walk.scans() for name, _ in scan.probes} & walk.outside
        if any(scan.computed_probe for scan in walk.scans()):
            probed |= walk.outside
        for root, name in places:
            if found := scan_file(f"{self.toolkit_roots[root]}/{name}"):  # else only a #line named it
                if self.started <= changed_at(found[0]) <= time.time_ns():
                    raise Refusal("changed", f"`{name}` changed during the compile")
                read[root].append(name)
                digests.append(found[1].digest)
                probed.update(name for name, _ in found[1].probes)
        if not digests and not probed:
            return {}, b"", {}
        while read and not read[-1]:
            read.pop()
        text = json.dumps([read, sorted(probed)], separators=(",", ":")).encode()
        found_names = toolkit_paths(read, sorted(probed), self.toolkit_roots)[1]
        toolkit = [content_digest(text)[:16], combine(digests), found_names]
        return {"toolkit": toolkit}, zlib.compress(text), by_first_part(read, sorted(probed))

    def _refuse_changes(self, after: Walk) -> None:
        before = self.before.seen
        for path, now in after.seen.items():
            if path in before and _state(before[path]) != _state(now):
                raise Refusal("changed", f"`{path}` changed during the compile")
        for path, now in after.seen.items():
            if now is not None and path not in before and self._young(path):
                raise Unsure("changed", f"`{path}` may have changed during the compile")

    def _young(self, path: str) -> bool:
        links = [part for part in (Path(path), *Path(path).parents) if part.is_symlink()]
        sign = signature(path)
        times = [link.lstat().st_ctime_ns for link in links] + [changed_at(sign) if sign else self.started]
        return max(times) > self.started - SETTLE_NS


def _state(found: tuple[Signature, Scan] | None) -> tuple[Signature, str] | None:
    return found and (found[0], found[1].digest)


def watched(
    request: CompileRequest,
    toolkit_roots: Sequence[str],
    compile_once: Callable[[Watch], tuple[Result, list[str] | None]],
) -> tuple[Result, tuple[Json, bytes] | Refusal]:
    """Run a compile that returns its result and the headers that it read, or None if it cannot say."""
    watch, last_try = Watch(request, toolkit_roots), False
    while True:
        result, listed = compile_once(watch)
        if listed is None and includes_anything(request):
            return result, Refusal("unlisted", "this NVRTC cannot list the headers that it read; use CUDA 13 or nvcc")
        try:
            return result, watch.facts(listed or [])
        except Refusal as refusal:
            if last_try or not isinstance(refusal, Unsure):
                return result, refusal
        watch, last_try = Watch(request, toolkit_roots, also=watch.after.seen), True


def includes_anything(request: CompileRequest) -> bool:
    scan = Scan(request.source)
    return bool(scan.includes or scan.computed or request.search.pre_includes)
