"""Headers that came with a framework's package. Like the toolkit's, they are compared once in a process."""

from __future__ import annotations

import marshal
from itertools import takewhile

from ..base.fingerprints import Memo
from ..base.miss import Miss
from ..request.search import NO_ROOT, Search
from .check import check_user_headers
from .facts import HeaderFacts

_confirmed: set[bytes] = set()


def _is_installed(root: str) -> bool:
    return "/site-packages/" in root or "/dist-packages/" in root


def _subject(search: Search, has_toolkit: bool, *facts: object) -> bytes:
    return marshal.dumps((search.kinds, search.roots, has_toolkit, facts), 2)  # type: ignore[arg-type]


def check_frameworks_headers(
    facts: HeaderFacts, packed: bytes, search: Search, memo: Memo, has_toolkit: bool
) -> Miss | None:
    """As `check_user_headers`, for a compile that a framework has put together."""
    if not all(map(_is_installed, search.roots)):
        return check_user_headers(facts, packed, search, memo, has_toolkit)
    files, exists = facts.get("files", []), facts.get("exists", [])
    # Kernels that read the same headers still differ in the names that they looked for, so the two are kept apart.
    read = _subject(search, has_toolkit, files, exists)
    looked_for = _subject(search, has_toolkit, facts.get("outside"), facts.get("excused"), facts.get("toolkit"))
    remaining = facts.copy()
    if read in _confirmed:
        # A header named by its absolute path can be anyone's. The rows are sorted, so those come first.
        remaining["files"] = list(takewhile(lambda row: row[0] == NO_ROOT, files))
        remaining["exists"] = list(takewhile(lambda row: row[0] == NO_ROOT, exists))
    if looked_for in _confirmed:
        remaining.pop("outside", None)
        remaining.pop("toolkit", None)
    miss = check_user_headers(remaining, packed, search, memo, has_toolkit)
    if miss is None:
        _confirmed.update((read, looked_for))
    return miss
