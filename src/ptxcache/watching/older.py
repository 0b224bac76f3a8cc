"""What releases before 0.4.0 stored about a compile's headers, in today's form."""

from __future__ import annotations

import json
import zlib
from typing import Any

from ..base.fingerprints import content_digest, file_digest
from ..request.search import NO_ROOT, NOT_SEARCHED, Search
from .compare import by_folder
from .facts import File, Files

# `kinds` has a letter for each root, and the other fields refer to a root by its number:
#   files    (root, name, digest) of each of the user's headers
#   exists   (root, name, whether it was there) for other places that the search depended on
#   outside  names that were in none of the user's roots, apart from the (root, name) pairs in `excused`
#   vendor   the roots that were the toolkit's own
#   toolkit  three digests, of which the second is that of the toolkit's and the system's headers
OlderFacts = dict[str, Any]


def toolkit_names(facts: OlderFacts, packed: bytes) -> tuple[list[list[str]], list[str]]:
    """The headers that were read under each of the compiler's own directories, and those only asked about."""
    if "toolkit" not in facts:
        return [], []
    read, asked_about = json.loads(zlib.decompressobj().decompress(packed, 64 << 20))
    return read, asked_about


def toolkit_paths(facts: OlderFacts, packed: bytes, roots: list[str]) -> list[str]:
    read, _ = toolkit_names(facts, packed)
    return [f"{root}/{name}" for root, names in zip(roots, read, strict=False) for name in names]


def toolkit_is_unchanged(facts: OlderFacts, packed: bytes, roots: list[str]) -> bool:
    digests = " ".join(file_digest(path) or "-" for path in toolkit_paths(facts, packed, roots))
    return "toolkit" not in facts or content_digest(digests.encode()) == facts["toolkit"][1]


def users_files(facts: OlderFacts, packed: bytes, search: Search) -> Files:
    kinds = facts.get("kinds", "")
    anchors = dict(enumerate(Search(kinds, [""] * len(kinds), []).anchors())) | {NO_ROOT: "/"}
    vendor = {anchors[root] for root in facts.get("vendor", ())}
    files: list[File] = [(anchors[root], name, "text", digest, True) for root, name, digest in facts.get("files", ())]
    files += [(anchors[root], name, "file", "", False) for root, name, there in facts.get("exists", ()) if there]
    absent = [(anchors[root], name) for root, name, there in facts.get("exists", ()) if not there]
    read, asked_about = toolkit_names(facts, packed)
    outside = [*facts.get("outside", ()), *asked_about, *(name for names in read for name in names)]
    excused = {(anchors[root], name) for root, name in facts.get("excused", ())}
    searched = [anchor for anchor in search.anchors() if anchor[0] not in NOT_SEARCHED]
    absent += [(anchor, name) for anchor in searched for name in outside if (anchor, name) not in excused]
    roots = {anchor for anchor, _ in absent} - vendor
    return {
        "files": [file for file in files if file[0] not in vendor],
        "absent": {root: by_folder(name for anchor, name in absent if anchor == root) for root in roots},
    }
