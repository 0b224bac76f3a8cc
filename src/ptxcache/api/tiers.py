"""Looking after a shared tier: what is behind `--from` and `revoke`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ..base.threads import run_all
from ..errors import Error
from ..store import eviction
from ..store.entry import ROOT, Damaged, Entry, NotUnderstood, key_folder
from ..store.eviction import Stored
from ..store.orders import next_path
from ..store.shared.listed import ListedTier
from ..store.shared.revoking import revoke
from ..store.shared.shared_cache import SharedCache, index_path
from ..store.shared.tier import LocalTier, ManagedTier, RemovingTier
from .managing import THREADS, Removed, Verified, all_stored_in, choose, is_revoked, key_prefix, stored_in

UNTRUSTED = "no trusted key has signed it"


@dataclass(frozen=True)
class TierStats:
    tier: str
    entries: int
    size: int
    revoked: int
    first_pushed: float | None
    last_pushed: float | None


def listing_of(shared: SharedCache, prefix: str = "") -> LocalTier:
    """The tier's entries, or at least those whose keys start with `prefix`. Raises ValueError."""
    try:
        if shared.local is not None:
            shared.local.list(ROOT)
            return shared.local
        if isinstance(shared.tier, ManagedTier):
            return ListedTier(shared.tier, prefix)
    except OSError as error:
        raise ValueError(f"cannot look into {shared.name}: {error.strerror or error}") from None
    raise ValueError(f"{shared.name} cannot be listed over HTTP; on its server, name the directory that it serves")


def stats(shared: SharedCache) -> TierStats:
    everything = all_stored_in(listing_of(shared))
    stored = [each for each in everything if not is_revoked(each)]
    times = [each.used for each in stored]
    size = sum(each.size for each in stored)
    revoked = len(everything) - len(stored)
    return TierStats(shared.name, len(stored), size, revoked, min(times, default=None), max(times, default=None))


def _remove(shared: SharedCache, victims: list[Stored]) -> None:
    tier = shared.tier
    if not isinstance(tier, RemovingTier):
        raise ValueError(f"nothing can be removed from {shared.name}; for a bundle, export a new one")
    names: dict[str, list[str]] = {}
    for victim in victims:
        names.setdefault(victim.key, []).append(victim.name)

    def remove_key(key: str) -> None:
        for name in names[key]:
            tier.delete(f"{key_folder(key)}/{name}")
        if left := shared.listed(key):
            tier.put(index_path(key), "\n".join([*left, ""]).encode())
        else:
            tier.delete(index_path(key))
            tier.delete(next_path(key))

    try:
        run_all(remove_key, list(names), THREADS)
    except OSError as error:
        raise Error(f"cannot remove from {shared.name}: {error.strerror or error}") from None


def prune(
    shared: SharedCache, limit: int, older_than: float | None, arch: str | None, keys: Iterable[str], dry_run: bool
) -> Removed:
    """Like `Cache.prune`. A tier does not know when an entry was read, so its age is the time since its push."""
    place = listing_of(shared)
    victims, rest = choose(place, stored_in(place), older_than, arch, keys)
    if limit:
        victims += eviction.least_used(rest, limit)
    _remove(shared, [] if dry_run else victims)
    return Removed(len(victims), sum(victim.size for victim in victims), [victim.key for victim in victims], 0)


def verify(shared: SharedCache, trusted_keys: list[bytes], repair: bool) -> Verified:
    """With `trusted_keys`, an entry that none of them has signed is reported too, but not removed."""
    from ..store.signing import is_signed_by

    place = listing_of(shared)
    problems: dict[str, str] = {}
    damaged: list[Stored] = []

    def check(stored: Stored) -> None:
        path = f"{key_folder(stored.key)}/{stored.name}"
        try:
            raw = place.get(path)
            entry = None if raw is None else Entry.decode(raw, stored.key)
            if entry is not None and trusted_keys and not is_signed_by(entry, trusted_keys):
                problems[f"{shared.name}/{path}"] = UNTRUSTED
        except NotUnderstood:
            pass
        except Damaged as damage:
            problems[f"{shared.name}/{path}"] = str(damage)
            damaged.append(stored)
        except OSError as error:
            problems[f"{shared.name}/{path}"] = f"it cannot be read ({error.strerror or error})"

    everything = all_stored_in(place)
    if not everything:
        raise Error(f"{shared.name} has no entries; check its name")
    entries = [each for each in everything if not is_revoked(each)]
    run_all(check, entries, THREADS)
    if repair:
        _remove(shared, damaged)
    return Verified(len(entries), dict(sorted(problems.items())), len(damaged) if repair else 0)


def full_key(shared: SharedCache, text: str) -> str:
    prefix = key_prefix(text)
    if len(prefix) == 64:
        return prefix
    if shared.is_remote and not isinstance(shared.tier, ManagedTier):
        raise ValueError("HTTP cannot list, so give the whole key; `ptxcache show KEY` on any reader prints it")
    keys = sorted({key for key, _ in listing_of(shared, prefix).walk(prefix)})
    if len(keys) != 1:
        raise Error(f"{len(keys) or 'no'} keys in {shared.name} start with {prefix}")
    return keys[0]


def revoke_keys(shared: SharedCache, texts: Iterable[str]) -> dict[str, int]:
    """For each key, how many entries were revoked. Nothing is changed if a key is not in the tier."""
    if shared.is_bundle:
        raise ValueError(f"{shared.name} is a bundle; prune the entry from its cache, and export that again")
    try:
        keys = [full_key(shared, text) for text in texts]
        for key in keys:
            if not (shared.names(key) or shared.listed(key)):
                raise Error(f"{shared.name} has no entry with the key {key}")
        return {key: revoke(shared, key) for key in keys}
    except OSError as error:
        raise Error(f"cannot revoke in {shared.name}: {error.strerror or error}") from None
