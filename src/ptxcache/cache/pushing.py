"""PTXCACHE_PUSH: each new entry goes to a tier in the background."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable
from functools import partial

from ..base import log
from ..base.fingerprints import memo_name
from ..base.threads import Background
from ..store.disk import Store
from ..store.entry import Entry, identity_in
from ..store.shared.push import Push
from ..store.shared.shared_cache import SharedCache
from ..store.signing import signing_key_from_environment
from .ahead import keys_asked_for

SECONDS_AT_EXIT = 3.0
_THREADS = 8
# After a failure, no process that uses this cache pushes for this many seconds. The pause is shared because a build
# starts one process for each file.
_BACKOFF_SECONDS = 300.0
# The program's request order is sent once no new entry has been added for this many seconds.
_QUIET = 2.0
_POLL = 0.02


class _Pusher:
    def __init__(self, store: Store, location: str) -> None:
        self.store = store
        self.shared = SharedCache(location)
        self.senders = Background(_THREADS)
        self.backoff_memo_name = memo_name("push rests until", location)
        self.lock = threading.Lock()
        self.last_added: float | None = None  # None while there is no `_wait_until_sent` thread
        self.orders_sent: dict[str, bytes] = {}

    def _give_up(self, problem: object) -> None:
        self.senders.drop_waiting()
        self.store.memo.put(self.backoff_memo_name, str(time.time() + _BACKOFF_SECONDS).encode())
        cure = (
            f"New entries are not sent for {_BACKOFF_SECONDS / 60:.0f} minutes; `ptxcache push` sends what is missing"
        )
        log.warn_once(("push", self.shared.name), f"PTXCACHE_PUSH to {self.shared.name}: {problem}. {cure}")

    def _is_backing_off(self) -> bool:
        return time.time() < float(self.store.memo.get(self.backoff_memo_name) or 0) <= time.time() + _BACKOFF_SECONDS

    def _try(self, send: Callable[[Push], object]) -> None:
        try:
            push = Push(self.store, self.shared, signing_key_from_environment())
            if not self._is_backing_off():
                send(push)
        except OSError as error:
            self._give_up(error.strerror or error)
        except Exception as error:  # for example an invalid signing key, which affects only this process
            log.warn_once(("push", self.shared.name), f"PTXCACHE_PUSH sends nothing: {error}")

    def _send_order(self, push: Push) -> None:
        push.send_order(keys_asked_for(self.store), self.orders_sent)

    def _wait_until_sent(self) -> None:
        """Wait until the queued entries are sent, and then send the request order.

        This runs on a non-daemon thread, so the process waits for it at exit, even a process that multiprocessing
        started.
        """
        deadline = float("inf")
        order_sent_after = None  # the value of `last_added` when the order was last sent
        while time.monotonic() < deadline:
            is_idle = self.senders.wait(_POLL)
            is_ending = not threading.main_thread().is_alive()
            if is_ending:
                deadline = min(deadline, time.monotonic() + SECONDS_AT_EXIT)
            with self.lock:
                is_quiet = is_ending or time.monotonic() - (self.last_added or 0) > _QUIET
                if is_idle and is_quiet and order_sent_after == self.last_added and self.senders.wait(0):
                    self.last_added = None
                    return
            if is_idle and is_quiet:
                order_sent_after = self.last_added
                with contextlib.suppress(RuntimeError):  # Python is too near its end for a new thread
                    self.senders.submit(partial(self._try, self._send_order))
            elif is_idle:
                time.sleep(_POLL)
        self._give_up(f"it was not done {SECONDS_AT_EXIT:.0f} s after the program")

    def add(self, entry: Entry) -> None:
        key = entry.record["key"]
        if self._is_backing_off():
            log.trace(f"not pushed: {key[:12]}: {self.shared.name} failed a short while ago")
            return
        names = [name for name in self.store.names(key) if identity_in(name) == entry.identity()]
        with self.lock:
            self.senders.submit(partial(self._try, lambda push: push.send(key, names)))
            if self.last_added is None:
                threading.Thread(target=self._wait_until_sent, name="ptxcache-push", daemon=False).start()
            self.last_added = time.monotonic()


_pushers: dict[tuple[int, str, str], _Pusher] = {}


def push_later(store: Store, entry: Entry, location: str) -> None:
    """Queue an entry that was just put into `store`, to be sent to the tier at `location`."""
    subject = os.getpid(), store.directory, location
    with contextlib.suppress(OSError, RuntimeError):
        _pushers.setdefault(subject, _Pusher(store, location)).add(entry)
