"""Whether what a build read still holds. `includes.py` writes these facts down.

The facts (`reads`) are a JSON object; a place in it is (root number, name), with root -1 for an
absolute path:

    kinds     the kinds of the roots that the places refer to
    files     [root, name, digest] for each of the user's headers that was read
    exists    [root, name, true or false] for each other place that the search depended on
    outside   names that were looked for and are in none of the user's roots
    excused   [root, name] that is there although it is `outside` or a toolkit header's name
    vendor    roots that were the toolkit's own directories
    toolkit   digests of: the list of toolkit headers, their contents, and which probed names exist

The toolkit list is long, so it is kept apart, compressed, and looked at once a process.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Sequence

from ..base.fingerprints import Notes, Signature, combine, file_digest, settled, signature, unchanged
from ..base.quick import parse_json
from ..cache.explain import Miss
from ..request.compile import Json, Search

_toolkits_checked: set[tuple[object, ...]] = set()
_toolkit_lists: dict[str, tuple[list[list[str]], list[str]]] = {}
_first_parts: dict[str, dict[str, list[str]]] = {}
_overlaps: dict[tuple[str, str], tuple[Signature, list[str]]] = {}


def toolkit_list(packed: bytes) -> tuple[list[list[str]], list[str]]:
    """The headers read under each toolkit root, and the names that were only probed for."""
    read, probed = parse_json(zlib.decompressobj().decompress(packed, 64 << 20))
    return read, probed


def toolkit_paths(read: list[list[str]], probed: list[str], roots: Sequence[str]) -> tuple[list[str], str]:
    """The files to compare, and a digest of which probed names the toolkit has."""
    paths = [f"{root}/{name}" for root, names in zip(roots, read, strict=False) for name in names]
    found = [name for name in probed if any(os.path.exists(f"{root}/{name}") for root in roots)]
    return paths, combine(found)[:8]


def _list_of(reads: Json, packed: bytes) -> tuple[list[list[str]], list[str]]:
    known = _toolkit_lists.get(reads["toolkit"][0])
    if known is None:
        known = _toolkit_lists[reads["toolkit"][0]] = toolkit_list(packed)
    return known


def check_toolkit(reads: Json, packed: bytes, roots: Sequence[str], notes: Notes | None) -> Miss | None:
    """Compare the toolkit's and the system's headers, unless this process already has."""
    if "toolkit" not in reads:
        return None
    subject = (*reads["toolkit"], id(notes), *roots)
    if subject not in _toolkits_checked:
        if not toolkit_holds(reads, packed, roots, notes):
            return Miss("toolkit", "the toolkit's or the system's headers changed")
        _toolkits_checked.add(subject)
    return None


def toolkit_holds(reads: Json, packed: bytes, roots: Sequence[str], notes: Notes | None) -> bool:
    paths, found = toolkit_paths(*_list_of(reads, packed), roots)
    return found == reads["toolkit"][2] and unchanged(paths, reads["toolkit"][1], notes)


def by_first_part(read: list[list[str]], probed: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for names in (*read, probed):
        for name in names:
            groups.setdefault(name.partition("/")[0], []).append(name)
    return groups


def _toolkit_names_near(root: str, reads: Json, packed: bytes) -> list[str]:
    """The toolkit headers that `root` could shadow: those whose first path part it has."""
    sign, list_id = signature(root), reads["toolkit"][0]
    if sign is None:
        return []
    known = _overlaps.get((root, list_id))
    if known is not None and known[0] == sign:
        return known[1]
    if list_id not in _first_parts:
        _first_parts[list_id] = by_first_part(*_list_of(reads, packed))
    trusted = settled(sign)
    names = [n for part, group in _first_parts[list_id].items() if os.path.lexists(f"{root}/{part}") for n in group]
    if trusted:
        _overlaps[root, list_id] = sign, names
    return names


def check_user(reads: Json, packed: bytes, search: Search, notes: Notes | None, no_toolkit: bool) -> Miss | None:
    """Compare the user's headers, and look for new ones that the compiler would find first."""
    if not reads:
        return None
    roots, kinds = search.roots, reads.get("kinds", "")
    skipped = reads.get("vendor", ()) if no_toolkit else ()
    while len(kinds) - 1 in skipped:
        kinds = kinds[:-1]
    if not search.kinds.startswith(kinds):
        return Miss("header", "the include directories changed")

    def path_of(root: int, name: str) -> str:
        return name if root < 0 else f"{roots[root]}/{name}"

    files = [row for row in reads.get("files", ()) if row[0] not in skipped]
    if files and not unchanged([path_of(r, n) for r, n, _ in files], combine([row[2] for row in files]), notes):
        for root, name, was in files:
            if (now := file_digest(path_of(root, name))) != was:
                return Miss("header", f"`{name}` changed" if now else f"`{name}` is gone")
        return Miss("header", "a header is being changed")
    for root, name, existed in reads.get("exists", ()):
        if root not in skipped and os.path.isfile(path_of(root, name)) != existed:
            return Miss("header", f"`{name}` is gone") if existed else _new_header(path_of(root, name))
    outside, excused = reads.get("outside", ()), reads.get("excused", ())
    for index, root in enumerate(roots):
        if index not in skipped and search.kinds[index] != "p":
            for name in (*outside, *(_toolkit_names_near(root, reads, packed) if "toolkit" in reads else ())):
                if os.path.isfile(f"{root}/{name}") and [index, name] not in excused:
                    return _new_header(f"{root}/{name}")
    return None


def _new_header(path: str) -> Miss:
    return Miss("header", f"`{path}` is new on the include path")
