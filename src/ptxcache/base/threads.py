"""Threads that wait for compilers, and that Ctrl-C can stop."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# A worker that holds a precompiled CUB peaks at about this much.
_MEMORY_PER_WORKER = 768 << 20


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
    memory = read("", "memory.max") + read("memory", "memory.limit_in_bytes")
    limits += [numbers[0] // _MEMORY_PER_WORKER for numbers in memory]
    return max(1, min(limits))


def has_address_limit() -> bool:
    """Whether `ulimit -v` is in force. Address space that is only reserved then leaves less for a compiler."""
    if os.name == "nt":
        return False
    import resource

    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY


class _Batch:
    """The work of one `run_all`, and what to call to stop it."""

    def __init__(self) -> None:
        self.cancelled = False
        self.stoppers: set[Callable[[], None]] = set()

    def cancel(self) -> None:
        self.cancelled = True
        for stop in list(self.stoppers):
            stop()


class _ThreadState(threading.local):
    batches: tuple[_Batch, ...] = ()  # the `run_all` calls that this thread works for, outermost first
    serial = False


_thread = _ThreadState()


def check_cancelled() -> None:
    """Raise on a helper thread whose caller was interrupted."""
    if any(batch.cancelled for batch in _thread.batches):
        raise KeyboardInterrupt


@contextmanager
def on_cancel(stop: Callable[[], None]) -> Iterator[None]:
    """Have `stop` called if this thread's caller is interrupted meanwhile."""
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
    """Stop the compilers that this thread is waiting for after so long, and raise TimeoutError."""
    if seconds is None:
        yield
        return
    batch = _Batch()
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
def serial(*, wanted: bool = True) -> Iterator[None]:
    """If `wanted`, `run_all` on this thread starts no threads, because the caller already has enough."""
    before = _thread.serial
    _thread.serial = wanted
    try:
        yield
    finally:
        _thread.serial = before


def run_all(work: Callable[[Item], Result], items: Sequence[Item], threads: int | None = None) -> list[Result]:
    """`work` for each item, in parallel. If some fail, raises the error of the first in the list."""
    # Once the main thread has ended, Python lets no executor take work.
    alone = len(items) < 2 or _thread.serial or not threading.main_thread().is_alive()
    count = 1 if alone else min(len(items), threads or usable_cpus())
    if count < 2:
        return [work(item) for item in items]
    from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

    batch = _Batch()
    batches = (*_thread.batches, batch)

    def work_in_batch(item: Item) -> Result:
        _thread.batches = batches
        check_cancelled()
        return work(item)

    executor = ThreadPoolExecutor(count, "ptxcache")
    try:
        futures = [executor.submit(work_in_batch, item) for item in items]
        wait(futures, return_when=FIRST_EXCEPTION)
        executor.shutdown(cancel_futures=True)
    except BaseException:
        executor.shutdown(wait=False, cancel_futures=True)
        batch.cancel()
        raise
    return [future.result() for future in futures]
