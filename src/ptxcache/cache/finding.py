"""Finds a job's entry: in the cache directory, then in the shipped bundles, then in the tiers."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

from ..base import log
from ..base.files import read_file, touch
from ..base.miss import Miss, Reason
from ..store.disk import Store
from ..store.entry import BadEntry, Entry, NotUnderstood, Revoked
from .job import Context, Job

if TYPE_CHECKING:
    from ..store.shared.shared_cache import SharedCache

_SIGN_IT = "write it again with PTXCACHE_SIGNING_KEY set"
_TRUST_IT = "if you trust its maker, add their key to PTXCACHE_TRUSTED_KEYS"


def _decode(raw: bytes, key: str | None) -> Entry | Miss:
    try:
        return Entry.decode(raw, key)
    except Revoked:
        return Miss(Reason.REVOKED, "the entry was revoked")
    except NotUnderstood as problem:
        return Miss(Reason.UNKNOWN_FORMAT, f"an entry comes from a later release ({problem})")
    except BadEntry as problem:
        return Miss(Reason.DAMAGED, f"an entry is damaged ({problem})")


def admit(raw: bytes, key: str | None, trusted_keys: Sequence[bytes]) -> Entry | Miss:
    """Verify an entry from outside. With `trusted_keys`, one of them must have signed it."""
    entry = _decode(raw, key)
    if isinstance(entry, Miss):
        return entry
    if trusted_keys:
        from ..store.signing import is_signed_by

        if "signature" not in entry.record:
            return Miss(Reason.UNTRUSTED, f"an entry is not signed, and only signed ones are trusted ({_SIGN_IT})")
        if not is_signed_by(entry, trusted_keys):
            return Miss(Reason.UNTRUSTED, f"an entry has no valid signature by a trusted key ({_TRUST_IT})")
    return entry.unsigned()


def check(job: Job, entry: Entry, context: Context) -> Miss | None:
    try:
        return job.check(entry, context)
    except Exception:
        # The record's structure is validated only after a failure, so that a hit does not pay for that.
        if job.understands(entry):
            raise
        return Miss(Reason.UNKNOWN_FORMAT, "an entry comes from a later release (its record is not understood)")


def has_result(tier: SharedCache, entry: Entry) -> bool:
    """Whether the tier has an entry with the same key and result."""
    try:
        found = (_decode(raw, None) for raw in tier.candidates(entry.record["key"], can_compile=False))
        return any(isinstance(other, Entry) and other.data == entry.data for other in found)
    except OSError:
        return False


def complain(store: Store, problem: str) -> None:
    log.warn_once(store.directory, f"cache {store.directory}: {problem}")


class Finder:
    """One job's search through the candidates, the entries under its key. It remembers why they were rejected."""

    __slots__ = ("context", "in_tiers", "job", "miss", "second_choice", "to_recheck")

    def __init__(self, job: Job, context: Context) -> None:
        self.job = job
        self.context = context
        self.miss: Miss | None = None  # why the newest candidate was rejected
        self.second_choice: Entry | None = None  # the newest candidate to use if no better one is found
        self.to_recheck: Entry | None = None  # the newest candidate whose miss `needs_recheck`
        self.in_tiers: dict[SharedCache, Miss] = {}  # for each tier, why its newest candidate was rejected

    def _note(self, miss: Miss, entry: Entry | None = None) -> None:
        if miss.needs_recheck:
            self.to_recheck = self.to_recheck or entry
        if miss.is_second_choice:
            self.second_choice = self.second_choice or entry
        else:
            self.miss = self.miss or miss

    def in_store(self, *, promotes: bool) -> Entry | None:
        """Search the cache directory. With `promotes`, the candidate that is chosen is tried first next time."""
        store, key = self.context.store, self.job.key
        try:
            names = store.names(key)
            for name in names:
                path = store.path(key, name)
                try:
                    entry = _decode(read_file(path), key)
                except FileNotFoundError:  # evicted or promoted since the listing
                    if store.names(key) != names and not os.path.lexists(path):
                        return self.in_store(promotes=promotes)
                    continue
                if isinstance(entry, Miss):
                    if entry.reason is Reason.DAMAGED:
                        complain(store, f"{entry.text}; it will be replaced")
                        store.discard(key, name)
                    self._note(entry)
                    continue
                miss = check(self.job, entry, self.context)
                if miss is None or miss.is_second_choice:
                    touch(path)
                if miss is None:
                    if name is not names[0] and promotes:
                        store.promote(key, name, names)
                    return entry
                self._note(miss, entry)
        except OSError as error:
            complain(store, f"cannot be read ({error.strerror}); compiling instead")
            self._note(Miss(Reason.UNREADABLE, f"the cache cannot be read ({error.strerror})"))
        return self.second_choice

    def in_shipped(self, bundle: SharedCache, trusted_keys: Sequence[bytes]) -> Entry | None:
        """Search a bundle from `use_bundle`. Its entries are accepted whatever compilers are installed."""
        as_frozen = self.context.as_frozen()
        for variant in chain([self.job], self.job.substitutes(as_frozen)):
            finder = Finder(variant, self.context)
            if entry := finder.in_tier(bundle, trusted_keys):
                entry.is_shipped = True
                return entry
            self.in_tiers = finder.in_tiers | self.in_tiers
            if self.context.frozen:
                self.miss = self.miss or finder.miss
        return None

    def in_tier(self, tier: SharedCache, trusted_keys: Sequence[bytes]) -> Entry | None:
        job = self.job
        context = self.context.as_frozen() if tier.is_shipped else self.context
        # A shipped bundle's hit must not have to look for a compiler.
        can_run = not (self.context.frozen if tier.is_shipped else job.cannot_run(self.context))
        try:
            for raw in tier.candidates(job.key, can_run, job.most_candidates):
                entry = admit(raw, job.key, trusted_keys)
                if isinstance(entry, Miss):
                    if entry.reason not in (Reason.UNKNOWN_FORMAT, Reason.REVOKED):
                        tier.complain(entry.text)
                    self._note(Miss(entry.reason, f"in {tier.name}, {entry.text}"))
                    self.in_tiers.setdefault(tier, entry)
                elif miss := check(job, entry, context):
                    if miss.reason is Reason.DRIVER and tier.is_shipped:
                        miss.is_second_choice = job.cannot_run(self.context)
                    self._note(miss, entry)
                    self.in_tiers.setdefault(tier, miss)
                else:
                    log.trace(f"found {job.key[:12]} in {tier.name}")
                    return entry
        except OSError as error:
            # The tier may have a usable entry, so this reason replaces any that a local candidate gave.
            self.miss = Miss(Reason.UNREACHABLE, f"shared cache {tier.name} cannot be used ({error})")
        return self.second_choice
