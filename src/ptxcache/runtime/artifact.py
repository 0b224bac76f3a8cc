"""The result of one compile."""

from __future__ import annotations

from ..store.entry import Entry


class Artifact:
    """Compiled code, as `compile_source` returns it and `link_modules` takes it."""

    def __init__(self, entry: Entry, hit: bool) -> None:
        self._entry = entry
        self.data: bytes = entry.data
        self.kind: str = entry.meta["kind"]
        self.arch: str = entry.meta["arch"]
        self.log: str = entry.meta["log"]
        self.key: str = entry.meta["key"]
        self.hit = hit

    def __repr__(self) -> str:
        name = self._entry.meta["request"]["name"]
        return f"<ptxcache.Artifact {name}: {self.kind} for {self.arch}, {len(self.data)} bytes>"
