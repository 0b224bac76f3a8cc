"""Writing entries to a shared tier."""

from __future__ import annotations

import time
from collections.abc import Mapping

from ...base.files import read_file
from ...base.threads import run_all
from ..disk import ROOT, Store
from ..entry import Damaged, Entry, identity_in, key_folder, newest_first
from .tier import Tier, Unreachable

_THREADS = 8
# Two pushers can overwrite each other's index. Each waits out the other's round trip and looks again.
_PAUSE = 0.25
_ROUNDS = 6


def _index(tier: Tier, key: str) -> list[str]:
    return Tier.names(tier, key)


def _merge_index(tier: Tier, key: str, ours: list[str]) -> bool:
    """Make the index name our candidates too. Returns whether it had to be written."""
    indexed = _index(tier, key)
    merged = newest_first(list({*indexed, *ours, *tier.listed(key)}))
    if merged != indexed:
        tier.put(f"{ROOT}/{key_folder(key)}.index", "\n".join([*merged, ""]).encode())
    return merged != indexed


def _is_whole(tier: Tier, key: str, name: str) -> bool:
    try:
        Entry.decode(tier.get(f"{ROOT}/{key_folder(key)}/{name}") or b"", key)
    except Damaged:
        return False
    return True


def push(store: Store, selection: Mapping[str, list[str]], tier: Tier) -> int:
    """Send the named candidates of each key that the tier lacks. Returns how many. Raises OSError."""

    def send(key: str) -> list[str]:
        there = {identity_in(name): name for name in _index(tier, key)}
        sent = []
        for name in selection[key]:
            if identity_in(name) in there and _is_whole(tier, key, there[identity_in(name)]):
                continue
            try:
                Entry.decode(raw := read_file(store.path(key, name)), key)
            except (FileNotFoundError, Damaged):
                continue
            sent.append(there.get(identity_in(name), name))
            tier.put(f"{ROOT}/{key_folder(key)}/{sent[-1]}", raw)
        if sent:
            _merge_index(tier, key, sent)
        return sent

    keys = list(selection)
    sent = dict(zip(keys, run_all(send, keys, _THREADS), strict=True))
    unsettled = [key for key in keys if sent[key]]
    for _ in range(_ROUNDS):
        if not unsettled:
            return sum(map(len, sent.values()))
        time.sleep(_PAUSE)
        rewritten = run_all(lambda key: _merge_index(tier, key, sent[key]), unsettled, _THREADS)
        unsettled = [key for key, again in zip(unsettled, rewritten, strict=True) if again]
    raise Unreachable("it does not keep what is written to it")
