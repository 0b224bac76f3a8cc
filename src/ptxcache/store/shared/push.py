"""Writing entries to a shared tier."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from ...base.files import read_file, remove
from ...base.keys import digest
from ...base.threads import run_all
from ..disk import Store
from ..entry import BadEntry, Entry, NotUnderstood, identity_in, key_folder, newest_first
from ..orders import next_files, stored_orders
from ..signing import SigningKey, is_signed_by
from ..unsent import destination_of, notes_in
from .revoking import revoked_results
from .shared_cache import SharedCache, index_path
from .tier import Unreachable

_THREADS = 8
# Two processes that push at once can overwrite each other's index. So each pauses long enough for the other's write to
# land, and then checks the index again.
_PAUSE = 0.25
_ROUNDS = 6


class Push:
    def __init__(
        self,
        store: Store,
        shared: SharedCache,
        signing_key: SigningKey | None,
        on_answer: Callable[[], None] | None = None,
    ) -> None:
        """`on_answer` is called whenever the tier has shown that it works."""
        if shared.is_download:
            raise Unreachable("it is a bundle; write bundles with `ptxcache export`")
        self.store = store
        self.shared = shared
        self.tier = shared.tier
        self.signing_key = signing_key
        self.on_answer = on_answer

    def merge_index(self, key: str, ours: list[str]) -> bool:
        """Make the index name our candidates too. Returns whether it had to be written."""
        indexed = self.shared.indexed(key)
        merged = newest_first(list({*indexed, *ours, *self.shared.listed(key)}))
        if merged != indexed:
            self.tier.put(index_path(key), "\n".join([*merged, ""]).encode())
        return merged != indexed

    def _is_there(self, key: str, name: str) -> bool:
        """Whether the tier has this candidate whole and, if we sign, with our signature."""
        try:
            entry = Entry.decode(self.tier.get(f"{key_folder(key)}/{name}") or b"", key)
        except NotUnderstood:  # it was revoked, or comes from a later release
            return True
        except BadEntry:
            return False
        return self.signing_key is None or is_signed_by(entry, [self.signing_key.public])

    def send(self, key: str, names: list[str]) -> list[str]:
        """Upload those of the named candidates that the tier lacks. Returns their names in the tier."""
        there = {identity_in(name): name for name in self.shared.indexed(key)}
        if self.on_answer is not None:
            self.on_answer()
        sent = []
        for name in names:
            try:
                entry = Entry.decode(read_file(self.store.path(key, name)), key).for_sharing()
            except (FileNotFoundError, BadEntry):
                continue
            # Releases before 0.4.0 gave an entry with macros another identity, which its name still has.
            name_there = there.get(identity_in(name)) or there.get(entry.identity())
            if name_there is not None and self._is_there(key, name_there):
                continue
            if digest(entry.data) in revoked_results(self.tier, key):
                continue
            if self.signing_key is not None:
                entry = self.signing_key.sign(entry)
            sent.append(name_there or name)
            self.tier.put(f"{key_folder(key)}/{sent[-1]}", entry.encode())
        if sent:
            self.merge_index(key, sent)
        return sent

    def send_order(self, keys: list[str], sent_before: dict[str, bytes]) -> None:
        """Upload an order as `.next` files.

        Files that are in `sent_before` are skipped, and new ones are added to it.
        """
        files = {path: data for path, data in next_files(keys).items() if sent_before.get(path) != data}
        run_all(lambda path: self.tier.put(path, files[path]), list(files), _THREADS)
        sent_before |= files


def _forget_notes(store: Store, selection: Mapping[str, list[str]], shared: SharedCache) -> None:
    for note in notes_in(store):
        is_sent = note.identity in map(identity_in, selection.get(note.key, ()))
        if is_sent and note.destination == destination_of(shared.name):
            remove(note.path_in(store))


def push(store: Store, selection: Mapping[str, list[str]], shared: SharedCache, signing_key: SigningKey | None) -> int:
    """Send the named candidates of each key that the tier lacks. Returns how many. Raises OSError."""
    pusher = Push(store, shared, signing_key)
    keys = list(selection)
    sent = dict(zip(keys, run_all(lambda key: pusher.send(key, selection[key]), keys, _THREADS), strict=True))
    files_sent: dict[str, bytes] = {}
    for order in stored_orders(store):
        pusher.send_order([item["key"] for item in order if item["key"] in selection], files_sent)
    unsettled = [key for key in keys if sent[key]]
    for _ in range(_ROUNDS):
        if not unsettled:
            _forget_notes(store, selection, shared)
            return sum(map(len, sent.values()))
        time.sleep(_PAUSE)
        rewritten = run_all(lambda key: pusher.merge_index(key, sent[key]), unsettled, _THREADS)
        unsettled = [key for key, again in zip(unsettled, rewritten, strict=True) if again]
    raise Unreachable("it does not keep what is written to it")
