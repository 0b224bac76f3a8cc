"""Looking into a cache and taking things out of it: what is behind `Cache`'s public methods."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..base.files import read_file
from ..base.threads import run_all
from ..binary.symbols import readable_names
from ..errors import Error
from ..request.arch import parse_arch
from ..store import eviction
from ..store.disk import Store, disk_size
from ..store.entry import REVOKED, BadEntry, Damaged, Entry, NotUnderstood, is_hex, key_folder
from ..store.eviction import Stored
from ..store.journal import totals
from ..store.record import tools_of
from ..store.shapes import can_be_described
from ..store.shared.directory import DirectoryTier
from ..store.shared.listed import ListedTier
from ..store.shared.tier import LocalTier
from ..store.side_files import largest_side_size, remove_unused_side_files, side_size
from ..store.unsent import notes_in

THREADS = 16  # for requests to a cloud store


@dataclass(frozen=True)
class EntryInfo:
    key: str
    name: str
    kind: str  # ptx, cubin, ltoir, fatbin or object for a compile; assembly, link or build; bytes for `cached`
    arch: str
    kernels: list[str]
    toolchain: str
    size: int  # on disk
    last_used: float  # in a tier, when it was pushed
    signer: str | None = None  # in a tier or a bundle, the public key that has signed it


@dataclass(frozen=True)
class CompilerStats:
    """Times are summed over all processes and threads."""

    local_hits: int
    bundle_hits: int
    tier_hits: int
    misses: int
    seconds_compiling: float
    seconds_fetching: float
    seconds_waiting: float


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
    compilers: dict[str, CompilerStats]
    folders: dict[str, dict[str, int]]  # for each JIT's folder, the files that were `put_back` and `made`
    unsent: int  # entries that PTXCACHE_PUSH has yet to send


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


def is_revoked(stored: Stored) -> bool:
    return stored.size == 0


def all_stored_in(place: LocalTier, prefix: str = "") -> list[Stored]:
    """The entries whose keys start with `prefix`, the last used first. One that was revoked has the size 0."""
    found = []
    for key, name in place.walk(prefix):
        try:
            size, used = place.stat(f"{key_folder(key)}/{name}")
        except OSError:
            continue
        found.append(Stored(used, key, name, 0 if size == len(REVOKED) else disk_size(size)))
    return sorted(found, reverse=True)


def stored_in(place: LocalTier, prefix: str = "") -> list[Stored]:
    return [stored for stored in all_stored_in(place, prefix) if not is_revoked(stored)]


def load(place: LocalTier, stored: Stored) -> Entry | None:
    try:
        return Entry.decode(place.get(f"{key_folder(stored.key)}/{stored.name}") or b"", stored.key)
    except (OSError, BadEntry):
        return None


def _signer(entry: Entry, trusted_keys: Sequence[bytes]) -> str | None:
    if "signature" not in entry.record:
        return None
    from ..store.signing import signer_of

    try:
        return signer_of(entry, trusted_keys) or "unknown"
    except Error:  # the package that checks signatures is not installed
        return "not checked"


def info(stored: Stored, entry: Entry, trusted_keys: Sequence[bytes] = ()) -> EntryInfo:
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
        signer=_signer(entry, trusted_keys),
    )


def entries(place: LocalTier, trusted_keys: Sequence[bytes] = ()) -> Iterator[EntryInfo]:
    """The tier's entries, the most recently used first. They are read a few at a time, as the iterator gets there."""

    def describe(stored: Stored) -> EntryInfo | None:
        entry = load(place, stored)
        return info(stored, entry, trusted_keys) if entry is not None and can_be_described(entry.record) else None

    everything = stored_in(place)
    threads = THREADS if isinstance(place, ListedTier) else 1
    for start in range(0, len(everything), threads):
        yield from filter(None, run_all(describe, everything[start : start + threads], threads))


def counts_under(counts: dict[str, int], prefix: str) -> dict[str, int]:
    return {name.removeprefix(prefix): number for name, number in sorted(counts.items()) if name.startswith(prefix)}


def by_compiler(counts: dict[str, int]) -> dict[str, CompilerStats]:
    found = {}
    for compiler in dict.fromkeys(name.partition(":")[0] for name in counts_under(counts, "by:")):
        own = counts_under(counts, f"by:{compiler}:")
        local, bundle, tier, misses = (own.get(name, 0) for name in ("local", "bundle", "tier", "misses"))
        compiling, fetching, waiting = (own.get(name, 0) / 1000 for name in ("compiling", "fetching", "waiting"))
        if local or bundle or tier or misses or compiling:
            found[compiler] = CompilerStats(local, bundle, tier, misses, compiling, fetching, waiting)
    return found


def by_folder(counts: dict[str, int]) -> dict[str, dict[str, int]]:
    jits = dict.fromkeys(name.partition(":")[0] for name in counts_under(counts, "folder:"))
    return {jit: {what: counts.get(f"folder:{jit}:{what}", 0) for what in ("put_back", "made")} for jit in jits}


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
        compilers=by_compiler(counts),
        folders=by_folder(counts),
        unsent=len(notes_in(store)),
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


def choose(
    place: LocalTier, entries: Iterable[Stored], older_than: float | None, arch: str | None, keys: Iterable[str]
) -> tuple[list[Stored], list[Stored]]:
    """The entries that match all that is given, and the others."""
    prefixes = tuple(map(key_prefix, keys))
    target = None if arch is None else parse_arch(arch)
    if older_than is not None and not older_than >= 0:
        raise ValueError(f"older_than must be a number of seconds, not {older_than!r}")
    now = time.time()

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
    for stored in entries:
        (victims if chosen(stored) else rest).append(stored)
    return victims, rest


def prune(
    store: Store, limit: int, older_than: float | None, arch: str | None, keys: Iterable[str], dry_run: bool
) -> Removed:
    """See `Cache.prune`. A `limit` of 0 means no limit."""
    keys = [keys] if isinstance(keys, str) else list(keys)
    victims, rest = choose(as_tier(store), eviction.scan(store), older_than, arch, keys)
    if older_than is not None and not (keys or arch or dry_run):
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
