"""Building ahead: when a kernel that was built before misses, so will those that followed it."""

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
from ...base.threads import MEMORY_PER_WORKER, Background, Batch, check_cancelled, guessing, usable_cpus
from ...store.entry import Entry
from ...store.locks import locked
from ...store.orders import OrderStep, newest_entry, orders_with
from ..counters import count
from ..explain import title
from ..job import Job, OrderReader
from . import RequestOrder

if TYPE_CHECKING:
    from ..lookup import Lookup

_ORDERS_TRIED = 4
# The guesses stay this many steps for each CPU in front of the program.
_DISTANCE = 2
# After so many compiles in a row that are not in the order, the program has gone another way.
_MOST_STRAYS = 3
# A guess that takes this many times as long as its old build, and a few seconds more, is being starved.
_PATIENCE = 3
_SECONDS_MORE = 3.0
_SECONDS_TO_STOP = 1.0


def _spare_cpus() -> list[int]:
    """The CPUs that guesses may have. One is left for the program's own compile."""
    available = re.search(rb"MemAvailable: *(\d+) kB", _meminfo())
    fitting = int(available[1]) * 1024 // MEMORY_PER_WORKER if available else usable_cpus()
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(usable_cpus()))
    return cpus[1 : min(usable_cpus(), fitting)]


def _meminfo() -> bytes:
    with contextlib.suppress(OSError), open("/proc/meminfo", "rb") as file:
        return file.read()
    return b""


class _Guess:
    def __init__(self, step: OrderStep) -> None:
        self.step = step
        self.job: Job | None = None  # a link's is known only once its inputs are
        self.batch = Batch()
        self.give_up_at: float | None = None  # set while it has a CPU
        self.is_over = threading.Event()


