"""Rules out most of a long list of header names with one look at a directory."""

from __future__ import annotations

import os
from collections.abc import Collection
from itertools import islice

# Up to this many names, asking for each is as cheap as listing the directory.
_FEW_NAMES = 16
# A directory with more entries is not listed, so that a crowded one cannot slow a hit.
_MOST_ENTRIES = 1000


def _entries(directory: str) -> set[str] | None:
    """In lower case, since some file systems ignore case. None if there is no whole list to be had."""
    try:
        with os.scandir(directory) as found:
            names = [entry.name for entry in islice(found, _MOST_ENTRIES + 1)]
    except (FileNotFoundError, NotADirectoryError):
        return set()
    except OSError:  # a directory can be searchable but not readable
        return None
    if len(names) > _MOST_ENTRIES:
        return None
    return {".", "..", *(name.lower() for name in names)}


def could_be_in(directory: str, names: Collection[str]) -> list[str]:
    """The names that `directory` may hold. Those left out are certain not to be there."""
    entries = _entries(directory) if len(names) > _FEW_NAMES else None
    if entries is None:
        return list(names)
    # File systems differ on which names beyond ASCII are the same, so those always stay in.
    return [
        name for name in names if name.partition("/")[0].lower() in entries or not name.isascii() or name[:1] == "/"
    ]
