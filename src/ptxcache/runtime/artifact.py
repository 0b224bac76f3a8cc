"""The result of one compile."""

from __future__ import annotations

from ..store.entry import Entry


class Artifact:
    """Compiled code, as `compile_source` returns it and `link_modules` takes it."""

    def __init__(self, entry: Entry, hit: bool) -> None:
        record = entry.record
        self._entry = entry
        self.data: bytes = entry.data
        self.kind: str = record["kind"]
        self.arch: str = record["arch"]
        self.log: str = record["log"]
        self.key: str = record["key"]
        self.names: dict[str, str] = dict(record["names"])  # name expression -> symbol
        self.compiler: str = "{tool} {version}".format_map(record["parts"][0])  # like "nvrtc 13.0.88"
        self.hit = hit

    def __repr__(self) -> str:
        name = self._entry.record["request"]["name"]
        return f"<ptxcache.Artifact {name}: {self.kind} for {self.arch}, {len(self.data)} bytes>"


def entry_of(artifact: Artifact) -> Entry:
    """The artifact's entry, for internal use. This is a function so that it is not part of the public class."""
    return artifact._entry  # noqa: SLF001