class _Guesser:
    """Follows one stored order, from the step that missed."""

    def __init__(
        self, lookup: Lookup, order: list[OrderStep], start: int, reader: OrderReader, cpus: list[int]
    ) -> None:
        self.lookup = lookup.under(is_a_guess=True)
        self.store = lookup.store
        self.guesses = [_Guess(step) for step in order]
        self.by_old_key = {guess.step["key"]: guess for guess in self.guesses}
        self.places: dict[str, int] = {}  # of the guesses so far, by today's key
        self.reader = reader
        self.cpus = cpus
        # Two CPUs often share a core. So until the program is seen to follow, half of them are left alone.
        self.threads = Background(max(1, len(cpus) // 2))
        self.lock = threading.Lock()
        self.next_step = start + 1
        self.strays = 0
        self.is_stopped = False
        self.pid = os.getpid()
        for guess in self.guesses[: start + 1]:
            guess.is_over.set()

    def advance_from(self, place: int) -> None:
        """Queue the steps that are now near enough."""
        with self.lock:
            end = min(len(self.guesses), place + 1 + _DISTANCE * (len(self.cpus) + 1))
            tasks = []
            for index in range(self.next_step, 0 if self.is_stopped else end):
                guess = self.guesses[index]
                with contextlib.suppress(Exception):  # its old entry is gone, or the order is not what it seems
                    if not self.reader.needs_results(guess.step):
                        guess.job = self.reader.job_of(guess.step, self._result_of)
                    if guess.job is not None:
                        self.places[guess.job.key] = index
                tasks.append(partial(self._try, guess))
            self.next_step = max(self.next_step, end)
            with contextlib.suppress(RuntimeError):
                self.threads.submit(*tasks)

    def follow(self, job: Job) -> None:
        """The program is about to ask for `job`."""
        place = self.places.get(job.key)
        if place is not None:
            self.strays = 0
            self.threads.size = len(self.cpus)
            self.advance_from(place)
            self._finish_or_drop(self.guesses[place])
        elif job.source:  # a link's key is not known beforehand
            self.strays += 1
            if self.strays >= _MOST_STRAYS:
                self.stop()

    def _finish_or_drop(self, guess: _Guess) -> None:
        """The program waits for a guess only while that is running, and getting on."""
        if guess.give_up_at is not None:
            started = time.monotonic()
            guess.is_over.wait(max(0.0, guess.give_up_at - started))
            if milliseconds := int((time.monotonic() - started) * 1000):  # the hit will count its whole build as saved
                count(self.store, f"saved_ms {-milliseconds}", settings())
        guess.batch.cancel()

    def stop(self) -> None:
        if not self.is_stopped and os.getpid() == self.pid:
            self.is_stopped = True
            for guess in self.guesses[: self.next_step]:
                guess.batch.cancel()
            self.threads.wait(_SECONDS_TO_STOP)

    def _lock_of(self, key: str) -> contextlib.AbstractContextManager[bool]:
        return locked(f"{self.store.root}/locks/{key}", wait=False)

    @contextlib.contextmanager
    def _a_cpu(self) -> Iterator[None]:
        """All the processes of a machine that use this cache share its CPUs."""
        while True:
            for cpu in self.cpus:
                check_cancelled()
                with self._lock_of(key_of(cpu=(platform.node(), str(cpu)))) as is_free:
                    if is_free:
                        yield
                        return
            time.sleep(0.1)

    def _result_of(self, old_key: str) -> Entry:
        guess = self.by_old_key[old_key]
        while not guess.is_over.wait(0.02):
            check_cancelled()
        job = guess.job or self.reader.job_of(guess.step, self._result_of)
        if job is None:
            raise LookupError(old_key)
        return self.lookup.fetch(job)[0]

    def _build(self, guess: _Guess) -> None:
        job = self.reader.job_of(guess.step, self._result_of) if self.reader.needs_results(guess.step) else guess.job
        if job is None:
            return
        with self._a_cpu():
            with self._lock_of(job.key) as is_free:
                if not is_free:  # another rank is at it
                    return
            seconds = newest_entry(self.store, guess.step["key"]).milliseconds / 1000
            guess.give_up_at = time.monotonic() + _PATIENCE * seconds + _SECONDS_MORE
            entry, hit = self.lookup.fetch(job)
        if not hit and entry.not_stored is None:
            count(self.store, "built_ahead 1", settings())
            log.trace(f"built ahead {job.key[:12]} {title(job.describe())}")

    def _try(self, guess: _Guess) -> None:
        # Whatever goes wrong, the program will meet it by itself, if it asks at all.
        with contextlib.suppress(BaseException), guessing(guess.batch):
            check_cancelled()
            self._build(guess)
        guess.is_over.set()
        if all(each.is_over.is_set() for each in self.guesses[: self.next_step]) and self._is_at_an_end():
            self.reader.rest()

    def _is_at_an_end(self) -> bool:
        return self.is_stopped or self.next_step == len(self.guesses)


def _find_order(lookup: Lookup, keys: list[str]) -> tuple[list[OrderStep], int] | None:
    """Of the latest orders that have one of the keys, the one that goes on for longest; and that key's place."""
    index = lookup.store.order_index.raw()
    found = []
    for key in keys:
        for order in islice(orders_with(lookup.store, index, key), _ORDERS_TRIED):
            found += [(order, place) for place, step in enumerate(order[:-1]) if step["key"] == key]
    return max(found, key=lambda pair: len(pair[0]) - pair[1], default=None)


_guessers: dict[RequestOrder, _Guesser] = {}
_starting = threading.Lock()


def build_ahead(lookup: Lookup, requests: RequestOrder, job: Job, keys: list[str]) -> None:
    """`job` has missed, and is about to be built. Stored orders have it under `keys`."""
    if not _starting.acquire(blocking=False):
        return
    try:
        current = _guessers.get(requests)
        if current is not None and not current.is_stopped and not (current.strays and current.threads.wait(0)):
            return
        found = _find_order(lookup, keys)
        if found is None or not (cpus := _spare_cpus()):
            return
        order, place = found
        reader = job.order_reader(order[place], lookup.store)
        if reader is None:
            return
        guesser = _guessers[requests] = _Guesser(lookup, order, place, reader, cpus)
        requests.followers["building"] = guesser.follow
        log.trace(f"looking ahead at the {len(order) - place - 1} steps that followed {job.key[:12]}")
        job.prepare(lookup.context)  # the program's own worker starts first
        guesser.advance_from(place)
    except (LookupError, TypeError, ValueError):  # the order is not what it seems
        return
    finally:
        _starting.release()


@atexit.register  # after the pool's, so it runs first
def _stop_all() -> None:
    for guesser in list(_guessers.values()):
        guesser.stop()
