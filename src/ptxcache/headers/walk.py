"""Our own search of the include path, for the #include lines that `scan.py` finds."""

from __future__ import annotations

import os
import stat
from collections import deque
from collections.abc import Iterable, Sequence

from ..base.fingerprints import Signature, settled, signature
from ..request.compile import CompileRequest
from ..request.search import INCLUDE_DIR, NO_ROOT, NOT_SEARCHED, SOURCE_DIR, SPELLED_DIR, SYSTEM_DIR, WORKING_DIR
from ..request.source import as_bytes
from .scan import Name, Scan, scan_file

# A root's number, and a name below that root.
Place = tuple[int, str]


def identity(path: str) -> tuple[int, int] | None:
    """What all the paths of one file or directory have in common. It costs far less than `realpath`."""
    sign = signature(path)
    return sign and sign[:2]


class Snapshot:
    """The files as they were at one moment: each is looked at once, when it is first asked about."""

    def __init__(self) -> None:
        self.signatures: dict[str, Signature | None] = {}
        self.scans: dict[str, Scan | None] = {}

    def signature(self, path: str) -> Signature | None:
        """None unless there is a regular file at `path`."""
        if path not in self.signatures:
            self.signatures[path] = None
            try:
                status = os.stat(path)
            except (OSError, ValueError):
                return None
            if stat.S_ISREG(status.st_mode):
                times = status.st_mtime_ns, status.st_ctime_ns
                self.signatures[path] = status.st_dev, status.st_ino, status.st_size, *times
        return self.signatures[path]

    def scan(self, path: str) -> Scan | None:
        if path not in self.scans:
            sign = self.signature(path)
            self.scans[path] = sign and scan_file(path, sign)
        return self.scans[path]


def _texts_of(request: CompileRequest) -> list[Scan]:
    options = as_bytes("\n".join(request.options))
    return [Scan(text) for text in (request.source, options, *request.headers.values())]


