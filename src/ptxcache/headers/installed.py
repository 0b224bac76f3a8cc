"""Headers that came with a framework's package. Like the toolkit's, they are compared once in a process."""

from __future__ import annotations

import marshal
import os
from functools import lru_cache

from ..base.fingerprints import Memo
from ..base.miss import Miss
from ..request.search import INCLUDE_DIR, NO_ROOT, PRE_INCLUDE_DIR, SOURCE_DIR, SYSTEM_DIR, WORKING_DIR, Search
from .check import check_user_headers
from .facts import HeaderFacts

# For each set of headers that was found unchanged, those of its facts that are about the user's own files.
_confirmed_files: dict[bytes, HeaderFacts] = {}
_confirmed_searches: set[bytes] = set()


@lru_cache(maxsize=1024)
def _is_installed(folder: str) -> bool:
    """A package that is a link to a checkout is the user's code."""
    real = os.path.realpath(folder) + "/"
    return "/site-packages/" in real or "/dist-packages/" in real


def _is_users(search: Search, root: int, name: str) -> bool:
    if root == NO_ROOT or search.kinds[root] == WORKING_DIR:
        return True
    path = search.path(root, name)
    return not _is_installed(path if os.path.islink(path) else os.path.dirname(path))


def _subject(search: Search, has_toolkit: bool, *facts: object) -> bytes:
    return marshal.dumps((search.kinds, search.roots, has_toolkit, facts), 2)  # type: ignore[arg-type]


def check_frameworks_headers(
    facts: HeaderFacts, packed: bytes, search: Search, memo: Memo, has_toolkit: bool
) -> Miss | None:
    """As `check_user_headers`, for a compile that a framework has put together."""
    roots = search.directories(SOURCE_DIR + PRE_INCLUDE_DIR + INCLUDE_DIR + SYSTEM_DIR)
    if not all(map(_is_installed, roots)):
        return check_user_headers(facts, packed, search, memo, has_toolkit)
    files, exists = facts.get("files", []), facts.get("exists", [])
    # Kernels that read the same headers still differ in the names that they looked for, so the two are kept apart.
    read = _subject(search, has_toolkit, files, exists)
    looked_for = _subject(search, has_toolkit, facts.get("outside"), facts.get("excused"), facts.get("toolkit"))

    remaining = facts.copy()
    remaining.update(_confirmed_files.get(read, {}))
    if looked_for in _confirmed_searches:
        remaining.pop("outside", None)
        remaining.pop("toolkit", None)
    miss = check_user_headers(remaining, packed, search, memo, has_toolkit)
    if miss is None:
        _confirmed_searches.add(looked_for)
        if read not in _confirmed_files:
            _confirmed_files[read] = {
                "files": [row for row in files if _is_users(search, row[0], row[1])],
                "exists": [row for row in exists if _is_users(search, row[0], row[1])],
            }
    return miss
