"""What is recorded about the headers that a build read. `watch.py` writes it, and `check.py` checks it."""

# No `from __future__ import annotations` here: with it, a TypedDict adds milliseconds to every import.
from typing import TypedDict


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
    # The field's name is part of the entry format.
    excused: list[list[int | str]]
    # The roots that were the toolkit's own directories. A machine with no toolkit need not have them.
    vendor: list[int]
    # If the code computes with a path that the source spells: the digest of the source, paths and all.
    spelled: str
    # Digests of the `ToolkitList`, of those headers' contents, and of which probed names exist.
    toolkit: tuple[str, str, str]
