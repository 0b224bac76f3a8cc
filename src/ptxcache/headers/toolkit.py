"""The toolkit's and the system's headers that a build read. They are compared once in a process."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from ..base.fingerprints import Memo, combine, unchanged
from ..base.miss import Miss, Reason
from .listing import could_be_in

if TYPE_CHECKING:
    from .facts import HeaderFacts

_LONGEST_LIST = 64 << 20

_checked: set[tuple[object, ...]] = set()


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


toolkit_list = lru_cache(maxsize=64)(ToolkitList.unpack)


def toolkit_unchanged(facts: HeaderFacts, packed: bytes, roots: Sequence[str], memo: Memo) -> bool:
    if "toolkit" not in facts:
        return True
    _, contents, probes = facts["toolkit"]
    listed = toolkit_list(packed)
    return listed.probe_digest(roots) == probes and unchanged(listed.paths(roots), contents, memo)


def check_toolkit(facts: HeaderFacts, packed: bytes, roots: Sequence[str], memo: Memo) -> Miss | None:
    """Compare the toolkit's and the system's headers, unless this process already has."""
    subject = (*facts.get("toolkit", ()), memo, *roots)
    if subject not in _checked:
        if not toolkit_unchanged(facts, packed, roots, memo):
            return Miss(Reason.TOOLKIT, "the toolkit's or the system's headers changed")
        _checked.add(subject)
    return None
