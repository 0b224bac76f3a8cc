"""Looking into a cache and taking things out of it: what is behind `Cache`'s public methods."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass

from ..base.files import read_file
from ..binary.symbols import readable_names
from ..request.arch import parse_arch
from ..store import eviction as upkeep
from ..store.disk import Store, totals
from ..store.entry import Damaged, Entry, is_hex
from ..store.eviction import Stored
from .explain import tool_name


@dataclass(frozen=True)
class EntryInfo:
    key: str
    name: str
    kind: str  # ptx, cubin, ltoir, fatbin or object for a compile; assembly, link or build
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


def load(store: Store, stored: Stored) -> Entry | None:
    try:
        return Entry.decode(read_file(store.path(stored.key, stored.name)), stored.key)
    except (OSError, Damaged):
        return None


def info(stored: Stored, entry: Entry) -> EntryInfo:
    meta = entry.meta
    tools = dict.fromkeys(f"{tool_name(part['tool'])} {part['version']}" for part in meta["parts"])
    name, kind, kernels = meta["request"]["name"], meta["request"]["output"], readable_names(meta["kernels"])
    return EntryInfo(stored.key, name, kind, meta["arch"], kernels, ", ".join(tools), stored.size, stored.used)


def entries(store: Store | None) -> list[EntryInfo]:
    if store is None:
        return []
    return [info(s, entry) for s in sorted(upkeep.scan(store), reverse=True) if (entry := load(store, s))]


def stats(store: Store | None, max_size: int) -> Stats:
    sizes = [stored.size for stored in upkeep.scan(store)] if store else []
    counts = totals(store.counts.lines()) if store else {}

    def under(prefix: str) -> dict[str, int]:
        return {name.removeprefix(prefix): n for name, n in sorted(counts.items()) if name.startswith(prefix)}

    return Stats(
        directory=store.directory if store else None,
        entries=len(sizes),
        size=sum(sizes),
        max_size=max_size,
        hits=counts.get("hits", 0),
        misses=sum(under("miss:").values()),
        miss_reasons=under("miss:"),
        uncached_reasons=under("uncached:"),
        seconds_saved=counts.get("saved_ms", 0) / 1000,
    )


def _remove(store: Store, victims: list[Stored], dry_run: bool) -> Removed:
    gone = [v for v in victims if dry_run or store.discard(v.key, v.name)]
    failed = len(victims) - len(gone) and sum(os.path.lexists(store.path(v.key, v.name)) for v in victims)
    if gone and not dry_run:
        upkeep.forget_size(store)
    return Removed(len(gone), sum(v.size for v in gone), [v.key for v in gone], failed)


def clear(store: Store | None, dry_run: bool) -> Removed:
    if store is None:
        return Removed(0, 0, [], 0)
    removed = _remove(store, list(upkeep.scan(store)), dry_run)
    if not dry_run:
        upkeep.sweep(store, everything=True)
    return removed


def key_prefix(text: str) -> str:
    if not text or len(text) > 64 or not is_hex(text.lower(), len(text)):
        raise ValueError(f"{text!r} is not a key or the start of one; `ptxcache list` shows them")
    return text.lower()


def prune(
    store: Store | None,
    limit: int | None,
    older_than: float | None,
    arch: str | None,
    keys: Iterable[str],
    dry_run: bool,
) -> Removed:
    prefixes = tuple(map(key_prefix, [keys] if isinstance(keys, str) else keys))
    target = None if arch is None else parse_arch(arch)
    if older_than is not None and not older_than >= 0:
        raise ValueError(f"older_than must be a number of seconds, not {older_than!r}")
    if store is None:
        return Removed(0, 0, [], 0)
    now = time.time()

    def chosen(stored: Stored) -> bool:
        if prefixes and not stored.key.startswith(prefixes):
            return False
        if older_than is not None and now - stored.used < older_than:
            return False
        if target is not None:
            entry = load(store, stored)
            return entry is not None and entry.meta["arch"] == target
        return bool(prefixes) or older_than is not None

    victims: list[Stored] = []
    rest: list[Stored] = []
    for stored in upkeep.scan(store):
        (victims if chosen(stored) else rest).append(stored)
    removed = _remove(store, victims + (upkeep.least_used(rest, limit) if limit else []), dry_run)
    if not dry_run:
        upkeep.sweep(store)
    return removed


def verify(store: Store | None, repair: bool) -> Verified:
    checked, damaged, repaired = 0, {}, 0
    for key, name in store.walk() if store else ():
        assert store is not None
        try:
            Entry.decode(read_file(store.path(key, name)), key)
        except FileNotFoundError:
            continue
        except Damaged as damage:
            damaged[store.path(key, name)] = str(damage)
            repaired += repair and store.discard(key, name)
        except OSError as error:
            damaged[store.path(key, name)] = f"it cannot be read ({error.strerror})"
        checked += 1
    if repair and store is not None:
        upkeep.forget_size(store)
        upkeep.sweep(store)
    return Verified(checked, damaged, repaired)
