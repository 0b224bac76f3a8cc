"""The cache's memory of what it built and missed lately, from which a miss is explained."""

from __future__ import annotations

import contextlib
import json
import time
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, NotRequired, TypedDict

from ..base import log
from ..base.config import settings
from ..base.keys import BUILD, TEXT, Description, key_of
from ..base.miss import Miss, Reason
from ..store.disk import Store
from ..store.entry import BadEntry, Entry, is_hex, key_folder, peek_record
from ..store.journal import verified_line
from ..store.shared.directory import DirectoryTier
from .counters import count
from .explain import Neighbour, explain_absence, title

if TYPE_CHECKING:
    from ..store.shared.shared_cache import SharedCache
    from ..store.shared.tier import LocalTier

# Every miss pays for reading this many recent entries with each tag.
_PER_TAG = 3
# A frozen miss searches further, but must not take minutes in a huge cache.
_SEARCHED = 5000


class MissEvent(TypedDict):
    """A line of `ptxcache explain`."""

    time: float
    key: str
    name: str
    kernels: NotRequired[list[str]]
    output: str
    arch: str
    kind: str  # the reason under which `ptxcache stats` counts the event
    reason: str


def _tags(request: Description) -> list[str]:
    """Short hashes that similar requests share, the most similar first."""
    source, target = request["source"], [request["output"], request["arch"]]
    return [
        key_of(same_kind=(source, *target))[:10],
        key_of(source=(source,))[:10],
        key_of(kernel=(*request.get("kernels", ())[:1], request["name"], *target, *request["options"]))[:10],
        key_of(name=(request["name"], *target, *request["options"]))[:10],
    ]


def remember_entry(store: Store, entry: Entry) -> None:
    if entry.record["request"]["output"] not in (BUILD, TEXT):
        store.recent.append(" ".join([entry.record["key"], *_tags(entry.record["request"])]))


def _remember(store: Store, key: str, request: Description, kind: str, text: str) -> None:
    event: MissEvent = {
        "time": round(time.time(), 3),
        "key": key,
        "name": request["name"][:200],
        "kernels": [name[:200] for name in request.get("kernels", ())[:8]],
        "output": request["output"],
        "arch": request["arch"],
        "kind": kind,
        "reason": text[:2000],
    }
    store.misses.append(json.dumps(event))


def remember_miss(store: Store, key: str, request: Description, miss: Miss, compiler: str) -> None:
    count(store, f"miss:{miss.reason} 1 by:{compiler}:misses 1", settings())
    _remember(store, key, request, miss.reason, miss.text)


def remember_not_cached(store: Store, name: str, kind: str, text: str) -> None:
    """Count and log a compile that bypassed the cache, and was left to the framework or the real compiler."""
    count(store, f"uncached:{kind} 1", settings())
    _remember(
        store, "", {"name": name, "output": "", "arch": "", "source": "", "options": []}, kind, f"not stored: {text}"
    )
    log.trace(f"not stored: {name}: {text}")


def remember_build(store: Store, entry: Entry) -> None:
    """Count and log a new result if it was not stored."""
    key, request = entry.record["key"], entry.record["request"]
    if not store.keeps_entries:
        count(store, "uncached:bypassed 1", settings())
    elif entry.not_stored is not None:
        count(store, f"uncached:{entry.not_stored.reason} 1", settings())
        _remember(store, key, request, entry.not_stored.reason, f"not stored: {entry.not_stored.text}")
        log.trace(f"not stored: {title(request)}: {entry.not_stored.text}")


def latest_events(store: Store) -> list[MissEvent]:
    """Newest first."""
    return [json.loads(line) for line in reversed(store.misses.lines())]


def _keys_tagged(journal: bytes, tag: str) -> Iterator[str]:
    """Newest first."""
    end = len(journal)
    while (at := journal.rfind(f" {tag} ".encode(), 0, end)) >= 0:
        end = journal.rfind(b"\n", 0, at) + 1
        line = journal[end : end + 200].partition(b"\n")[0]
        key = (verified_line(line) or "")[:64]
        if is_hex(key, 64):
            yield key


def _source_of(place: LocalTier, path: str) -> bytes:
    try:
        return Entry.decode(place.get(path) or b"").source()
    except (OSError, BadEntry, zlib.error):
        return b""


def _neighbours(place: LocalTier, candidates: Iterable[tuple[str, str]] | None = None) -> Iterator[Neighbour]:
    """The given candidates in a tier, or all of the tier's entries if none are given."""
    try:
        for key, name in islice(place.walk() if candidates is None else candidates, _SEARCHED):
            path = f"{key_folder(key)}/{name}"
            try:
                with place.open(path) as file:
                    record = peek_record(file)
            except (OSError, BadEntry):
                continue
            yield Neighbour(record, partial(_source_of, place, path))
    except OSError:
        return


def _neighbours_in(shared: SharedCache) -> Iterator[Neighbour]:
    with contextlib.suppress(OSError):
        if shared.local is not None:
            yield from _neighbours(shared.local)


def why_absent(
    key: str, request: Description, source: bytes, store: Store, tiers: Iterable[SharedCache] | None
) -> Miss:
    """Why there is no candidate at all for a key. Given `tiers`, search those and the whole cache."""
    journal = store.recent.raw()
    if key.encode() in journal:
        return Miss(Reason.EVICTED, "it was evicted or removed")
    similar = [other for tag in _tags(request) for other in islice(_keys_tagged(journal, tag), _PER_TAG)]
    newest = ((other, name) for other in dict.fromkeys(similar) for name in store.names(other)[:1])
    here = DirectoryTier(store.directory)
    searches = [_neighbours(here, newest)]
    if tiers is not None:
        searches += [_neighbours(here), *map(_neighbours_in, tiers)]
    return explain_absence(request, source, chain(*searches))
