"""Building ahead: when a kernel that was built before misses, those that followed it will probably miss too.

So we build them speculatively, on spare CPUs, before the program asks for them.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import platform
import re
import threading
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from ...base import log
from ...base.config import settings
from ...base.keys import key_of
from ...base.threads import MEMORY_PER_WORKER, Background, Batch, check_cancelled, speculating, usable_cpus
from ...store.entry import Entry
from ...store.locks import locked
from ...store.orders import OrderItem, newest_entry, orders_with
from ..counters import count
from ..explain import title
from ..job import Job, OrderReader
from . import RequestOrder

if TYPE_CHECKING:
    from ..lookup import Lookup

_ORDERS_TRIED = 4
# Speculative builds run at most this many requests per CPU ahead of the program.
_DISTANCE = 2
# After this many consecutive compiles that are not in the order, we assume that the program has taken another path.
_MAX_UNEXPECTED_REQUESTS = 3
# A speculative build that takes this many times as long as last time, plus a few seconds, is assumed to be starved of
# CPU. The program then stops waiting for it.
_TIMEOUT_FACTOR = 3
_TIMEOUT_EXTRA_SECONDS = 3.0
_SECONDS_TO_STOP = 1.0
# A program that has just waited for one build will most likely wait for the next.
_SECONDS_BETWEEN_REQUESTS = 0.1


def _cpus() -> list[int]:
    """The CPUs that compiles may use. The first is the program's own, unless it is waiting for a speculative build."""
    available = re.search(rb"MemAvailable: *(\d+) kB", _meminfo())
    fitting = int(available[1]) * 1024 // MEMORY_PER_WORKER if available else usable_cpus()
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(usable_cpus()))
    return cpus[: min(usable_cpus(), fitting)]


def _meminfo() -> bytes:
    with contextlib.suppress(OSError), open("/proc/meminfo", "rb") as file:
        return file.read()
    return b""


class _SpeculativeBuild:
    def __init__(self, item: OrderItem) -> None:
        self.item = item
        self.job: Job | None = None  # a link's job is known only once its inputs are built
        self.batch = Batch()
        self.give_up_at: float | None = None  # set once the build has a CPU
        self.is_over = threading.Event()


