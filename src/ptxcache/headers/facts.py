"""What is recorded about the headers that a build read. `watch.py` writes it, and `check.py` checks it."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Sequence
from typing import TypedDict

from ..base.fingerprints import combine
from .listing import could_be_in

_LONGEST_LIST = 64 << 20


class HeaderFacts(TypedDict, total=False):
    """Stored as JSON, with the empty fields left out. A file is given by a root's number and a name below it."""

    # The kinds of the roots that the other fields refer to. See `Search`.
    kinds: str
    # (root, name, digest) for each of the user's headers that was read.
    files: list[tuple[int, str, str]]
    # (root, name, whether it was there) for each other file that the search depended on.
    exists: list[tuple[int, str, bool]]
    # Names that were looked for and are in none of the user's roots. If one turns up there, it would be found.
    outside: list[str]
    # [root, name] for files that have such a name, or a toolkit header's, but were there already and not read.
    excused: list[list[int | str]]
    # The roots that were the toolkit's own directories. A machine with no toolkit need not have them.
    vendor: list[int]
    # Digests of the `ToolkitList`, of those headers' contents, and of which probed names exist.
    toolkit: tuple[str, str, str]


class ToolkitList:
    """The toolkit's and the system's headers that a build read, and the names that it only asked about.

    It is long, so an entry keeps it compressed in a section of its own.
    """

    def __init__(self, read: list[list[str]], probed: list[str]) -> None:
        self.read = read  # the names under each of the toolkit's roots
        self.probed = probed

    @classmethod
    def unpack(cls, packed: bytes) -> ToolkitList:
        read, probed = json.loads(zlib.decompressobj().decompress(packed, _LONGEST_LIST))
        return cls(read, probed)

    def text(self) -> bytes:
        return json.dumps([self.read, self.probed], separators=(",", ":")).encode()

    def paths(self, roots: Sequence[str]) -> list[str]:
        return [f"{root}/{name}" for root, names in zip(roots, self.read, strict=False) for name in names]

    def probe_digest(self, roots: Sequence[str]) -> str:
        found: set[str] = set()
        for root in roots:
            found.update(name for name in could_be_in(root, self.probed) if os.path.exists(f"{root}/{name}"))
        return combine([name for name in self.probed if name in found])[:8]

    def by_first_part(self) -> dict[str, list[str]]:
        """The names by their first path component. One stat then shows that a root has none of `cub/...`."""
        groups: dict[str, list[str]] = {}
        for names in (*self.read, self.probed):
            for name in names:
                groups.setdefault(name.partition("/")[0], []).append(name)
        return groups
