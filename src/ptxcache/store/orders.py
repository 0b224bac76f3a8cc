"""Stored orders: the sequences in which earlier processes made their requests, which cache/ahead/ uses to look ahead.

An order only saves time, so one that is damaged is ignored.

In a cache, `orders/NAME` holds one process's requests as JSON, and `order-index` has a line with their short keys. In a
tier, `KEY.next` holds only the keys that followed KEY.
"""

from __future__ import annotations

import json
import os
from collections import ChainMap
from collections.abc import Iterator
from typing import Any

from ..base.files import read_file, write_file
from ..base.text import as_bytes, as_text
from .disk import Store
from .entry import Entry, is_hex, key_folder
from .eviction import after_write
from .journal import verified_line
from .side_files import BLOCK, ORDERS, order_budget, trim

# Version 2 has each in-memory header once, under "texts". In memory, every item has those that it needs.
VERSION = 2
# One request in an order, as JSON. This module reads only its `key`; jobs/orders.py defines the other fields.
# On disk, an order's items are under the name "steps".
OrderItem = dict[str, Any]
SHORT_KEY = 8

_NEXT_HEADER = "ptxcache-order 1"
# Only every 16th key gets a `.next` file. A full file's last key has a file of its own, so the files form a chain.
_NEXT_EVERY = 16
NEXT_LENGTH = 4 * _NEXT_EVERY
_ORDERS_PUSHED = 16


def save_order(store: Store, name: str, items: list[OrderItem], index_words: list[str]) -> None:
    """Store an order, replacing any with the same name. `index_words` are the short keys and targets to find it by."""
    texts = {digest: as_text(text) for digest, text in ChainMap(*(item.pop("texts", {}) for item in items)).items()}
    data = json.dumps({"version": VERSION, "steps": items, "texts": texts}).encode()
    path = f"{store.root}/{ORDERS}/{name}"
    if not store.keeps_entries or len(data) + BLOCK > order_budget(store.max_size):
        return
    try:
        growth = len(data) - os.path.getsize(path) if os.path.exists(path) else len(data) + BLOCK
        write_file(path, data, f"{store.root}/tmp")
    except OSError:
        return
    store.order_index.append(" ".join([name, *index_words]))
    store.ledger.append(f"bytes {growth}")
    if name.endswith("0"):  # names are random, so the folder is trimmed for one order in 16
        trim(os.path.dirname(path), order_budget(store.max_size))
    after_write(store)


def load_order(store: Store, name: str) -> list[OrderItem]:
    """An order's items.

    Another user's order reads as empty, because an order holds options and paths for a compiler.
    """
    path = f"{store.root}/{ORDERS}/{name}"
    try:
        if not is_hex(name, 32) or (hasattr(os, "geteuid") and os.lstat(path).st_uid != os.geteuid()):
            return []
        order = json.loads(read_file(path))
        is_sound = order["version"] in (1, VERSION) and all(is_hex(item["key"], 64) for item in order["steps"])
        texts = {digest: as_bytes(text) for digest, text in order.get("texts", {}).items()}
        for item in order["steps"]:
            item["texts"] = texts
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return []
    items: list[OrderItem] = order["steps"] if is_sound else []
    return items


def orders_with(store: Store, index: bytes, key: str) -> Iterator[list[OrderItem]]:
    """The orders that may contain `key`, newest first. `index` is the raw `order_index`."""
    seen = set()
    end = len(index)
    while (at := index.rfind(f" {key[:SHORT_KEY]} ".encode(), 0, end)) >= 0:
        end = index.rfind(b"\n", 0, at) + 1
        name = (verified_line(index[end:].partition(b"\n")[0]) or "")[:32]
        if name not in seen:
            seen.add(name)
            yield load_order(store, name)


def stored_orders(store: Store) -> list[list[OrderItem]]:
    """The most recent orders, oldest first."""
    names = dict.fromkeys(line[:32] for line in reversed(store.order_index.lines()))
    return [load_order(store, name) for name in reversed(list(names)[:_ORDERS_PUSHED])]


def newest_entry(store: Store, key: str) -> Entry:
    """The newest entry under `key`. Raises IndexError if there is none."""
    return Entry.decode(read_file(store.path(key, store.names(key)[0])), key)


def next_path(key: str) -> str:
    return f"{key_folder(key)}.next"


def next_files(keys: list[str]) -> dict[str, bytes]:
    """The `.next` files that represent an order in a tier: each file's path and contents."""
    return {
        next_path(keys[at]): "\n".join([_NEXT_HEADER, *keys[at + 1 : at + 1 + NEXT_LENGTH], ""]).encode()
        for at in range(0, len(keys) - 1, _NEXT_EVERY)
    }


def keys_in_next_file(data: bytes) -> list[str]:
    header, *keys = data[: 100 * NEXT_LENGTH].decode("latin-1").splitlines() or [""]
    return [key for key in keys[:NEXT_LENGTH] if is_hex(key, 64)] if header == _NEXT_HEADER else []
