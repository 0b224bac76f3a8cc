"""Moving entries between a cache and bundles or shared tiers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain

from ..api.cache import Cache, lookup_for
from ..base import log
from ..base.config import settings
from ..base.files import PathLike, read_file, touch
from ..base.keys import ANY_TARGET
from ..base.miss import Miss
from ..cache.finding import admit
from ..cache.lookup import Lookup
from ..errors import Error
from ..request.arch import Arch
from ..store.bundle import MAX_UNPACKED, BadBundle, Bundle, write_bundle
from ..store.disk import Store
from ..store.entry import BadEntry, Entry, identity_in
from ..store.shared.push import push
from ..store.shared.shared_cache import open_shared
from ..store.signing import signing_key_from_environment
from .loading import targets, tasks_of

_LISTED = 10


def lookup_with_store(cache: Cache | None) -> Lookup:
    """The cache's lookup. Raises ValueError if the cache cannot store entries."""
    lookup = lookup_for(cache, settings())
    if not lookup.store.keeps_entries:
        why = "PTXCACHE_DISABLE is set, or there is no home and no PTXCACHE_DIR"
        raise ValueError(f"there is no cache to work on: {why}")
    return lookup


def _needed_by(lookup: Lookup, sources: Iterable[PathLike], arch: Arch | Iterable[Arch] | None) -> list[Entry]:
    """Exactly the entries that the manifests' or recordings' calls look up. Raises if any is missing."""
    entries: dict[tuple[str, str], Entry] = {}
    for source in sources:
        with tasks_of(source, arch) as tasks:
            if broken := next((task for task in tasks if task.error), None):
                raise Error(f"{source}: {broken.title()}: {broken.error}")
            results = {task: task.look_up(lookup) for task in tasks}
        missing = [
            f"  {task.title()} ({task.via()}): {found.problem}" for task, found in results.items() if found.problem
        ]
        if missing:
            listed = "\n".join([*missing[:_LISTED], "  ..."] if missing[_LISTED:] else missing)
            cure = f"run `ptxcache warm {source}` first"
            raise Error(f"the cache lacks {len(missing)} of {len(tasks)} builds; {cure}:\n{listed}")
        for found in results.values():
            entries |= {(entry.record["key"], entry.identity()): entry for entry in found.entries}
    return [entries[identity] for identity in sorted(entries)]


def _names_by_key(store: Store) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for key, name in store.walk():
        names.setdefault(key, []).append(name)
    return names


def _everything(store: Store, archs: list[str]) -> Iterator[Entry]:
    for key, names in _names_by_key(store).items():
        for name in reversed(names):
            try:
                entry = Entry.decode(read_file(store.path(key, name)), key)
            except FileNotFoundError:
                continue
            except BadEntry as problem:
                log.warn(f"left out entry {key[:12]}: {problem}")
                continue
            if not archs or entry.record["arch"] in (*archs, ANY_TARGET):
                yield entry


def chosen_entries(lookup: Lookup, sources: list[str], arch: str | None) -> Iterable[Entry]:
    return _needed_by(lookup, sources, arch) if sources else _everything(lookup.store, targets(arch))


def export_bundle(lookup: Lookup, path: str, sources: list[str], arch: str | None) -> int:
    signing_key = signing_key_from_environment()
    if os.path.isfile(path) and os.path.getsize(path):
        with open(path, "rb") as file:
            is_zip = file.read(2) == b"PK"
        if not is_zip:  # most likely the manifest, given in the bundle's place
            raise ValueError(f"{path} exists and is not a bundle; the command is `ptxcache export BUNDLE [MANIFEST]`")
    entries = iter(chosen_entries(lookup, sources, arch))
    first = next(entries, None)
    if first is None:
        raise Error(f"there is nothing to export: the cache has no entry{f' for {arch}' if arch else ''}")
    return write_bundle(path, chain([first], entries), signing_key)


def _admitted(lookup: Lookup, bundle: Bundle) -> Iterator[Entry]:
    for key, raw in bundle.entries():
        entry = admit(raw, key, lookup.trusted_keys)
        if isinstance(entry, Miss):
            raise BadBundle(f"under key {key[:12]}, {entry.text}")
        yield entry


def _promote_own_copy(store: Store, entry: Entry) -> bool:
    """Whether the cache has this entry intact. Its own copy is kept, because that may have the source."""
    key = entry.record["key"]
    names = store.names(key)
    for name in names:
        if identity_in(name) == entry.identity():
            with suppress(OSError, BadEntry):
                Entry.decode(read_file(store.path(key, name)), key)
                touch(store.path(key, name))
                store.promote(key, name, names)
                return True
    return False


def import_bundles(lookup: Lookup, paths: list[str], max_unpacked: int = MAX_UNPACKED) -> tuple[int, int]:
    """(entries added, entries that were there). Every bundle is verified whole before anything is written."""

    def is_stored(key: str, identity: str) -> bool:
        return identity in map(identity_in, lookup.store.names(key))

    with ExitStack() as stack:
        bundles = []
        wanted = set()
        for path in paths:
            try:
                bundles.append(stack.enter_context(closing(Bundle(path, max_unpacked))))
                wanted |= {(entry.record["key"], entry.identity()) for entry in _admitted(lookup, bundles[-1])}
            except BadBundle as error:
                raise Error(f"refusing {path}: {error}. Nothing was imported.") from None
        present = sum(is_stored(key, identity) for key, identity in wanted)
        for bundle in bundles:
            for entry in _admitted(lookup, bundle):
                if _promote_own_copy(lookup.store, entry):
                    continue
                if miss := lookup.keep(entry):
                    raise Error(f"cannot import entry {entry.record['key'][:12]}: {miss.text}")
    if lost := sum(not is_stored(key, identity) for key, identity in wanted):
        raise Error(f"{lost} of {len(wanted)} entries do not fit in the cache's size limit; raise PTXCACHE_MAX_SIZE")
    return len(wanted) - present, present


def push_entries(lookup: Lookup, location: PathLike, only: dict[str, set[str]] | None) -> int:
    """Send the cache's entries, or those with the given keys and identities. Returns how many were new there."""
    store = lookup.store
    if only is None:
        selection = _names_by_key(store)
    else:
        selection = {key: [name for name in store.names(key) if identity_in(name) in only[key]] for key in only}
    signing_key = signing_key_from_environment()
    shared = open_shared(os.fspath(location))
    try:
        return push(store, selection, shared, signing_key)
    except OSError as error:
        raise Error(f"cannot push to {shared.name}: {error.strerror or error}") from None
