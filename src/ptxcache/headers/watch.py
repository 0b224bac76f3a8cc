"""Turns the compiler's list of headers into `HeaderFacts`.

The list says which files were read, but not how the search got to them. So we follow the #include
lines through the search path ourselves, and note each place that was empty on the way. A file that
this does not explain, because a macro named it, gets every fact that could matter.
"""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from ..base.files import absolute
from ..base.fingerprints import SETTLE_NS, changed_at, combine, content_digest
from ..base.miss import Miss, Reason
from ..request.compile import CompileRequest
from ..request.search import NO_ROOT, NOT_SEARCHED
from .facts import HeaderFacts
from .toolkit import ToolkitList
from .walk import Place, Snapshot, Walk, identity

Result = TypeVar("Result")
# For each root, the ways in which a compiler may spell it.
Spellings = tuple[tuple[str, ...], ...]

# Before a compile, only this many headers are looked at. A library's tree has thousands that it never reads.
_LOOKED_AT_FIRST = 48


class Recorded(NamedTuple):
    facts: HeaderFacts
    toolkit: bytes  # the `ToolkitList`, compressed


class CannotStore(Exception):
    """The result is right, but there is no telling later whether it still is."""

    def __init__(self, reason: Reason, text: str) -> None:
        super().__init__(text)
        self.miss = Miss(reason, text)


class _ModifiedTooRecently(CannotStore):
    """A header found only after the compile was modified too recently to rule out an edit during it.

    Compile again, watching it from the start.
    """


def _with_slashes(path: str) -> str:
    return path.replace(os.sep, "/")


def _spellings(roots: Iterable[str]) -> Spellings:
    forms = [(root, os.path.normpath(root), os.path.realpath(root)) for root in roots]
    return tuple(tuple(dict.fromkeys(_with_slashes(form).rstrip("/") + "/" for form in three)) for three in forms)


def _places_of(path: str, roots: Spellings) -> list[Place]:
    """`path` as a place under each root that holds it."""
    if not roots:
        return []
    as_listed, normal = _with_slashes(path), _with_slashes(os.path.normpath(path))
    places = []
    for index, spellings in enumerate(roots):
        form = as_listed if as_listed.startswith(spellings) else normal
        if form.startswith(spellings):
            root = next(filter(form.startswith, spellings))
            places.append((index, form[len(root) :].lstrip("/")))
    return places


@lru_cache(maxsize=4)  # variants of one kernel read the same hundreds of headers
def _by_owner(
    listed: tuple[str, ...], user_roots: Spellings, toolkit_roots: Spellings
) -> tuple[dict[str, list[Place]], list[Place]]:
    """The user's files, each with the places it could be, and the toolkit's. The nearest root decides."""
    user = {}
    toolkit = set()
    for path in listed:
        in_user = _places_of(path, user_roots)
        in_toolkit = [place for place in _places_of(path, toolkit_roots) if not place[1].startswith("../")]
        nearest = min(in_toolkit, key=lambda place: len(place[1]), default=None)
        if nearest is not None and all(len(nearest[1]) < len(name) for _, name in in_user):
            toolkit.add(nearest)
        else:
            user[path] = in_user or [(NO_ROOT, path)]
    return user, sorted(toolkit)


