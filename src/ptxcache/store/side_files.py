"""What a cache directory holds besides entries: the memo (`notes/`), precompiled headers (`pch/`),
programs' orders (`orders/`) and copies of bundles (`bundles/`).

All are about this machine, only save time, and never go into a bundle or a shared tier.
"""

from __future__ import annotations

import os
from zlib import crc32

from ..base.files import is_older, list_folder, read_or_empty, remove, touch, write_file
from .entry import is_hex

BLOCK = 4096
BUNDLES = "bundles"
ORDERS = "orders"
# The folder for the launcher's scripts. It is beside the `ROOT` folder, not inside it.
LAUNCHERS = "launchers"
# This much of the memo does not count towards the size limit, so that even a tiny cache can have hits.
_FREE_MEMO = 64 * BLOCK
_LARGEST_MEMO = 16 << 20


def memo_budget(max_size: int) -> int:
    return max(_FREE_MEMO, min(max_size // 16, _LARGEST_MEMO)) if max_size else _LARGEST_MEMO


def pch_budget(max_size: int) -> int:
    return max_size // 4 if max_size else 4 << 30


def bundle_budget(max_size: int) -> int:
    return max_size // 2 if max_size else 16 << 30


def order_budget(max_size: int) -> int:
    return min(max_size // 16, _LARGEST_MEMO) if max_size else _LARGEST_MEMO


# The folders whose files all count towards the size limit, and the share of it that each may take.
BUDGETS = {"pch": pch_budget, BUNDLES: bundle_budget, ORDERS: order_budget}


def largest_side_size(max_size: int) -> int:
    return memo_budget(max_size) - _FREE_MEMO + sum(budget(max_size) for budget in BUDGETS.values())


def trim(folder: str, budget: int | None = None) -> int:
    """Remove the least recently used files until the rest fit `budget`. Returns the size of the rest."""
    files = []
    for name in list_folder(folder):
        if not is_hex(name.removesuffix(".pch"), 32):  # not a name that we make
            continue
        try:
            status = os.stat(f"{folder}/{name}")
        except OSError:
            continue
        files.append((status.st_mtime, name, (status.st_size // BLOCK + 1) * BLOCK))
    total = sum(size for _, _, size in files)
    for _, name, size in sorted(files):
        if budget is not None and total > budget and remove(f"{folder}/{name}"):
            total -= size
    return total


def remove_unused_side_files(root: str, seconds: float) -> None:
    """Remove the side files, except the memo's, that have not been used for `seconds`."""
    for folder in BUDGETS:
        for name in list_folder(f"{root}/{folder}"):
            path = f"{root}/{folder}/{name}"
            if is_hex(name.removesuffix(".pch"), 32) and is_older(path, seconds):
                remove(path)


def side_size(root: str, trim_for: int | None = None) -> int:
    """What the side files add to a cache's size. With `trim_for`, they are first cut to their shares of that limit."""
    memo = trim(f"{root}/notes", None if trim_for is None else memo_budget(trim_for))
    others = [trim(f"{root}/{name}", None if trim_for is None else share(trim_for)) for name, share in BUDGETS.items()]
    return max(0, memo - _FREE_MEMO) + sum(others)


class DiskMemo:
    """A `Memo` with one file for each value."""

    def __init__(self, root: str, max_size: int = 0) -> None:
        self._root = root
        self._max_size = max_size
        self._known: dict[str, bytes] = {}

    def get(self, name: str) -> bytes | None:
        if name not in self._known:
            path = f"{self._root}/notes/{name}"
            raw = read_or_empty(path)
            if raw[:8] != b"%08x" % crc32(name.encode() + raw[8:]):
                return None
            touch(path)
            self._known[name] = raw[8:]
        return self._known[name]

    def put(self, name: str, value: bytes) -> None:
        self._known[name] = value
        sealed = b"%08x%s" % (crc32(name.encode() + value), value)
        try:
            write_file(f"{self._root}/notes/{name}", sealed, f"{self._root}/tmp")
        except OSError:
            return
        if name.endswith("0"):  # names are hashes, so the folder is trimmed once in 16 writes
            trim(f"{self._root}/notes", memo_budget(self._max_size))


class ReadOnlyMemo(DiskMemo):
    """Reads the memo on disk, but keeps new values only in memory."""

    def put(self, name: str, value: bytes) -> None:
        self._known[name] = value
