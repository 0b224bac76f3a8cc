"""PTXCACHE_PUSH: each new entry is noted, and then sent to a tier in the background.

A note stays until its entry has arrived. So what a process does not get to is sent by the `ptxcache run` around it, or
by the next process that uses the cache.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ..base import log
from ..base.config import settings
from ..base.files import remove
from ..base.fingerprints import memo_name
from ..base.threads import Background
from ..store.disk import Store
from ..store.entry import Entry, identity_in
from ..store.unsent import Note, destination_of, notes_in, write_note
from .ahead import keys_asked_for

if TYPE_CHECKING:
    from ..store.shared.push import Push

_THREADS = 8
_SECONDS_BETWEEN_ROUNDS = 1.0
_POLL = 0.02
# A process that is ending waits this many seconds for the next entry to arrive, and longer for a large one.
_PATIENCE = 3.0
_PATIENCE_ONCE_ANSWERED = 10.0
_SLOWEST_BYTES_PER_SECOND = 512 << 10
_LONGEST_WAIT = 60.0
_LAST_TRIES = 3
# During an outage it waits only until its attempt is this many seconds old.
_PATIENCE_IN_OUTAGE = 0.5
_CREDENTIALS = ("PTXCACHE_TOKEN", "PTXCACHE_SIGNING_KEY", "PTXCACHE_INSTANCE", "AWS_", "AZURE_", "GOOGLE_")


class Pusher:
    def __init__(self, store: Store, location: str) -> None:
        from ..store.shared.outages import Outage
        from ..store.shared.shared_cache import SharedCache

        self.store = store
        self.shared = SharedCache(location)
        self.destination = destination_of(self.shared.name)
        self.outage = Outage(store, f"push to {self.shared.name}")
        self.senders = Background(_THREADS)
        self.lock = threading.RLock()
        self.queued: dict[Note, int] = {}  # with each entry's size
        self.refused: set[Note] = set()
        self.busy_since = self.last_arrival = time.monotonic()
        self.patience = _PATIENCE
        self.paused_until = 0.0
        self.has_new_order = False
        self.orders_sent: dict[str, bytes] = {}
        self.is_watching = False

    def marker_in(self, run_folder: str) -> str:
        """A run makes this file if it pushes the same cache to the same tier, with the same credentials."""
        credentials = sorted(pair for pair in os.environ.items() if pair[0].startswith(_CREDENTIALS))
        return f"{run_folder}/pushes-{memo_name(self.store.directory, self.destination, credentials)}"

    def _is_left_to_run(self) -> bool:
        folder = settings().run_folder
        return folder is not None and os.path.exists(self.marker_in(folder))

    def _fail(self, problem: str, started: float) -> None:
        from ..store.shared.outages import PAUSE

        self.paused_until = time.monotonic() + PAUSE
        if self.outage.problem() is None:
            cure = "What was not sent stays noted for the next process; `ptxcache push` sends it now"
            log.warn_once(("push", self.shared.name), f"PTXCACHE_PUSH to {self.shared.name}: {problem}. {cure}")
        self.outage.note(problem, started)

    def _on_answer(self) -> None:
        self.patience = _PATIENCE_ONCE_ANSWERED
        self.outage.end()

    def _try(self, send: Callable[[Push], object]) -> None:
        from ..store.shared.push import Push
        from ..store.shared.tier import LONG_TIMEOUT, read_timeout
        from ..store.signing import signing_key_from_environment

        started = time.monotonic()
        if started < self.paused_until:
            return
        read_timeout.set(LONG_TIMEOUT)  # no compile waits for this thread
        try:
            send(Push(self.store, self.shared, signing_key_from_environment(), self._on_answer))
            self.last_arrival = time.monotonic()
        except OSError as error:
            self._fail(error.strerror or str(error), started)
        except Exception as error:  # for example an invalid signing key
            self.paused_until = float("inf")
            log.warn_once(("push", self.shared.name), f"PTXCACHE_PUSH sends nothing: {error}")

    def _names_of(self, note: Note) -> list[str]:
        return [name for name in self.store.names(note.key) if identity_in(name) == note.identity]

    def _send(self, note: Note) -> None:
        from ..store.locks import locked
        from ..store.shared.tier import TooLarge

        def send(push: Push) -> None:
            # The lock is the key's, because all its entries are in one index. Whoever is passed over tries again.
            with locked(f"{self.store.root}/locks/{memo_name(note[:2]) * 2}", wait=False) as is_ours:
                same_key = [each for each in self._waiting_notes() if each.key == note.key]
                if not (is_ours and same_key):
                    return
                try:
                    names = [name for each in same_key for name in self._names_of(each)]
                    if sent := push.send(note.key, names):
                        push.merge_index(note.key, sent)  # another machine may have written the index meanwhile
                except TooLarge as error:
                    self.refused.update(same_key)
                    log.warn_once(("too large", self.shared.name), f"PTXCACHE_PUSH to {self.shared.name}: {error}")
                    return
                for each in same_key:
                    remove(each.path_in(self.store))

        self._try(send)
        with self.lock:
            del self.queued[note]

    def _submit(self, task: Callable[[], None]) -> None:
        if self.senders.wait(0):
            self.busy_since = time.monotonic()
        try:
            self.senders.submit(task)
        except RuntimeError:  # Python 3.12 starts no thread once it is ending
            self.senders.drop_waiting()
            task()

    def _queue(self, notes: Iterable[Note]) -> None:
        if time.monotonic() < self.paused_until or self._is_left_to_run():
            return
        for note in notes:
            with self.lock, suppress(OSError):
                if note not in self.queued:
                    paths = [self.store.path(note.key, name) for name in self._names_of(note)]
                    self.queued[note] = sum(map(os.path.getsize, paths))
                    self._submit(partial(self._send, note))

    def _queue_order(self) -> None:
        keys = keys_asked_for(self.store)
        if self.has_new_order and len(keys) > 1:
            self._submit(partial(self._try, lambda push: push.send_order(keys, self.orders_sent)))
        self.has_new_order = False

    def _waiting_notes(self) -> set[Note]:
        return {note for note in notes_in(self.store) if note.destination == self.destination} - self.refused

    def send_noted(self) -> None:
        self._queue(self._waiting_notes())

    def _watch(self) -> None:
        """Until nothing is left: send again what has failed, and send the order once the program has gone quiet."""
        length = 0
        while self.is_watching:
            time.sleep(_SECONDS_BETWEEN_ROUNDS)
            self.send_noted()
            before, length = length, len(keys_asked_for(self.store))
            with self.lock:
                if before == length and self.senders.wait(0):
                    self._queue_order()
                self.is_watching = bool(self._waiting_notes()) or self.has_new_order
                if not self.is_watching:
                    return

    def add(self, entry: Entry) -> None:
        note = Note(self.destination, entry.record["key"], entry.identity())
        with suppress(OSError, RuntimeError), self.lock:
            write_note(self.store, note)
            self.has_new_order = True
            self._queue([note])
            if not self.is_watching:
                threading.Thread(target=self._watch, name="ptxcache-push", daemon=True).start()
                self.is_watching = True

    def finish(self, is_interrupted: Callable[[], bool] = bool) -> None:
        """Send what is noted, and wait for as long as entries keep arriving."""
        began = time.monotonic()
        waiting = self._waiting_notes()
        self.send_noted()
        self._queue_order()
        while not self.senders.wait(_POLL) and not is_interrupted():
            now = time.monotonic()
            if self.outage.problem() is not None:
                deadline = self.busy_since + _PATIENCE_IN_OUTAGE
            else:
                size = sum(list(self.queued.values()))
                deadline = max(began, self.last_arrival) + self.patience + size / _SLOWEST_BYTES_PER_SECOND
            if now > min(deadline, began + _LONGEST_WAIT):
                self._fail("it was not done when the program ended", began)
                return
        left = self._waiting_notes()
        if left and left < waiting and not is_interrupted():  # some were passed over for their key's lock
            self.finish(is_interrupted)

    def finish_for_good(self, is_interrupted: Callable[[], bool]) -> None:
        """For a `ptxcache run`, after which its machine may be gone. It tries despite an earlier failure."""
        self.outage.end()
        for _ in range(_LAST_TRIES):
            self.paused_until = 0.0
            began = time.monotonic()
            self.finish(is_interrupted)
            if self.last_arrival < began or is_interrupted():
                return


_pushers: dict[tuple[int, str, str], Pusher] = {}


def pusher_for(store: Store, location: str, *, begins: bool = True) -> Pusher:
    """The process's one pusher for this cache and tier. If it `begins`, it sends what earlier processes have left."""
    subject = os.getpid(), store.directory, location
    if subject not in _pushers:
        pusher = _pushers.setdefault(subject, Pusher(store, location))
        if util := sys.modules.get("multiprocessing.util"):  # its forked children end without `atexit`
            util.Finalize(None, _finish, exitpriority=-100)
        if begins:
            pusher.send_noted()
    return _pushers[subject]


@atexit.register
def _finish() -> None:
    with suppress(KeyboardInterrupt, ValueError):  # the latter is for a variable with a wrong value
        now = settings()
        # The program's children may have left notes, as a Pool's do when it is terminated.
        if now.push and now.directory and not now.disabled and notes_in(store := Store(now.directory, now.max_size)):
            pusher_for(store, now.push)
        for (process, *_), pusher in list(_pushers.items()):
            if process == os.getpid():
                pusher.finish()