class Watch:
    """Made before a compile, and asked for the facts after it."""

    def __init__(self, request: CompileRequest, toolkit_roots: Sequence[str], also: Iterable[str] = ()) -> None:
        """`also` names more files to note the state of."""
        self.request = request
        self.toolkit_roots = toolkit_roots
        self.before = Walk(request, toolkit_roots, limit=_LOOKED_AT_FIRST)
        self.before.follow_macros()
        for path in also:
            self.before.snapshot.scan(path)
        self.after = self.before
        self.started = time.time_ns()

    def record(self, listed: Iterable[str]) -> Recorded:
        """`listed` has the absolute paths that the compiler says it read. Raises CannotStore."""
        search = self.request.search
        unique = tuple(dict.fromkeys(listed))
        user, toolkit_places = _by_owner(unique, _spellings(search.roots), _spellings(self.toolkit_roots))
        walk = self.after = Walk(self.request, self.toolkit_roots, read=user)
        self._explain(walk, user)
        refuse_untrackable(walk)
        facts: HeaderFacts = {}
        packed = b""
        toolkit, contents = self._toolkit(walk, toolkit_places)
        if toolkit.read or toolkit.probed:
            packed = zlib.compress(toolkit.text())
            list_digest = content_digest(toolkit.text())[:16]
            facts["toolkit"] = list_digest, contents, toolkit.probe_digest(self.toolkit_roots)
        already_there = self._already_there(walk, toolkit)
        self._refuse_changes(walk.snapshot)

        exists = {place: there for place, there in walk.exists.items() if place not in walk.files}
        roots_used = 1 + max((root for root, _ in (*walk.files, *exists, *already_there)), default=-1)
        if roots_used:
            facts["kinds"] = search.kinds[:roots_used]
            own = {identity(root) for root in self.toolkit_roots} - {None}
            if vendor := [root for root in range(roots_used) if identity(search.roots[root]) in own]:
                facts["vendor"] = vendor
        if walk.files:
            facts["files"] = sorted((root, name, scan.digest) for (root, name), scan in walk.files.items())
        if exists:
            facts["exists"] = sorted((root, name, there) for (root, name), there in exists.items())
        if walk.outside:
            facts["outside"] = sorted(walk.outside)
        if already_there:
            facts["excused"] = [[root, name] for root, name in sorted(already_there)]
        return _with_spelled_paths(Recorded(facts, packed), self.request, walk)

    def _explain(self, walk: Walk, user: dict[str, list[Place]]) -> None:
        """Add to the walk the files that the compiler read and that no #include line leads to."""
        walk.follow_macros()
        kinds = self.request.search.kinds
        has_macro_include = any(scan.has_macro_include for scan in walk.scans())
        explained = {walk.snapshot.signature(walk.path(place)) for place in walk.files} - {None}
        unexplained = [path for path in user if walk.snapshot.signature(path) not in explained]
        only_named = {name for scan in walk.scans() for name in scan.line_directive_names} if unexplained else set()
        only_named |= {absolute(name) for name in only_named if "\0" not in name}
        names = set()
        for path in unexplained:
            if path in only_named and not (has_macro_include and os.path.isfile(path)):
                continue
            places = user[path]
            # If it were recorded by its absolute path, another checkout would hit on this one's header.
            if not walk.has(places[0]) or (has_macro_include and places[0][0] == NO_ROOT):
                raise CannotStore(Reason.UNLISTED, f"there is no telling how `{path}` was found")
            for root, name in places:
                scan = walk.scan((root, name))
                if scan is None:
                    continue
                walk.add((root, name), scan)
                names.add((name, True))
                for earlier in range(len(kinds) if root in walk.demoted else root):
                    if kinds[earlier] not in NOT_SEARCHED:
                        walk.exists[earlier, name] = walk.has((earlier, name))
        walk.finish()
        if users := walk.macro_users():
            for name, quoted in sorted({*walk.macro_names(), *names}):
                for includer in users:
                    walk.probe(name, quoted, includer)

    def _toolkit(self, walk: Walk, places: list[Place]) -> tuple[ToolkitList, str]:
        """The toolkit's share of the headers, and a digest of their contents."""
        probed = {name for scan in walk.scans() for name, _ in scan.probes} & walk.outside
        if any(scan.has_macro_probe for scan in walk.scans()):
            probed |= walk.outside
        read: list[list[str]] = [[] for _ in self.toolkit_roots]
        digests = []
        snapshot = Snapshot()
        for root, name in places:
            path = f"{self.toolkit_roots[root]}/{name}"
            sign, scan = snapshot.signature(path), snapshot.scan(path)
            if sign is None or scan is None:  # only a #line named it
                continue
            if self.started <= changed_at(sign) <= time.time_ns():
                raise CannotStore(Reason.CHANGED, f"`{name}` changed during the compile")
            read[root].append(name)
            digests.append(scan.digest)
            probed.update(name for name, _ in scan.probes)
        while read and not read[-1]:
            read.pop()
        return ToolkitList(read, sorted(probed)), combine(digests)

    def _already_there(self, walk: Walk, toolkit: ToolkitList) -> set[Place]:
        """The user's files that a later check would take for new ones that shadow a header."""
        search = self.request.search
        groups = toolkit.by_first_part() | {"": sorted(walk.outside)}
        places = set()
        for root, kind in enumerate(search.kinds):
            for first_part, names in groups.items():
                if kind not in NOT_SEARCHED and os.path.lexists(search.path(root, first_part)):
                    places |= {(root, name) for name in names if walk.has((root, name))}
        return places

    def _refuse_changes(self, after: Snapshot) -> None:
        before = self.before.snapshot
        for path, sign in after.signatures.items():
            earlier, later = before.scans.get(path), after.scans.get(path)
            other_contents = earlier is not None and later is not None and earlier.digest != later.digest
            if before.signatures.get(path, sign) != sign or other_contents:
                raise CannotStore(Reason.CHANGED, f"`{path}` changed during the compile")
        recent = self.started - SETTLE_NS
        link_times: dict[str, int] = {}
        for path, sign in after.signatures.items():
            watched = path in (before.scans if path in after.scans else before.signatures)
            if sign is not None and not watched and max(changed_at(sign), _last_relinked(path, link_times)) > recent:
                raise _ModifiedTooRecently(Reason.CHANGED, f"`{path}` may have changed during the compile")


