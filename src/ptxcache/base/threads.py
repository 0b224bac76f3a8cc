"""Threads that wait for compilers, and that Ctrl-C can stop."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# A worker that holds a precompiled CUB peaks at about this much.
_MEMORY_PER_WORKER = 768 << 20
_thread = threading.local()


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

    old = zip(read("cpu", "cpu.cfs_quota_us"), read("cpu", "cpu.cfs_period_us"), strict=False)
    for quota, period in (*read("", "cpu.max"), *(quota + period for quota, period in old)):
        if quota > 0:
            limits.append(-(-quota // period))
    memory = read("", "memory.max") + read("memory", "memory.limit_in_bytes")
    return max(1, min(limits + [size // _MEMORY_PER_WORKER for size, *_ in memory]))


class _Scope:
    """The threads of one `run_all`, and what to call to stop their work."""

    def __init__(self) -> None:
        self.cancelled = False
        self.stoppers: set[Callable[[], None]] = set()


def _scopes() -> tuple[_Scope, ...]:
    return getattr(_thread, "scopes", ())


def check_cancelled() -> None:
    """Raise on a helper thread whose caller was interrupted."""
    if any(scope.cancelled for scope in _scopes()):
        raise KeyboardInterrupt


@contextmanager
def on_cancel(stop: Callable[[], None]) -> Iterator[None]:
    for scope in _scopes():
        scope.stoppers.add(stop)
    try:
        check_cancelled()
        yield
    finally:
        for scope in _scopes():
            scope.stoppers.discard(stop)


@contextmanager
def serial(wanted: bool) -> Iterator[None]:
    """If `wanted`, `run_all` on this thread starts no others: its caller has as many as were asked for."""
    before, _thread.serial = getattr(_thread, "serial", False), wanted
    try:
        yield
    finally:
        _thread.serial = before


def run_all(work: Callable[[Item], Result], items: Sequence[Item], threads: int | None = None) -> list[Result]:
    """`work` for each item, in parallel. If some fail, raises the error of the first in the list."""
    alone = len(items) < 2 or getattr(_thread, "serial", False)
    count = 1 if alone else min(len(items), threads or usable_cpus())
    if count < 2:
        return [work(item) for item in items]
    scope, outer = _Scope(), _scopes()
    queue = iter(range(len(items)))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def serve() -> None:
        _thread.scopes = (*outer, scope)
        for index in queue:
            try:
                check_cancelled()
                results[index] = work(items[index])
            except BaseException as error:
                errors[index] = error
            if errors:
                return

    helpers = [threading.Thread(target=serve, name="ptxcache", daemon=True) for _ in range(count)]
    try:
        for helper in helpers:
            helper.start()
        for helper in helpers:
            helper.join()
    except BaseException:
        scope.cancelled = True
        for stop in list(scope.stoppers):
            stop()
        raise
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]
