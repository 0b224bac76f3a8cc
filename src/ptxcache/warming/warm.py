"""`warm`: make sure that the cache holds all that a manifest or a recording asks for."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from ..api.cache import Cache
from ..base import log
from ..base.config import settings
from ..base.files import PathLike
from ..base.fingerprints import memo_name
from ..base.miss import Miss
from ..base.threads import run_all, serial, usable_cpus
from ..cache.finding import admit
from ..cache.lookup import Lookup
from ..errors import Error, ToolchainError
from ..jobs.plan import Plan
from ..request.arch import Arch
from ..store.entry import Entry, identity_in
from ..store.orders import save_order
from ..store.record import Step, title_of
from ..toolchain.discovery import find_tool
from .loading import targets, tasks_of
from .tasks import Found, Task
from .transfer import lookup_with_store, push_entries

if TYPE_CHECKING:
    from concurrent.futures import Executor


@dataclass
class Problem:
    what: str
    why: str
    call: str = ""  # which of the application's calls it concerns


@dataclass
class WarmReport:
    total: int = 0
    built: int = 0
    cached: int = 0
    pushed: int = 0
    missing: list[Problem] = field(default_factory=list)
    failed: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return not self.missing and not self.failed


# Looking in a shared tier is mostly waiting.
_TIER_THREADS = 16


class _Outcome(Enum):
    BUILT = auto()
    CACHED = auto()  # another process or a tier had the result by the time that the task's turn came


class Warming:
    def __init__(self, lookup: Lookup, progress: Callable[[int, int], None] | None) -> None:
        self.lookup = lookup
        self.local = lookup.under(only_local=True)
        self.progress = progress
        self.report = WarmReport()
        self.needed: dict[str, set[str]] = {}  # for each key that the tasks use, the identities of its entries
        self._keys: dict[Task, list[str]] = {}
        self._ended: list[Task] = []
        self._outcomes: dict[Task, _Outcome] = {}
        self._failures: dict[Task, str] = {}
        self._remote_failures: dict[Task, str] = {}
        self._remote_versions: dict[str, str] = {}

    def _end(self, task: Task) -> None:
        self._ended.append(task)
        if self.progress is not None:
            self.progress(len(self._ended), self.report.total)

    def _note_needed(self, task: Task, entries: list[Entry]) -> None:
        self._keys[task] = [entry.record["key"] for entry in entries]
        for entry in entries:
            self.needed.setdefault(entry.record["key"], set()).add(entry.identity())

    def _warn(self, message: str) -> None:
        if message not in self.report.warnings:
            self.report.warnings.append(message)
            log.warn(message)

    def _look_everywhere(self, task: Task, copy_here: bool) -> Found:
        found = task.look_up(self.lookup)
        for entry in found.entries if copy_here and self.lookup.tiers else ():
            if entry.identity() not in map(identity_in, self.lookup.store.names(entry.record["key"])):
                self.lookup.keep(entry)
        self._note_needed(task, found.entries)
        return Found([], found.problem)  # the entries themselves may not all fit in memory

    def _find_missing(self, tasks: list[Task], copy_here: bool) -> dict[Task, str]:
        """The tasks that the cache cannot answer, each with why."""
        self.report.total = len(tasks)
        threads = _TIER_THREADS if self.lookup.tiers else 1
        results = run_all(lambda task: self._look_everywhere(task, copy_here), tasks, threads)
        missing = {}
        for task, found in zip(tasks, results, strict=True):
            if found.problem is None:
                self._outcomes[task] = _Outcome.CACHED
                self._end(task)
            else:
                missing[task] = found.problem
        return missing

    def check(self, tasks: list[Task]) -> None:
        for task, problem in self._find_missing(tasks, copy_here=False).items():
            self.report.missing.append(Problem(task.title(), problem, task.via()))
            self._end(task)
        self.report.cached = len(self._outcomes)

    def fill(self, tasks: list[Task], jobs: int | None, executor: Executor | None) -> None:
        pending = list(self._find_missing(tasks, copy_here=True))
        if executor is not None and not self.lookup.frozen:
            self._build_remotely([task for task in pending if task.error is None], executor)
        here = [task for task in pending if task not in self._outcomes]
        threads = jobs or usable_cpus()
        run_all(lambda task: self._build_here(task, alone=len(here) >= threads), here, threads)
        # Only a second look shows that all is still there: the size limit may have evicted some.
        to_look_at = set(tasks if self.lookup.tiers else pending)
        for task in tasks:
            if task in to_look_at and task not in self._failures:
                found = task.look_up(self.local.under(frozen=True))
                self._note_needed(task, found.entries)
                if found.problem is not None:
                    self._failures[task] = f"built, but not in the cache afterwards: {found.problem}"
            if task in self._failures:
                self.report.failed.append(Problem(task.title(), self._failures[task], task.via()))
            elif self._outcomes[task] is _Outcome.CACHED:
                self.report.cached += 1
            else:
                self.report.built += 1
        # The tasks of a recording are in the program's request order. Save that order, so that a push can send it
        # along.
        keys = list(dict.fromkeys(key for task in tasks for key in self._keys.get(task, ())))
        if len(keys) > 1 and settings().ahead:
            save_order(self.lookup.store, memo_name(keys), [{"key": key} for key in keys], [])

    def _build_here(self, task: Task, alone: bool) -> None:
        try:
            with serial(wanted=alone):
                entries, hit = task.run(self.lookup)
        except ToolchainError as error:  # with no compiler here, a remote worker's error is more useful
            self._failures[task] = self._remote_failures.get(task, str(error))
        except (Error, OSError, ValueError) as error:
            self._failures[task] = str(error)
        else:
            self._outcomes[task] = _Outcome.CACHED if hit else _Outcome.BUILT
            for entry in entries:
                if entry.not_stored is not None:
                    self._failures.setdefault(task, f"not stored: {entry.not_stored.text}")
        self._end(task)

    def _build_remotely(self, tasks: list[Task], executor: Executor) -> None:
        from .remote import run_remotely

        for task, result in run_remotely(tasks, executor):
            if result.problem is not None:
                self._remote_failures[task] = result.problem
                if not result.is_the_sources_fault:
                    self._warn(f"{result.problem.splitlines()[0]}; building its share here")
                continue
            for raw in result.entries:
                # No signature is needed: the caller chose the workers, and trusts them like its local compilers.
                entry = admit(raw, None, trusted_keys=())
                if not isinstance(entry, Miss):
                    self.lookup.keep(entry)
                    for step in entry.record["parts"]:
                        self._compare_tools(step)
            if task.look_up(self.local.under(frozen=True)).problem is None:
                self._outcomes[task] = _Outcome.BUILT
                self._end(task)
                if problem := task.look_up(self.local).problem:
                    self._warn(f"what a worker built serves only frozen machines, and not this one: {problem}")

    def _compare_tools(self, step: Step) -> None:
        name, version = step["tool"], step["version"]
        own = find_tool(name, self.lookup.store.memo)
        expected = own.version if own else self._remote_versions.setdefault(name, version)
        if version != expected:
            whose = "this machine" if own else "another"
            self._warn(f"a worker has {title_of(name)} {version}, but {whose} has {expected}")


def _shard(tasks: list[Task], shard: str | tuple[int, int] | None) -> list[Task]:
    if shard is None:
        return tasks
    try:
        index, count = map(int, shard.split("/") if isinstance(shard, str) else shard)
    except ValueError:
        index = count = 0
    if not 1 <= index <= count:
        raise ValueError(f"shard must be I/N with I from 1 to N, like 1/4, not {shard!r}")
    # The calls for one kernel stay together, and each machine gets some of the costly ones.
    order = {title: place for place, title in enumerate(dict.fromkeys(task.title() for task in tasks))}
    return [task for task in tasks if order[task.title()] % count == index - 1]


def _progress_bar() -> Callable[[int, int], None] | None:
    if sys.stderr is None or not sys.stderr.isatty():
        return None

    def draw(done: int, total: int) -> None:
        bar = f"[{'#' * (30 * done // total):<30}] {done}/{total}"
        sys.stderr.write(f"\r{bar}" if done < total else f"\r{' ' * len(bar)}\r")
        sys.stderr.flush()

    return draw


def warm(
    manifest: PathLike | Any,
    *,
    arch: Arch | Iterable[Arch] | None = None,
    jobs: int | None = None,
    shard: str | tuple[int, int] | None = None,
    check: bool = False,
    executor: Executor | None = None,
    push: PathLike | None = None,
    cache: Cache | None = None,
) -> WarmReport:
    """Build what a manifest, a recording, or a module built by TVM or TIRx needs. Needs no GPU.

    A kernel that fails does not stop the others and raises nothing: look at the report's `ok`.
    """
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise ValueError(f"jobs must be a number from 1 up, not {jobs!r}")
    if check and push is not None:
        raise ValueError("a check builds nothing, so there is nothing to push")
    started = time.monotonic()
    warming = Warming(lookup_with_store(cache), _progress_bar())

    def run(tasks: list[Task]) -> None:
        if check:
            warming.check(_shard(tasks, shard))
        else:
            warming.fill(_shard(tasks, shard), jobs, executor)

    if isinstance(manifest, (str, os.PathLike)):
        with tasks_of(manifest, arch) as tasks:
            run(tasks)
    else:
        from ..adapters import requests_of_module

        requests = enumerate(requests_of_module(manifest, targets(arch)), 1)
        run([Task(f"{request.name} #{n}", Plan.of_compile(request)) for n, request in requests])
    if push is not None:
        try:
            warming.report.pushed = push_entries(warming.lookup, push, warming.needed)
        except Error as error:
            warming.report.failed.append(Problem("push", str(error)))
    warming.report.seconds = round(time.monotonic() - started, 3)
    return warming.report