def _last_relinked(path: str, known: dict[str, int]) -> int:
    """When a symlink on the way to `path` was last changed; 0 if there is none."""
    if path not in known:
        parent = os.path.dirname(path)
        own = os.lstat(path).st_ctime_ns if os.path.islink(path) else 0
        known[path] = own if parent == path else max(own, _last_relinked(parent, known))
    return known[path]


def _with_spelled_paths(recorded: Recorded, request: CompileRequest, walk: Walk) -> Recorded:
    """The key leaves out the directories that the source spells. If they may shape the result, the facts do not."""
    if not request.is_portable:
        return recorded
    facts = recorded.facts.copy()
    facts.pop("spelled", None)
    if walk.texts[0].asks_for_file_name or any(scan.computes_with_file_name for scan in walk.scans()):
        facts["spelled"] = content_digest(request.source)
    return recorded._replace(facts=facts)


def refuse_untrackable(walk: Walk) -> None:
    if any(scan.uses_clock for scan in walk.scans()):
        raise CannotStore(Reason.VOLATILE, "it uses __DATE__, __TIME__ or __TIMESTAMP__")
    if any(scan.embeds_a_file for scan in walk.scans()):
        raise CannotStore(Reason.EMBEDS, "it embeds a file that the compiler does not list")


def watched(
    request: CompileRequest,
    toolkit_roots: Sequence[str],
    compile_once: Callable[[Watch], tuple[Result, list[str] | Recorded | None]],
) -> tuple[Result, Recorded | Miss]:
    """Run a compile, and record its headers or say why its result must not be stored.

    `compile_once` returns its result, and the headers that it read: as a list, as facts that it has
    checked itself, or None if it cannot say.
    """
    watch = Watch(request, toolkit_roots)
    is_last_try = False
    while True:
        result, listed = compile_once(watch)
        if listed is None:
            return result, Miss(Reason.UNLISTED, "the compiler did not list all the headers that it read")
        try:
            if isinstance(listed, Recorded):
                refuse_untrackable(watch.before)
                return result, _with_spelled_paths(listed, watch.request, watch.before)
            return result, watch.record(listed)
        except CannotStore as error:
            if is_last_try or not isinstance(error, _ModifiedTooRecently):
                return result, error.miss
        watch = Watch(request, toolkit_roots, also=watch.after.snapshot.signatures)
        is_last_try = True
