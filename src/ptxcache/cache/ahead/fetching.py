"""Fetching ahead: after a hit in a remote tier, the entries that followed it last time are fetched in parallel.

They are only held in memory. When the program asks for one, it is verified and stored like any entry from a tier.
"""

from __future__ import annotations

import contextlib
import os
import threading
from functools import partial

from ...base import log
from ...base.config import settings
from ...base.threads import Background
from ...store.disk import Store
from ...store.entry import key_folder, newest_first
from ...store.orders import NEXT_LENGTH, keys_in_next_file, next_path
from ...store.shared.shared_cache import Fetched, SharedCache, index_path
from ...store.shared.tier import obeys_retry_after
from ..counters import count
from ..job import Job
from . import RequestOrder

_THREADS = 24
_DISTANCE = 48  # how many keys to fetch ahead of the program
_MOST_BYTES = 128 << 20
# After this many consecutive hits whose keys have no `.next` file, we assume that the tier has no orders.
_MAX_HITS_WITHOUT_ORDER = 32


class _Key:
    """The files of one key: its index and its newest candidate."""

    def __init__(self) -> None:
        self.files: dict[str, bytes | None] = {}
        self.is_claimed = threading.Lock()  # acquired by the fetching thread, or by the program if it comes first
        self.is_over = threading.Event()


class _Fetcher:
    def __init__(self, shared: SharedCache, store: Store) -> None:
        self.shared = shared
        self.store = store
        self.pid = os.getpid()
        self.threads = Background(_THREADS)
        self.lock = threading.Lock()
        self.order: list[str] = []
        self.places: dict[str, int] = {}
        self.place = -1  # the index in `order` that the program has reached
        self.next_place = 0
        self.chain: str | None = None  # the key whose `.next` file continues the order
        self.held: dict[str, _Key] = {}
        self.skips_local_keys = True
        self.hits_without_order = 0

    def _submit(self, *tasks: partial[None]) -> None:
        with contextlib.suppress(RuntimeError):
            self.threads.submit(*tasks)

    def _get(self, path: str) -> bytes | None:
        obeys_retry_after.set(False)
        return self.shared.tier.get(path)

    def _read_order(self, key: str, *, continues: bool) -> None:
        keys: list[str] = []
        with contextlib.suppress(Exception):
            keys = keys_in_next_file(self._get(next_path(key)) or b"")
        with self.lock:
            self.hits_without_order = 0 if keys else self.hits_without_order + 1
            if keys and not continues:
                self.order, self.places, self.held = [], {}, {}
                self.place, self.next_place = -1, 0
            for each in keys:
                self.places.setdefault(each, len(self.order))
                self.order.append(each)
            if keys:
                self.chain = keys[-1] if len(keys) == NEXT_LENGTH else None
        self._advance()

    def _fetch(self, key: str, held: _Key) -> None:
        if self.held.get(key) is not held or not held.is_claimed.acquire(blocking=False):
            return
        with contextlib.suppress(Exception):  # after an error, the program fetches the files itself
            size = sum(len(data or b"") for each in list(self.held.values()) for data in list(each.files.values()))
            if size < _MOST_BYTES and not (self.skips_local_keys and self.store.names(key)):
                index = held.files[index_path(key)] = self._get(index_path(key))
                for name in newest_first((index or b"").decode("latin-1").split())[:1]:
                    path = f"{key_folder(key)}/{name}"
                    held.files[path] = self._get(path)
                    count(self.store, "fetched_ahead 1", settings())
                    log.trace(f"fetched ahead {key[:12]} from {self.shared.name}")
        held.is_over.set()

    def _advance(self) -> None:
        with self.lock:
            end = min(len(self.order), self.place + 1 + _DISTANCE)
            start = max(self.next_place, self.place + 1)
            new = {key: _Key() for key in self.order[start:end] if key not in self.held}
            self.next_place = max(self.next_place, end)
            still_near = {key: held for key, held in self.held.items() if self.places[key] > self.place - _DISTANCE}
            self.held = still_near | new
            tasks = [partial(self._fetch, key, held) for key, held in new.items()]
            if self.chain is not None and len(self.order) - self.place <= NEXT_LENGTH:
                tasks.insert(0, partial(self._read_order, self.chain, continues=True))
                self.chain = None
        self._submit(*tasks)

    def follow(self, job: Job) -> None:
        """Called when the program is about to ask for `job`."""
        if self.places.get(job.key, -1) > self.place:
            self.place = self.places.get(job.key, -1)
            self._advance()

    def after_hit(self, key: str) -> None:
        if key not in self.places and self.hits_without_order < _MAX_HITS_WITHOUT_ORDER:
            # If this key had an unusable local candidate, the following keys probably have too, so fetch them anyway.
            self.skips_local_keys = not self.store.names(key)
            self._submit(partial(self._read_order, key, continues=False))

    def take(self, path: str) -> Fetched | None:
        """The file, if it has been fetched or is being fetched. Returns None at once if its fetch has not started."""
        key = path.split("/")[3][:64]  # the path is ROOT/entries/ab/KEY/NAME or ROOT/entries/ab/KEY.index
        held = self.held.get(key) if os.getpid() == self.pid else None
        if held is None:
            return None
        if held.is_claimed.acquire(blocking=False):
            held.is_over.set()
        held.is_over.wait()
        return Fetched(held.files.pop(path)) if path in held.files else None


_fetchers: dict[tuple[RequestOrder, SharedCache], _Fetcher] = {}


def fetch_ahead(requests: RequestOrder, shared: SharedCache, key: str) -> None:
    """Start fetching the entries that follow `key`, which was just found in `shared` and is not stored locally yet."""
    fetcher = _fetchers.setdefault((requests, shared), _Fetcher(shared, requests.store))
    requests.followers[shared] = fetcher.follow
    shared.take_fetched = fetcher.take
    fetcher.after_hit(key)
