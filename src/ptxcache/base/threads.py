"""Threads that wait for compilers, and that Ctrl-C can stop."""

from __future__ import annotations

import atexit
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# A worker that holds a precompiled CUB peaks at about this much.
MEMORY_PER_WORKER = 768 << 20
_SECONDS_TO_STOP = 2.0


def _cgroup_numbers(mount: str, membership: str, controller: str, name: str) -> Iterator[list[int]]:
    """The numbers in a control file of this process's group and of each group above it."""
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        while controller in controllers.split(","):
            try:
                with open(f"{mount}/{controller}{path}/{name}") as file:
                    yield [int(word) for word in file.read().split()]
            except (OSError, ValueError):  # no such controller, or "max"
                pass
            if path in ("", "/"):
                break
            path = os.path.dirname(path)


def usable_cpus(mount: str = "/sys/fs/cgroup", membership_file: str = "/proc/self/cgroup") -> int:
    """How many compilers fit in this process's CPU affinity and its container's limits."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    try:
        with open(membership_file) as file:
            membership = file.read()
    except OSError:
        return limits[0]

    def read(controller: str, name: str) -> list[list[int]]:
        return [numbers for numbers in _cgroup_numbers(mount, membership, controller, name) if numbers]

    quotas = read("", "cpu.max")  # cgroup v2: a quota and a period in one file
    for quota, period in zip(read("cpu", "cpu.cfs_quota_us"), read("cpu", "cpu.cfs_period_us"), strict=False):
        quotas.append(quota + period)
    limits += [math.ceil(allowed / period) for allowed, period in quotas if allowed > 0]
    memory = read("", "memory.max") + read("", "memory.high") + read("memory", "memory.limit_in_bytes")
    limits += [numbers[0] // MEMORY_PER_WORKER for numbers in memory]
    return max(1, min(limits))


def has_address_limit() -> bool:
    """Whether `ulimit -v` is in force. Address space that is only reserved then leaves less for a compiler."""
    if os.name == "nt":
        return False
    import resource

    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY


def at_exit(action: Callable[[], None]) -> None:
    """Like `atexit.register`, also in a forked child of multiprocessing, which ends without that. It may run twice."""
    atexit.register(action)
    if (util := sys.modules.get("multiprocessing.util")) and sys.modules["multiprocessing"].parent_process():
        util.Finalize(None, action, exitpriority=0)


class Batch:
    """Work on one or more threads that is cancelled as a whole.

    `stoppers` are the callbacks that interrupt the work.
    """

    def __init__(self) -> None:
        self.cancelled = False
        self.stoppers: set[Callable[[], None]] = set()

    def cancel(self) -> None:
        self.cancelled = True
        for stop in list(self.stoppers):
            stop()


class _ThreadState(threading.local):
    batches: tuple[Batch, ...] = ()  # the batches that this thread works for, outermost first
    serial = False
    is_speculative = False


_thread = _ThreadState()


def check_cancelled() -> None:
    """Raise KeyboardInterrupt if a batch that this thread works for has been cancelled."""
    if any(batch.cancelled for batch in _thread.batches):
        raise KeyboardInterrupt


@contextmanager
def on_cancel(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` if one of this thread's batches is cancelled during the block."""
    for batch in _thread.batches:
        batch.stoppers.add(stop)
    try:
        check_cancelled()
        yield
    finally:
        for batch in _thread.batches:
            batch.stoppers.discard(stop)


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """After `seconds`, stop the compilers that this thread is waiting for, and raise TimeoutError."""
    if seconds is None:
        yield
        return
    batch = Batch()
    before = _thread.batches
    _thread.batches = (*before, batch)
    timer = threading.Timer(seconds, batch.cancel)
    timer.start()
    try:
        yield
    except KeyboardInterrupt:
        if batch.cancelled:
            raise TimeoutError(f"the compile took more than {seconds} s") from None
        raise
    finally:
        timer.cancel()
        _thread.batches = before


@contextmanager
def speculating(batch: Batch) -> Iterator[None]:
    """Mark this thread's work as speculative: its compilers run at low priority, and stop when `batch` is cancelled."""
    _thread.batches, _thread.is_speculative = (batch,), True
    try:
        yield
    finally:
        _thread.batches, _thread.is_speculative = (), False


def is_speculative() -> bool:
    return _thread.is_speculative


@contextmanager
def serial(*, wanted: bool = True) -> Iterator[None]:
    """If `wanted`, `run_all` on this thread starts no threads, because the caller already has enough."""
    before = _thread.serial
    _thread.serial = wanted
    try:
        yield
    finally:
        _thread.serial = before


class Background:
    """Runs tasks in order, on threads that end when the queue is empty.

    Unlike a ThreadPoolExecutor's threads, these never delay the exit of the process.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._waiting: deque[Callable[[], object]] = deque()
        self._threads = 0
        self._changed = threading.Condition()

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    self._threads -= 1
                    self._changed.notify_all()
                    return
                task = self._waiting.popleft()
            task()

    def submit(self, *tasks: Callable[[], object]) -> None:
        """Queue tasks, which must not raise. Raises RuntimeError if not even one thread can be started."""
        with self._changed:
            self._waiting.extend(tasks)
            for _ in range(min(len(self._waiting), self.size - self._threads)):
                try:
                    threading.Thread(target=self._serve, name="ptxcache", daemon=True).start()
                except RuntimeError:
                    if not self._threads:
                        raise
                    break
                self._threads += 1

    def drop_waiting(self) -> None:
        with self._changed:
            self._waiting.clear()

    def wait(self, seconds: float | None = None) -> bool:
        """Wait until all tasks are done. Returns False if that takes longer than `seconds`."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._threads, seconds)


def run_all(work: Callable[[Item], Result], items: Sequence[Item], threads: int | None = None) -> list[Result]:
    """Call `work` on each item, in parallel. If several calls fail, raises the error of the earliest item."""
    # Some Python versions cannot start a thread once the main thread has ended.
    alone = len(items) < 2 or _thread.serial or not threading.main_thread().is_alive()
    count = 1 if alone else min(len(items), threads or usable_cpus())
    if count < 2:
        return [work(item) for item in items]
    batch = Batch()
    inherited = (*_thread.batches, batch), _thread.is_speculative
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def work_on(index: int) -> None:
        _thread.batches, _thread.is_speculative = inherited
        try:
            check_cancelled()
            results[index] = work(items[index])
        except BaseException as error:
            errors[index] = error
            helpers.drop_waiting()

    helpers = Background(count)
    try:
        helpers.submit(*(partial(copy_context().run, work_on, index) for index in range(len(items))))
        helpers.wait()
    except BaseException:
        helpers.drop_waiting()
        batch.cancel()
        helpers.wait(_SECONDS_TO_STOP)
        raise
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]
