"""Looking ahead: a program asks for its kernels one at a time, but mostly in the same order as last time.

This module records that order, and is the only one here that a local hit imports. `building.py` and `fetching.py`
use the orders of earlier runs.
"""

from __future__ import annotations

import atexit
import os
import re
import sys
import time
from collections.abc import Callable

from ...base.files import touch
from ...base.miss import Miss, Reason
from ...store.disk import Store
from ...store.entry import Entry
from ...store.side_files import ORDERS
from ..job import Job

_CHANGES = (Reason.HEADER, Reason.PATH, Reason.TOOLKIT, Reason.TOOLCHAIN, Reason.RECIPE, Reason.BACKEND)
# An order keeps its jobs in memory, so it stops growing at this size, which is about 4,000 small kernels.
_MOST_BYTES = 128 << 20
_BYTES_PER_ITEM = 24 << 10
# After saving an order, wait at least this many times as long as the save took before saving it again.
_PAUSE_FACTOR = 20


class RequestOrder:
    """What this process has asked of one cache so far."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.jobs: dict[str, Job] = {}  # by key, in order
        self.made_by: dict[str, str] = {}  # for the digest of each result, its job's key
        # Callbacks that are called with every job, before the job is looked up.
        self.followers: dict[object, Callable[[Job], None]] = {}
        self.name = os.urandom(16).hex()
        self.saved_items = 0
        self._bytes_left = _MOST_BYTES
        self._next_save = 0.0

    def announce(self, job: Job) -> None:
        for follow in list(self.followers.values()):
            follow(job)

    def earlier_keys(self, job: Job, miss: Miss | None) -> list[str]:
        """The job's keys in the stored orders, if the cause of its miss is likely to affect other jobs too."""
        index = self.store.order_index.raw()
        if miss is not None and miss.reason in _CHANGES:
            keys = [job.key]
        else:  # the target may have changed
            others = [job.for_target(target.decode()) for target in set(re.findall(rb" ([a-z]+_\w+)", index))]
            keys = [other.key for other in others if other is not None and other.key != job.key]
        return [key for key in keys if f" {key[:8]} ".encode() in index]

    def add(self, job: Job, entry: Entry, *, is_new_here: bool) -> None:
        if job.key in self.jobs or self._bytes_left < 0:
            return
        self.jobs[job.key] = job
        self.made_by[entry.record.get("digest", "")] = job.key
        self._bytes_left -= _BYTES_PER_ITEM + len(job.source) + len(entry.data)
        # Save during the run too, because a server is more often killed than it exits normally.
        if is_new_here and (started := time.monotonic()) > self._next_save:
            self._save(from_item=self.saved_items)
            self._next_save = started + _PAUSE_FACTOR * (time.monotonic() - started)

    def _save(self, from_item: int) -> None:
        if len(self.jobs) > 1:
            from ...store.orders import save_order

            jobs = list(self.jobs.values())
            targets = sorted({job.target for job in jobs} - {""})
            items = [job.order_item(self.made_by) for job in jobs]
            save_order(self.store, self.name, items, [*targets, *self.index_words(from_item)])
            self.saved_items = len(items)

    def index_words(self, from_item: int) -> list[str]:
        keys = list(self.jobs)[from_item:]
        return [key[:8] for key in keys]

    def finish(self) -> None:
        """Save the order, unless a stored order already contains the same sequence of keys."""
        index = self.store.order_index.raw() if len(self.jobs) > 1 else b""
        at = index.rfind(" ".join(self.index_words(0)).encode())
        start = index.rfind(b"\n", 0, max(at, 0)) + 1
        path = f"{self.store.root}/{ORDERS}/{index[start : start + 32].decode('latin-1')}"
        if at >= 0 and os.path.isfile(path):
            touch(path)
        else:
            self._save(from_item=0)


_orders: dict[str, RequestOrder] = {}


def order_of(store: Store) -> RequestOrder:
    requests = _orders.get(store.directory)
    return requests or _orders.setdefault(store.directory, RequestOrder(store))


def keys_asked_for(store: Store) -> list[str]:
    return list(order_of(store).jobs)


def _restore_exit_by_sigint() -> None:
    """Make sure that a program that Ctrl-C ended still exits by SIGINT.

    Python keeps a flag for that, but resets the flag whenever it executes a string, as any import that defines a named
    tuple does. Raising KeyboardInterrupt from a string sets the flag again.
    """
    traceback = getattr(sys, "last_traceback", None)
    # An embedded console sets these names too, for an interrupt that it has handled further down the stack.
    ended_the_program = traceback is not None and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1")
    if ended_the_program and sys.last_type is KeyboardInterrupt:
        try:
            exec("raise KeyboardInterrupt")
        except KeyboardInterrupt:
            pass


@atexit.register  # registered before ptxcache's other exit handlers, so it runs last
def _finish() -> None:
    for requests in list(_orders.values()):
        if os.path.isdir(requests.store.root):  # a cache that was removed meanwhile stays removed
            requests.finish()
    _restore_exit_by_sigint()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_orders.clear)
