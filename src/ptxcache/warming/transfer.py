"""Moving entries between a cache and bundles or shared tiers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain

from ..base import log
from ..base.files import read_file
from ..cache.lookup import Cache
from ..errors import Error
from ..request.arch import Arch
from ..request.compile import PathLike
from ..store.bundle import MAX_UNPACKED, BadBundle, Bundle, write_bundle
from ..store.entry import Damaged, Entry, identity_in
from ..store.shared.tier import open_tier
from .run import look_up, targets, tasks_of


def needed_by(cache: Cache, sources: Iterable[PathLike], arch: Arch | Iterable[Arch] | None) -> list[Entry]:
    """Exactly the entries that the manifests' or recordings' calls look up. Raises if any is missing."""
    entries: dict[tuple[str, str], Entry] = {}
    for source in sources:
        with tasks_of(source, arch) as tasks:
            results = [(task, look_up(task, cache)) for task in tasks]
        missing = [f"  {task.title()} ({task.via()}): {found}" for task, found in results if isinstance(found, str)]
        if missing:
            listed = "\n".join(missing[:10] + ["  ..."] * (len(missing) > 10))
            raise Error(
                f"the cache lacks {len(missing)} of {len(tasks)} builds; run `ptxcache warm {source}` first:\n{listed}"
            )
        entries |= {(e.meta["key"], e.identity()): e for _, found in results for e in found if isinstance(e, Entry)}
    return [entries[identity] for identity in sorted(entries)]


def _selection(cache: Cache) -> dict[str, list[str]]:
    assert cache._store is not None
    names: dict[str, list[str]] = {}
    for key, name in cache._store.walk():
        names.setdefault(key, []).append(name)
    return names


def _everything(cache: Cache, archs: list[str]) -> Iterator[Entry]:
    assert cache._store is not None
    for key, names in _selection(cache).items():
        for name in reversed(names):
            try:
                entry = Entry.decode(read_file(cache._store.path(key, name)), key)
            except FileNotFoundError:
                continue
            except Damaged as damage:
                log.warn(f"left out entry {key[:12]}: {damage}")
                continue
            if not archs or entry.meta["arch"] in archs:
                yield entry


def chosen_entries(cache: Cache, sources: list[str], arch: str | None) -> Iterable[Entry]:
    return needed_by(cache, sources, arch) if sources else _everything(cache, targets(arch))


def export_bundle(cache: Cache, path: str, sources: list[str], arch: str | None) -> int:
    if os.path.isfile(path) and os.path.getsize(path):
        with open(path, "rb") as file:
            if file.read(2) != b"PK":  # most likely the manifest, given in the bundle's place
                raise ValueError(
                    f"{path} exists and is not a bundle; the command is `ptxcache export BUNDLE [MANIFEST]`"
                )
    entries = iter(chosen_entries(cache, sources, arch))
    if (first := next(entries, None)) is None:
        raise Error(f"there is nothing to export: the cache has no entry{f' for {arch}' if arch else ''}")
    return write_bundle(path, chain([first], entries))


def import_bundles(cache: Cache, paths: list[str], max_unpacked: int = MAX_UNPACKED) -> tuple[int, int]:
    """(entries added, entries that were there). Every bundle is verified whole before anything is written."""
    store = cache._store
    assert store is not None

    def stored(key: str, identity: str) -> bool:
        return identity in map(identity_in, store.names(key))

    with ExitStack() as stack:
        bundles, wanted, had = [], set(), 0
        for path in paths:
            try:
                bundles.append(stack.enter_context(closing(Bundle(path, max_unpacked))))
                for entry in bundles[-1].entries():
                    key, identity = entry.meta["key"], entry.identity()
                    had += (key, identity) not in wanted and stored(key, identity)
                    wanted.add((key, identity))
            except BadBundle as error:
                raise Error(f"refusing {path}: {error}. Nothing was imported.") from None
        for entry in (entry for bundle in bundles for entry in bundle.entries()):
            if refusal := cache._publish(entry):
                raise Error(f"cannot import entry {entry.meta['key'][:12]}: {refusal.text}")
    if lost := sum(not stored(key, identity) for key, identity in wanted):
        raise Error(f"{lost} of {len(wanted)} entries do not fit in the cache's size limit; raise PTXCACHE_MAX_SIZE")
    return len(wanted) - had, had


def push_entries(cache: Cache, location: PathLike, only: dict[str, set[str]] | None) -> int:
    """Send the cache's entries, or those with the given keys and identities. Returns how many were new there."""
    from ..store.shared.push import push

    store = cache._store
    assert store is not None
    if only is None:
        selection = _selection(cache)
    else:
        selection = {key: [name for name in store.names(key) if identity_in(name) in only[key]] for key in only}
    tier = open_tier(os.fspath(location))
    try:
        return push(store, selection, tier)
    except OSError as error:
        raise Error(f"cannot push to {tier.name}: {error.strerror or error}") from None
