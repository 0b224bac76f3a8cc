"""Looking into a cache and taking things out of it: what is behind `Cache`'s public methods."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..base.files import read_file
from ..binary.symbols import readable_names
from ..request.arch import parse_arch
from ..store import eviction
from ..store.disk import Store, disk_size
from ..store.entry import BadEntry, Damaged, Entry, NotUnderstood, is_hex, key_folder
from ..store.eviction import Stored
from ..store.journal import totals
from ..store.record import tools_of
from ..store.shapes import can_be_described
from ..store.shared.directory import DirectoryTier
from ..store.shared.tier import LocalTier
from ..store.side_files import largest_side_size, remove_unused_side_files, side_size


@dataclass(frozen=True)
class EntryInfo:
    key: str
    name: str
    kind: str  # ptx, cubin, ltoir, fatbin or object for a compile; assembly, link or build; bytes for `cached`
    arch: str
    kernels: list[str]
    toolchain: str
    size: int  # on disk
    last_used: float


@dataclass(frozen=True)
class Stats:
    directory: str | None
    entries: int
    size: int
    max_size: int
    hits: int
    misses: int
    miss_reasons: dict[str, int]
    uncached_reasons: dict[str, int]
    seconds_saved: float


@dataclass(frozen=True)
class Removed:
    entries: int
    size: int
    keys: list[str]
    failed: int  # entries that this user may not remove


@dataclass(frozen=True)
class Verified:
    checked: int
    damaged: dict[str, str]  # path -> what is wrong
    repaired: int


def as_tier(store: Store) -> LocalTier:
    """The cache directory as a tier, so that it can be inspected in the same way as a bundle or a shared directory."""
    return DirectoryTier(store.directory)


def stored_in(place: LocalTier, prefix: str = "") -> list[Stored]:
    """The entries whose keys start with `prefix`, the last used first."""
    found = []
    for key, name in place.walk(prefix):
        try:
            size, used = place.stat(f"{key_folder(key)}/{name}")
        except OSError:
            continue
        found.append(Stored(used, key, name, disk_size(size)))
    return sorted(found, reverse=True)


def load(place: LocalTier, stored: Stored) -> Entry | None:
    try:
        return Entry.decode(place.get(f"{key_folder(stored.key)}/{stored.name}") or b"", stored.key)
    except (OSError, BadEntry):
        return None


def info(stored: Stored, entry: Entry) -> EntryInfo:
    record = entry.record
    return EntryInfo(
        key=stored.key,
        name=record["request"]["name"],
        kind=record["request"]["output"],
        arch=record["arch"],
        kernels=readable_names(record["kernels"]),
        toolchain=tools_of(record),
        size=stored.size,
        last_used=stored.used,
    )


def entries(place: LocalTier) -> Iterator[EntryInfo]:
    """The tier's entries, the most recently used first. Each is read only when the iterator reaches it."""
    for stored in stored_in(place):
        entry = load(place, stored)
        if entry is not None and can_be_described(entry.record):
            yield info(stored, entry)


def counts_under(counts: dict[str, int], prefix: str) -> dict[str, int]:
    return {name.removeprefix(prefix): number for name, number in sorted(counts.items()) if name.startswith(prefix)}


def stats(store: Store) -> Stats:
    sizes = [stored.size for stored in eviction.scan(store)]
    counts = totals(store.counts.lines())
    return Stats(
        directory=store.directory if store.keeps_entries else None,
        entries=len(sizes),
        size=sum(sizes) + side_size(store.root),
        max_size=store.max_size,
        hits=counts.get("hits", 0),
        misses=sum(counts_under(counts, "miss:").values()),
        miss_reasons=counts_under(counts, "miss:"),
        uncached_reasons=counts_under(counts, "uncached:"),
        seconds_saved=counts.get("saved_ms", 0) / 1000,
    )


def _remove(store: Store, victims: list[Stored], dry_run: bool) -> Removed:
    gone = []
    failed = 0
    for victim in victims:
        if dry_run or store.discard(victim.key, victim.name):
            gone.append(victim)
        elif os.path.lexists(store.path(victim.key, victim.name)):
            failed += 1
    if gone and not dry_run:
        eviction.forget_size(store)
    return Removed(len(gone), sum(victim.size for victim in gone), [victim.key for victim in gone], failed)


def clear(store: Store, dry_run: bool) -> Removed:
    removed = _remove(store, list(eviction.scan(store)), dry_run)
    if store.keeps_entries and not dry_run:
        eviction.sweep(store, everything=True)
    return removed


def key_prefix(text: str) -> str:
    if not text or len(text) > 64 or not is_hex(text.lower(), len(text)):
        raise ValueError(f"{text!r} is not a key or the start of one; `ptxcache list` shows them")
    return text.lower()


def prune(
    store: Store, limit: int, older_than: float | None, arch: str | None, keys: Iterable[str], dry_run: bool
) -> Removed:
    """See `Cache.prune`. A `limit` of 0 means no limit."""
    prefixes = tuple(map(key_prefix, [keys] if isinstance(keys, str) else keys))
    target = None if arch is None else parse_arch(arch)
    if older_than is not None and not older_than >= 0:
        raise ValueError(f"older_than must be a number of seconds, not {older_than!r}")
    now = time.time()
    place = as_tier(store)

    def chosen(stored: Stored) -> bool:
        if prefixes and not stored.key.startswith(prefixes):
            return False
        if older_than is not None and now - stored.used < older_than:
            return False
        if target is not None:
            entry = load(place, stored)
            return entry is not None and entry.record["arch"] == target
        return bool(prefixes) or older_than is not None

    victims: list[Stored] = []
    rest: list[Stored] = []
    for stored in eviction.scan(store):
        (victims if chosen(stored) else rest).append(stored)
    if older_than is not None and not (prefixes or target or dry_run):
        remove_unused_side_files(store.root, older_than)
        eviction.forget_size(store)
    if limit:
        side = side_size(store.root, None if dry_run else limit)
        victims += eviction.least_used(rest, limit - min(side, largest_side_size(limit)))
    removed = _remove(store, victims, dry_run)
    if not dry_run:
        eviction.sweep(store)
    return removed


def verify(store: Store, repair: bool) -> Verified:
    checked = repaired = 0
    damaged = {}
    for key, name in store.walk():
        path = store.path(key, name)
        try:
            Entry.decode(read_file(path), key)
        except (FileNotFoundError, NotUnderstood):
            continue
        except Damaged as damage:
            damaged[path] = str(damage)
            if repair and store.discard(key, name):
                repaired += 1
        except OSError as error:
            damaged[path] = f"it cannot be read ({error.strerror})"
        checked += 1
    if repair:
        eviction.forget_size(store)
        eviction.sweep(store)
    return Verified(checked, damaged, repaired)