class Walk:
    """The search for every #include that the source leads to, active or not.

    Given the paths that the compiler `read`, it follows only those. Given a `limit`, it stops after
    so many settled files, the nearest to the source first.
    """

    def __init__(
        self,
        request: CompileRequest,
        toolkit_roots: Sequence[str] = (),
        read: Iterable[str] | None = None,
        limit: int | None = None,
    ) -> None:
        self.search = request.search
        self.snapshot = Snapshot()
        self.files: dict[Place, Scan] = {}  # the headers that were found
        self.exists: dict[Place, bool] = {}  # the other places that a search depended on
        self.outside: set[str] = set()  # names that are in none of the user's roots
        self.texts = _texts_of(request)
        self._spelled = self._spelled_places()
        self.demoted = self._demoted_roots(toolkit_roots)
        self._limit = limit
        self._settled_files = 0
        self._read = None if read is None else self._digests_by_size(read)
        self._directories: dict[str, tuple[int, int] | None] = {}
        self._visited: set[object] = set()
        self._searched: set[tuple[str, bool, Place | None]] = set()
        # One file for each directory in which a macro can name a header. None stands for the source.
        self._macro_users: dict[object, Place | None] = {}
        self._pending: deque[tuple[Scan, Place | None]] = deque((scan, None) for scan in self.texts)
        for root, name in self.search.pre_includes:
            self._include(name, self._places(name, quoted=True, includer=None) if root == NO_ROOT else [(root, name)])
        self.finish()

    def _spelled_places(self) -> dict[str, Place]:
        """The headers that the source includes by full path. They move with it, so each has a root."""
        numbered = enumerate(zip(self.search.kinds, self.search.roots, strict=True))
        roots = {root: index for index, (kind, root) in numbered if kind == SPELLED_DIR}
        names = [(name, *name.rsplit("/", 1)) for name, _ in self.texts[0].includes if roots and name[0] == "/"]
        return {name: (roots[folder], file) for name, folder, file in names if folder in roots}

    def _demoted_roots(self, toolkit_roots: Sequence[str]) -> set[int]:
        """The -I roots that are also system ones. gcc searches those at that later place."""
        if INCLUDE_DIR not in self.search.kinds:
            return set()
        system = {identity(root) for root in (*self.search.directories(SYSTEM_DIR), *toolkit_roots)} - {None}
        numbered = enumerate(zip(self.search.kinds, self.search.roots, strict=True))
        return {index for index, (kind, root) in numbered if kind == INCLUDE_DIR and identity(root) in system}

    def _digests_by_size(self, paths: Iterable[str]) -> dict[int, set[str]]:
        digests: dict[int, set[str]] = {}
        for path in paths:
            sign, scan = self.snapshot.signature(path), self.snapshot.scan(path)
            if sign is not None and scan is not None:
                digests.setdefault(sign[2], set()).add(scan.digest)
        return digests

    def _was_read(self, place: Place) -> bool:
        """A copy of a file that was read counts too: under `#pragma once`, gcc skips it and does not list it."""
        if self._read is None:
            return True
        sign = self.snapshot.signature(self.path(place))
        if sign is None or sign[2] not in self._read:
            return False
        scan = self.scan(place)
        return scan is not None and scan.digest in self._read[sign[2]]

    def path(self, place: Place) -> str:
        return self.search.path(*place)

    def has(self, place: Place) -> bool:
        return self.snapshot.signature(self.path(place)) is not None

    def scan(self, place: Place) -> Scan | None:
        return self.snapshot.scan(self.path(place))

    def scans(self) -> list[Scan]:
        return [*self.texts, *self.files.values()]

    def _places(self, name: str, quoted: bool, includer: Place | None) -> list[Place]:
        """Where the compiler looks for a header, in order."""
        if os.path.isabs(name):
            return [self._spelled.get(name, (NO_ROOT, name)) if includer is None else (NO_ROOT, name)]
        places = []
        if quoted and includer is not None:
            places.append((includer[0], os.path.join(os.path.dirname(includer[1]), name)))
        elif quoted and WORKING_DIR in self.search.kinds:
            places.append((self.search.kinds.index(WORKING_DIR), name))
        for root, kind in enumerate(self.search.kinds):
            # NVRTC and gcc disagree on whether headers see the source's directory; both are noted.
            if kind in (INCLUDE_DIR, SYSTEM_DIR) or (kind == SOURCE_DIR and quoted):
                places.append((root, name))
        return places

    def _follow(self, name: str, quoted: bool, includer: Place | None) -> None:
        beside = (includer[0], os.path.dirname(includer[1])) if quoted and includer else None
        if (name, quoted, beside) not in self._searched:
            self._searched.add((name, quoted, beside))
            self._include(name, self._places(name, quoted, includer))

    def _include(self, name: str, places: list[Place]) -> None:
        passed: dict[Place, bool] = {}
        for place in places:
            there = self.has(place)
            scan = self.scan(place) if there and self._was_read(place) else None
            if scan is not None:
                self.exists |= passed
                self.add(place, scan)
                if place[0] in self.demoted:
                    self.exists |= {later: self.has(later) for later in places}
                beside_source = place[0] != NO_ROOT and self.search.kinds[place[0]] == SOURCE_DIR
                if self._read is not None or not beside_source:
                    return
            passed[place] = there
        if not any(passed.values()):
            self._not_found(name, passed)

    def _not_found(self, name: str, passed: Iterable[Place]) -> None:
        """The name alone stands for its absence from every root. Other places are noted one by one."""
        for root, below in passed:
            if root == NO_ROOT or below != name or self.search.kinds[root] in NOT_SEARCHED:
                self.exists[root, below] = False
        if not os.path.isabs(name):
            self.outside.add(name)

    def probe(self, name: str, quoted: bool, includer: Place | None) -> None:
        """Note every place that decides whether a header can be found."""
        passed = {place: self.has(place) for place in self._places(name, quoted, includer)}
        if any(passed.values()):
            self.exists |= passed
        else:
            self._not_found(name, passed)

    def _directory_of(self, place: Place | None) -> object:
        if place is None:
            return None
        directory = os.path.dirname(self.path(place))
        if directory not in self._directories:
            self._directories[directory] = identity(directory)
        return self._directories[directory]

    def add(self, place: Place, scan: Scan) -> None:
        """Take in a header. One that is reached again under another spelling is not followed again."""
        self.files[place] = scan
        file = self._directory_of(place), os.path.basename(place[1])
        if file not in self._visited:
            self._visited.add(file)
            sign = self.snapshot.signature(self.path(place))
            self._settled_files += sign is not None and settled(sign)
            self._pending.append((scan, place))

    @property
    def is_cut_short(self) -> bool:
        return self._limit is not None and self._settled_files >= self._limit

    def finish(self) -> None:
        """Follow the #include lines of every header that was added."""
        while self._pending and not self.is_cut_short:
            scan, includer = self._pending.popleft()
            if scan.has_macro_include or scan.has_macro_probe:
                self._macro_users.setdefault(self._directory_of(includer), includer)
            for name, quoted in scan.includes:
                self._follow(name, quoted, includer)
            for name, quoted in scan.probes:
                self.probe(name, quoted, includer)

    def macro_users(self) -> list[Place | None]:
        return list(self._macro_users.values())

    def macro_names(self) -> list[Name]:
        """Every name in the user's text that a macro could expand to."""
        return sorted({name for scan in self.scans() for name in scan.macro_names})

    def follow_macros(self) -> None:
        """Follow every name that a macro could expand to, as if it were written out."""
        visited_before = -1
        while self._macro_users and visited_before != len(self._visited) and not self.is_cut_short:
            visited_before = len(self._visited)
            users = self.macro_users()
            for name, quoted in self.macro_names():
                for includer in users:
                    self._follow(name, quoted, includer)
            self.finish()

    def extend(self, request: CompileRequest) -> None:
        """Go on with another request that has the same search path. Only what is new costs time."""
        before = len(self._visited), len(self._macro_users)
        self.texts = _texts_of(request)
        self._spelled = self._spelled_places()
        self._pending += [(scan, None) for scan in self.texts]
        self.finish()
        for includer in self.macro_users():
            for name, quoted in {name for scan in self.texts for name in scan.macro_names}:
                self._follow(name, quoted, includer)
        self.finish()
        if before != (len(self._visited), len(self._macro_users)):
            self.follow_macros()
