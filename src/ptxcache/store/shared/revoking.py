"""Taking a key's results out of a tier for good.

Each entry is overwritten with a marker, since an HTTP tier cannot delete, and since earlier releases take the marker
for a later format and leave it alone. `KEY.revoked` lists the results' digests, so that no push sends them again
under another name.
"""

from __future__ import annotations

from contextlib import suppress

from ...base.keys import digest
from ..entry import REVOKED, BadEntry, Entry, is_hex, key_folder
from .shared_cache import SharedCache
from .tier import Tier

_HEADER = "ptxcache-revoked 1"


def _list_path(key: str) -> str:
    return f"{key_folder(key)}.revoked"


def revoked_results(tier: Tier, key: str) -> set[str]:
    """Raises OSError."""
    lines = (tier.get(_list_path(key)) or b"").decode("latin-1").split()
    return {line for line in lines if is_hex(line, 64)}


def revoke(shared: SharedCache, key: str) -> int:
    """Returns how many entries the tier had under the key, those that were revoked before included. Raises OSError."""
    tier = shared.tier
    names = {*shared.names(key), *shared.listed(key)}
    stored = {path: raw for name in names if (raw := tier.get(path := f"{key_folder(key)}/{name}")) is not None}
    results = revoked_results(tier, key)
    for raw in stored.values():
        with suppress(BadEntry):
            results.add(digest(Entry.decode(raw).data))
    if results:
        tier.put(_list_path(key), "\n".join([_HEADER, *sorted(results), ""]).encode())
    for path in stored:
        tier.put(path, REVOKED)
    return len(stored)