class _AheadBuilder:
    """Builds the requests of one stored order ahead of the program, starting after the request that missed."""

    def __init__(
        self, lookup: Lookup, order: list[OrderItem], start: int, reader: OrderReader, cpus: list[int]
    ) -> None:
        self.lookup = lookup.under(is_speculative=True)
        self.store = lookup.store
        self.builds = [_SpeculativeBuild(item) for item in order]
        self.by_old_key = {build.item["key"]: build for build in self.builds}
        self.places: dict[str, int] = {}  # the index of each queued build, by its current key
        self.reader = reader
        self.programs_cpu, *self.cpus = cpus
        self.is_awaited = False
        self.last_awaited = 0.0
        # Two CPUs often share a core, so use only half of them until the program is seen to follow the order.
        self.threads = Background(max(1, len(self.cpus) // 2))
        self.lock = threading.Lock()
        self.next_index = start + 1
        self.unexpected_requests = 0
        self.is_stopped = False
        self.pid = os.getpid()
        for build in self.builds[: start + 1]:
            build.is_over.set()

    def advance_from(self, place: int) -> None:
        """Queue the builds that are within range, now that the program is at index `place`."""
        with self.lock:
            end = min(len(self.builds), place + 1 + _DISTANCE * (len(self.cpus) + 1))
            tasks = []
            for index in range(self.next_index, 0 if self.is_stopped else end):
                build = self.builds[index]
                with contextlib.suppress(Exception):  # the old entry may be gone, or the stored order may be malformed
                    if not self.reader.needs_results(build.item):
                        build.job = self.reader.job_of(build.item, self._result_of)
                    if build.job is not None:
                        self.places[build.job.key] = index
                tasks.append(partial(self._try, build))
            self.next_index = max(self.next_index, end)
            with contextlib.suppress(RuntimeError):
                self.threads.submit(*tasks)

    def follow(self, job: Job) -> None:
        """Called when the program is about to ask for `job`."""
        place = self.places.get(job.key)
        if place is not None:
            self.unexpected_requests = 0
            self.threads.size = len(self.cpus) + 1
            self.advance_from(place)
            self._finish_or_drop(self.builds[place])
        elif job.source:  # a link's key is not known beforehand
            self.unexpected_requests += 1
            if self.unexpected_requests >= _MAX_UNEXPECTED_REQUESTS:
                self.stop()

    def _finish_or_drop(self, build: _SpeculativeBuild) -> None:
        """Wait for a running speculative build until its deadline, and cancel it if it has not finished."""
        if build.give_up_at is not None:
            started = time.monotonic()
            self.is_awaited = True
            build.is_over.wait(max(0.0, build.give_up_at - started))
            self.last_awaited = time.monotonic()
            self.is_awaited = False
            # Subtract the wait, because the hit will count the whole build time as saved.
            if milliseconds := int((time.monotonic() - started) * 1000):
                count(self.store, f"saved_ms {-milliseconds}", settings())
        build.batch.cancel()

    def stop(self) -> None:
        if not self.is_stopped and os.getpid() == self.pid:
            self.is_stopped = True
            for build in self.builds[: self.next_index]:
                build.batch.cancel()
            self.threads.wait(_SECONDS_TO_STOP)

    def _lock_of(self, key: str) -> contextlib.AbstractContextManager[bool]:
        return locked(f"{self.store.root}/locks/{key}", wait=False)

    @contextlib.contextmanager
    def _reserve_cpu(self) -> Iterator[None]:
        """Wait for a free CPU, and hold its lock.

        All processes on this machine that use the cache share these locks.
        """
        while True:
            is_idle = self.is_awaited or time.monotonic() - self.last_awaited < _SECONDS_BETWEEN_REQUESTS
            for cpu in [*self.cpus, self.programs_cpu] if is_idle else self.cpus:
                check_cancelled()
                with self._lock_of(key_of(cpu=(platform.node(), str(cpu)))) as is_free:
                    if is_free:
                        yield
                        return
            time.sleep(0.02)

    def _result_of(self, old_key: str) -> Entry:
        build = self.by_old_key[old_key]
        while not build.is_over.wait(0.02):
            check_cancelled()
        job = build.job or self.reader.job_of(build.item, self._result_of)
        if job is None:
            raise LookupError(old_key)
        return self.lookup.fetch(job)[0]

    def _build(self, build: _SpeculativeBuild) -> None:
        job = self.reader.job_of(build.item, self._result_of) if self.reader.needs_results(build.item) else build.job
        if job is None:
            return
        with self._reserve_cpu():
            with self._lock_of(job.key) as is_free:
                if not is_free:  # another process is building this job
                    return
            seconds = newest_entry(self.store, build.item["key"]).milliseconds / 1000
            build.give_up_at = time.monotonic() + _TIMEOUT_FACTOR * seconds + _TIMEOUT_EXTRA_SECONDS
            entry, hit = self.lookup.fetch(job)
        if not hit and entry.not_stored is None:
            count(self.store, "built_ahead 1", settings())
            log.trace(f"built ahead {job.key[:12]} {title(job.describe())}")

    def _try(self, build: _SpeculativeBuild) -> None:
        # Errors are ignored. If the program asks for this job, it will run into the same error itself.
        with contextlib.suppress(BaseException), speculating(build.batch):
            check_cancelled()
            self._build(build)
        build.is_over.set()
        if all(each.is_over.is_set() for each in self.builds[: self.next_index]) and self._has_no_more_to_queue():
            self.reader.release_workers()

    def _has_no_more_to_queue(self) -> bool:
        return self.is_stopped or self.next_index == len(self.builds)


def _find_order(lookup: Lookup, keys: list[str]) -> tuple[list[OrderItem], int] | None:
    """The recent order that has the most requests after one of `keys`, and the index of that key in it."""
    index = lookup.store.order_index.raw()
    found = []
    for key in keys:
        for order in islice(orders_with(lookup.store, index, key), _ORDERS_TRIED):
            found += [(order, place) for place, item in enumerate(order[:-1]) if item["key"] == key]
    return max(found, key=lambda pair: len(pair[0]) - pair[1], default=None)


_builders: dict[RequestOrder, _AheadBuilder] = {}
_starting = threading.Lock()


def build_ahead(lookup: Lookup, requests: RequestOrder, job: Job, keys: list[str]) -> None:
    """Start building the requests that followed `job` in a stored order.

    `job` has missed, and is about to be built. Stored orders list it under `keys`.
    """
    if not _starting.acquire(blocking=False):
        return
    try:
        current = _builders.get(requests)
        if current is not None and not current.is_stopped:
            is_idle_and_off_course = current.unexpected_requests and current.threads.wait(0)
            if not is_idle_and_off_course:
                return
        found = _find_order(lookup, keys)
        if found is None or len(cpus := _cpus()) < 2:
            return
        order, place = found
        reader = job.order_reader(order[place], lookup.store)
        if reader is None:
            return
        builder = _builders[requests] = _AheadBuilder(lookup, order, place, reader, cpus)
        requests.followers["building"] = builder.follow
        log.trace(f"looking ahead at the {len(order) - place - 1} steps that followed {job.key[:12]}")
        job.prepare(lookup.context)  # the program's own worker starts first
        builder.advance_from(place)
    except (LookupError, TypeError, ValueError):  # the stored order is malformed
        return
    finally:
        _starting.release()


@atexit.register  # registered after the worker pool's exit handler, so it runs first
def _stop_all() -> None:
    for builder in list(_builders.values()):
        builder.stop()
