"""Our own search of the include path, for the #include lines that `scan.py` finds."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from ..base.fingerprints import Signature, read_regular
from ..request.compile import CompileRequest
from .scan import Scan, header_like, scan_file

Place = tuple[int, str]  # (root, name); root -1 for an absolute path


class Walk:
    """The search for every #include that the source leads to, active or not, at one moment."""

    def __init__(
        self, request: CompileRequest, toolkit_roots: Sequence[str] = (), read: set[str] | None = None
    ) -> None:
        self.request, self.search = request, request.search
        self.read = read  # if known, the digests of the files that the compiler read: follow only those
        # gcc searches a directory that is also a system one at that later place, not where -I puts it.
        roots = [os.path.realpath(root) for root in self.search.roots] if "I" in self.search.kinds else []
        system = (
            {os.path.realpath(root) for root in (*self.search.directories("s"), *toolkit_roots)} if roots else set()
        )
        self.demoted = {index for index, root in enumerate(roots) if root in system and self.search.kinds[index] == "I"}
        self.seen: dict[str, tuple[Signature, Scan] | None] = {}
        self.files: dict[Place, Scan] = {}
        self.exists: dict[Place, bool] = {}
        self.outside: set[str] = set()
        self.spellings: set[str] = set()
        self.options = "\n".join(request.options).encode("utf-8", "replace")
        self.texts = [Scan(text) for text in (request.source, self.options, *request.headers.values())]
        self._visited: set[tuple[str, str]] = set()
        self._pending: list[tuple[Scan, Place | None]] = [(scan, None) for scan in self.texts]
        for root, name in self.search.pre_includes:
            self.include(name, [(root, name)] if root >= 0 else list(self.places(name, True, None)))
        self.finish()

    def path(self, place: Place) -> str:
        return place[1] if place[0] < 0 else f"{self.search.roots[place[0]]}/{place[1]}"

    def look(self, place: Place) -> Scan | None:
        path = self.path(place)
        if path not in self.seen:
            self.seen[path] = scan_file(path)
        found = self.seen[path]
        return found and found[1]

    def places(self, name: str, quoted: bool, includer: Place | None) -> Iterator[Place]:
        if os.path.isabs(name):
            yield -1, name
            return
        if quoted and includer is not None:
            yield includer[0], os.path.join(os.path.dirname(includer[1]), name)
        for root, kind in enumerate(self.search.kinds):
            # NVRTC and gcc disagree on whether headers see the source's directory; both are noted.
            if kind in "Is" or (kind == "q" and quoted):
                yield root, name

    def include(self, name: str, places: list[Place]) -> None:
        passed: dict[Place, bool] = {}
        for place in places:
            scan = self.look(place)
            if scan is not None and (self.read is None or scan.digest in self.read):
                self.exists |= passed
                self.spellings.add(name)
                self.add(place, scan)
                if place[0] in self.demoted:
                    self.exists |= {later: self.look(later) is not None for later in places}
                if self.read is not None or self.search.kinds[place[0] :][:1] != "q":
                    return
            passed[place] = scan is not None
        if not any(passed.values()):
            self._not_found(name, passed)

    def _not_found(self, name: str, passed: dict[Place, bool]) -> None:
        searched = {(root, name) for root, kind in enumerate(self.search.kinds) if kind != "p"}
        self.exists |= {place: False for place in passed if place not in searched}
        if not os.path.isabs(name):
            self.outside.add(name)

    def probe(self, name: str, quoted: bool, includer: Place | None) -> None:
        passed = {place: self.look(place) is not None for place in self.places(name, quoted, includer)}
        if any(passed.values()):
            self.exists |= passed
        else:
            self._not_found(name, passed)

    def add(self, place: Place, scan: Scan) -> None:
        self.files[place] = scan
        directory, base = os.path.split(self.path(place))
        if (identity := (os.path.realpath(directory), base)) not in self._visited:
            self._visited.add(identity)
            self._pending.append((scan, place))

    def finish(self) -> None:
        while self._pending:
            scan, includer = self._pending.pop()
            for name, quoted in scan.includes:
                self.include(name, list(self.places(name, quoted, includer)))
            for name, quoted in scan.probes:
                self.probe(name, quoted, includer)

    def with_macros(self) -> list[Place | None]:
        """The files in which a macro can name a header. None stands for the source."""
        scans = [*((None, scan) for scan in self.texts), *self.files.items()]
        return list(dict.fromkeys(place for place, scan in scans if scan.computed or scan.computed_probe))

    def follow_macros(self) -> None:
        """Follow every name that such a macro could expand to, as if it were written out."""
        known = -1
        while known != len(self.files) and (includers := self.with_macros()):
            known = len(self.files)
            for name, quoted in sorted(self.header_like()):
                for includer in includers:
                    self.include(name, list(self.places(name, quoted, includer)))
            self.finish()

    def scans(self) -> list[Scan]:
        return [*self.texts, *self.files.values()]

    def header_like(self) -> set[tuple[str, bool]]:
        """Every name in the user's text that a macro could expand to."""
        texts = [self.request.source, self.options, *self.request.headers.values()]
        texts += [read_regular(self.path(place)) or b"" for place in self.files]
        return {found for text in texts for found in header_like(text)}
