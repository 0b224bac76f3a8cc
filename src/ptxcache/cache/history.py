"""The cache's memory of what it built and missed lately, from which a miss is explained."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from ..base.files import read_file
from ..request.compile import Json, key_of
from ..store.disk import Store
from ..store.entry import Damaged, Entry, is_hex
from ..store.journal import unseal
from .explain import Miss, nearest

if TYPE_CHECKING:
    from ..store.shared.tier import Tier

# Every miss pays for reading this many relatives.
_RELATIVES = 3
# A frozen miss searches further, but must not take minutes in a huge cache.
_SEARCHED = 5000


def _marks(described: Json) -> list[str]:
    """What relatives share, the closest first."""
    source, name, rest = described["source"], described["name"], [described["output"], described["arch"]]
    return [
        key_of(same_kind=(source, *rest))[:10],
        key_of(source=(source,))[:10],
        key_of(name=(name, *rest, *described["options"]))[:10],
    ]


def remember_entry(store: Store, entry: Entry) -> None:
    if entry.meta["request"]["output"] != "build":
        store.recent.append(" ".join([entry.meta["key"], *_marks(entry.meta["request"])]))


def _remember(store: Store, key: str, described: Json, miss: Miss, counter: str, prefix: str) -> None:
    store.counts.append(f"{counter}:{miss.kind} 1")
    fields = {field: described[field][:200] for field in ("name", "output", "arch")}
    fields |= {
        "time": round(time.time(), 3),
        "key": key,
        "kind": miss.kind,
        "reason": prefix + miss.text[:2000],
    }
    store.misses.append(json.dumps(fields))


def remember_miss(store: Store | None, key: str, described: Json, miss: Miss) -> None:
    if store is not None:
        _remember(store, key, described, miss, "miss", "")


def remember_refusal(store: Store, key: str, described: Json, refusal: Miss) -> None:
    _remember(store, key, described, refusal, "uncached", "not stored: ")


def latest_misses(store: Store | None) -> list[Json]:
    """Newest first."""
    return [json.loads(line) for line in reversed(store.misses.lines())] if store else []


def _keys_marked(journal: bytes, mark: str) -> Iterator[str]:
    end = len(journal)
    while (at := journal.rfind(f" {mark} ".encode(), 0, end)) >= 0:
        end = journal.rfind(b"\n", 0, at) + 1
        key = (unseal(journal[end : end + 200].partition(b"\n")[0]) or "")[:64]
        if is_hex(key, 64):
            yield key


def _requests(raws: Iterator[bytes]) -> Iterator[Json]:
    for raw in raws:
        try:
            yield Entry.decode(raw).meta["request"]
        except Damaged:
            continue


def _read(store: Store, found: Iterator[tuple[str, str]]) -> Iterator[bytes]:
    for key, name in found:
        try:
            yield read_file(store.path(key, name))
        except OSError:
            continue


def absent(key: str, described: Json, store: Store | None, tiers: list[Tier] | None) -> Miss:
    """Why there is no candidate at all for a key. Given `tiers`, search those and the whole cache."""
    others: list[Json] = []
    try:
        if store is not None:
            journal = store.recent.raw()
            if key.encode() in journal:
                return Miss("evicted", "it was evicted or removed")
            relatives = [
                found for mark in _marks(described) for found in islice(_keys_marked(journal, mark), _RELATIVES)
            ]
            newest = ((found, name) for found in dict.fromkeys(relatives) for name in store.names(found)[:1])
            others += _requests(_read(store, newest))
            if tiers is not None:
                others += _requests(_read(store, islice(store.walk(), _SEARCHED)))
    except OSError:
        pass
    for tier in tiers or ():
        others += _requests(islice(tier.everything(), _SEARCHED))
    return nearest(described, [other for other in others if other["output"] != "build"])
