"""Whether the headers that a build read are still the ones that it would read."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ..base.fingerprints import Memo, Signature, combine, file_digest, settled, signature, unchanged
from ..base.miss import Miss, Reason
from ..request.search import NOT_SEARCHED, Search
from .facts import HeaderFacts
from .listing import could_be_in
from .toolkit import toolkit_list

# For a root and a toolkit list: the root's signature, and the names in the list that it could shadow.
_could_shadow: dict[tuple[str, bytes], tuple[Signature, list[str]]] = {}


def _toolkit_names_near(root: str, packed: bytes) -> list[str]:
    """The toolkit headers that `root` could shadow: those whose first path component it has."""
    sign = signature(root)
    if sign is None:
        return []
    known = _could_shadow.get((root, packed))
    if known is not None and known[0] == sign:
        return known[1]
    root_settled = settled(sign)
    groups = toolkit_list(packed).by_first_part()
    parts = [part for part in could_be_in(root, groups) if os.path.lexists(f"{root}/{part}")]
    names = [name for part in parts for name in groups[part]]
    if root_settled:
        _could_shadow[root, packed] = sign, names
    return names


def _check_contents(facts: HeaderFacts, search: Search, skipped: Sequence[int], memo: Memo) -> Miss | None:
    files = [(root, name, digest) for root, name, digest in facts.get("files", ()) if root not in skipped]
    paths = [search.path(root, name) for root, name, _ in files]
    if not files or unchanged(paths, combine([digest for _, _, digest in files]), memo):
        return None
    for path, (_, name, recorded) in zip(paths, files, strict=True):
        current = file_digest(path)
        if current != recorded:
            return Miss(Reason.HEADER, f"`{name}` changed" if current else f"`{name}` is gone")
    return Miss(Reason.HEADER, "a header is being changed")


def _is_file(path: str) -> bool:
    # Nearly all are absent. `access` says so without the cost of an exception.
    return os.access(path, os.F_OK) and os.path.isfile(path)


def _check_search(facts: HeaderFacts, packed: bytes, search: Search, skipped: Sequence[int]) -> Miss | None:
    """Look for files that have come or gone, so that an #include would now find another."""
    for root, name, existed in facts.get("exists", ()):
        path = search.path(root, name)
        if root not in skipped and _is_file(path) != existed:
            return Miss(Reason.HEADER, f"`{name}` is gone") if existed else _new_header(path)
    already_there = facts.get("excused", ())
    for root, directory in enumerate(search.roots):
        if root in skipped or search.kinds[root] in NOT_SEARCHED:
            continue
        toolkit_names = _toolkit_names_near(directory, packed) if "toolkit" in facts else []
        for name in (*could_be_in(directory, facts.get("outside", ())), *toolkit_names):
            path = f"{directory}/{name}"
            if _is_file(path) and [root, name] not in already_there:
                return _new_header(path)
    return None


def check_user_headers(facts: HeaderFacts, packed: bytes, search: Search, memo: Memo, has_toolkit: bool) -> Miss | None:
    """Compare the user's headers, and look for new ones that the compiler would find first."""
    if not facts:
        return None
    skipped = [] if has_toolkit else facts.get("vendor", [])
    kinds = facts.get("kinds", "")
    while len(kinds) - 1 in skipped:
        kinds = kinds[:-1]
    if not search.kinds.startswith(kinds):
        return Miss(Reason.HEADER, "the include directories changed")
    return _check_contents(facts, search, skipped, memo) or _check_search(facts, packed, search, skipped)


def _new_header(path: str) -> Miss:
    return Miss(Reason.HEADER, f"`{path}` is new on the include path")
