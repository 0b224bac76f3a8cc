"""The order in which programs asked for things. It only ever saves time, so whatever is wrong with one is ignored.

In a cache, `orders/NAME` holds one process's steps as JSON, and `order-index` has a line of their short keys.
In a tier, `KEY.next` holds the keys that followed KEY, and nothing else.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any

from ..base.files import read_file, write_file
from .disk import Store
from .entry import Entry, is_hex, key_folder
from .eviction import after_write
from .journal import unseal
from .side_files import BLOCK, ORDERS, order_budget, trim

VERSION = 1
# A request as JSON. Its `key` is all that this file knows of it; jobs/orders.py knows the rest.
OrderStep = dict[str, Any]
SHORT_KEY = 8

_NEXT_HEADER = f"ptxcache-order {VERSION}"
# Only one key in so many gets a `.next` file. Its last key is one of those, so the files form a chain.
_NEXT_EVERY = 16
NEXT_LENGTH = 4 * _NEXT_EVERY
_ORDERS_PUSHED = 16


def save_order(store: Store, name: str, steps: list[OrderStep], index_words: list[str]) -> None:
    """Writes over the order of that name. `index_words` are for finding it: short keys, and targets."""
    data = json.dumps({"version": VERSION, "steps": steps}).encode()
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
    if name.endswith("0"):  # names are random, so this looks at the folder for one order in 16
        trim(os.path.dirname(path), order_budget(store.max_size))
    after_write(store)


def load_order(store: Store, name: str) -> list[OrderStep]:
    """Nothing for another user's: an order names options and paths for a compiler."""
    path = f"{store.root}/{ORDERS}/{name}"
    try:
        if not is_hex(name, 32) or (hasattr(os, "geteuid") and os.lstat(path).st_uid != os.geteuid()):
            return []
        order = json.loads(read_file(path))
        is_sound = order["version"] == VERSION and all(is_hex(step["key"], 64) for step in order["steps"])
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return []
    steps: list[OrderStep] = order["steps"] if is_sound else []
    return steps


def orders_with(store: Store, index: bytes, key: str) -> Iterator[list[OrderStep]]:
    """The orders that may have a key, newest first. `index` is the raw `order_index`."""
    seen = set()
    end = len(index)
    while (at := index.rfind(f" {key[:SHORT_KEY]} ".encode(), 0, end)) >= 0:
        end = index.rfind(b"\n", 0, at) + 1
        name = (unseal(index[end:].partition(b"\n")[0]) or "")[:32]
        if name not in seen:
            seen.add(name)
            yield load_order(store, name)


def stored_orders(store: Store) -> list[list[OrderStep]]:
    """The latest ones, oldest first."""
    names = dict.fromkeys(line[:32] for line in reversed(store.order_index.lines()))
    return [load_order(store, name) for name in reversed(list(names)[:_ORDERS_PUSHED])]


def newest_entry(store: Store, key: str) -> Entry:
    """Raises IndexError if there is none."""
    return Entry.decode(read_file(store.path(key, store.names(key)[0])), key)


def next_path(key: str) -> str:
    return f"{key_folder(key)}.next"


def next_files(keys: list[str]) -> dict[str, bytes]:
    """An order as a tier has it: each file's path and contents."""
    return {
        next_path(keys[at]): "\n".join([_NEXT_HEADER, *keys[at + 1 : at + 1 + NEXT_LENGTH], ""]).encode()
        for at in range(0, len(keys) - 1, _NEXT_EVERY)
    }


def keys_in_next_file(data: bytes) -> list[str]:
    header, *keys = data[: 100 * NEXT_LENGTH].decode("latin-1").splitlines() or [""]
    return [key for key in keys[:NEXT_LENGTH] if is_hex(key, 64)] if header == _NEXT_HEADER else []
