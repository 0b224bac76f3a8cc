"""`warm`: make sure that the cache holds all that a manifest or a recording asks for."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..base import log
from ..base.config import settings
from ..base.threads import run_all, serial, usable_cpus
from ..cache.explain import tool_name
from ..cache.lookup import Cache, resolve
from ..errors import CacheMissError, Error
from ..request.arch import Arch, parse_arch
from ..request.compile import PathLike
from ..store.entry import Entry
from ..toolchain.discovery import BACKEND_OF, family
from .tasks import Task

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


def targets(arch: Arch | Iterable[Arch] | None) -> list[str]:
    if arch is None:
        return []
    one = isinstance(arch, (int, float)) or (isinstance(arch, tuple) and len(arch) == 2 and arch[1] in range(10))
    items: Any = arch.split(",") if isinstance(arch, str) else [arch] if one else arch
    return list(dict.fromkeys(map(parse_arch, items)))


def storing(cache: Cache | None) -> Cache:
    found = resolve(cache, settings())
    if found._store is None:
        raise ValueError(
            "there is no cache to work on: PTXCACHE_DISABLE is set, or there is no home and no PTXCACHE_DIR"
        )
    return found


@contextmanager
def tasks_of(source: PathLike, arch: Arch | Iterable[Arch] | None) -> Iterator[list[Task]]:
    """The tasks of a manifest or a recording, each once, in an order that every machine agrees on."""
    from .manifest import load_manifest
    from .replay import is_recording, load_recording

    path, archs = os.fspath(source), targets(arch)
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is not a manifest or a recording, but a directory or a device")
    with tempfile.TemporaryDirectory(prefix="ptxcache-") as scratch:
        tasks = load_recording(path, archs, scratch) if is_recording(path) else load_manifest(path, archs)
        yield list({task.identity(): task for task in tasks}.values())


def look_up(task: Task, cache: Cache) -> list[Entry] | str:
    """The entries that a task needs, or why the cache cannot answer it. Builds nothing."""
    try:
        with serial(True):
            return task.run(cache._view(look_only=True))[0]
    except CacheMissError as miss:
        return str(vars(miss)["_reason"])
    except (Error, OSError, ValueError) as error:
        return str(error)


class Warming:
    def __init__(self, cache: Cache, progress: Callable[[int, int], None] | None) -> None:
        self.cache, self.report, self.progress = cache, WarmReport(), progress
        self.needed: dict[str, set[str]] = {}  # key -> identities
        self._ended: list[Task] = []

    def _end(self, task: Task) -> None:
        self._ended.append(task)
        if self.progress is not None:
            self.progress(len(self._ended), self.report.total)

    def _keep(self, entries: list[Entry]) -> None:
        for entry in entries:
            self.needed.setdefault(entry.meta["key"], set()).add(entry.identity())

    def _warn(self, message: str) -> None:
        if message not in self.report.warnings:
            self.report.warnings.append(message)
            log.warn(message)

    def run(self, tasks: list[Task], check: bool, jobs: int | None, executor: Executor | None) -> None:
        report, local = self.report, self.cache._view(shared=[])
        report.total = len(tasks)
        pending = []
        for task in tasks:
            found = look_up(task, self.cache if check else local)
            if isinstance(found, str) and not check:
                pending.append(task)
                continue
            if isinstance(found, str):
                report.missing.append(Problem(task.title(), found, task.via()))
            else:
                report.cached += 1
                self._keep(found)
            self._end(task)
        sent = self._send(pending, executor) if executor is not None and not self.cache._frozen else {}
        here = [task for task in pending if sent.get(id(task), "") is not None]
        threads = jobs or usable_cpus()
        results = run_all(lambda task: self._build(task, len(here) >= threads), here, threads)
        outcomes = dict(zip(map(id, here), results, strict=True))
        # Only a second look shows that all is still there: the size limit may have evicted some.
        for task in pending:
            outcome = outcomes.get(id(task), False)
            found = outcome if isinstance(outcome, str) else look_up(task, local._view(frozen=True))
            if isinstance(found, str):
                remote = sent.get(id(task))
                why = found if found is outcome else f"built, but not in the cache afterwards: {found}"
                why = remote if remote and why.startswith("no compiler") else why
                report.failed.append(Problem(task.title(), why, task.via()))
            else:
                self._keep(found)
                report.cached += outcome is True
                report.built += outcome is not True

    def _build(self, task: Task, busy: bool) -> bool | str:
        """Whether it turned out to need no work, or why it failed."""
        try:
            with serial(busy):
                entries, hit = task.run(self.cache)
            refusal = next((entry.meta["refusal"] for entry in entries if "refusal" in entry.meta), None)
            return hit if refusal is None else f"not stored: {refusal}"
        except (Error, OSError, ValueError) as error:
            return str(error)
        finally:
            self._end(task)

    def _send(self, tasks: list[Task], executor: Executor) -> dict[int, str | None]:
        """For each task that went out (by id): None if its entries came back, else why not."""
        from .remote import run_remotely

        sent: dict[int, str | None] = {}
        versions: dict[str, str] = {}
        wanted = [
            t for t in tasks if t.error is None and (not self.cache._shared or isinstance(look_up(t, self.cache), str))
        ]
        for task, result in run_remotely(wanted, executor):
            if isinstance(result, str):
                sent[id(task)] = result
                if not result.startswith(("NVRTC cannot compile", "nvcc cannot compile", "cannot link")):
                    self._warn(f"{result.splitlines()[0]}; building its share here")
                continue
            for entry in result:
                self.cache._publish(entry)
                for part in entry.meta["parts"]:
                    self._compare(part["tool"], part["version"], versions)
            whole = not isinstance(look_up(task, self.cache._view(shared=[], frozen=True)), str)
            sent[id(task)] = None if whole else ""
            if whole:
                self._end(task)
        return sent

    def _compare(self, tool: str, version: str, versions: dict[str, str]) -> None:
        own = family(BACKEND_OF[tool], self.cache._notes).tools.get(tool)
        expected, whose = (own.version, "this machine") if own else (versions.setdefault(tool, version), "another")
        if version != expected:
            self._warn(f"a worker has {tool_name(tool)} {version}, but {whose} has {expected}")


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
    warming = Warming(storing(cache), _progress_bar())
    if isinstance(manifest, (str, os.PathLike)):
        with tasks_of(manifest, arch) as tasks:
            warming.run(_shard(tasks, shard), check, jobs, executor)
    else:
        from ..integrations import requests_of_module

        requests = requests_of_module(manifest, targets(arch))
        tasks = [Task("compile", f"{r.name} #{n}", r.arch, [r]) for n, r in enumerate(requests, 1)]
        warming.run(_shard(tasks, shard), check, jobs, executor)
    if push is not None:
        from .transfer import push_entries

        try:
            warming.report.pushed = push_entries(warming.cache, push, warming.needed)
        except Error as error:
            warming.report.failed.append(Problem("push", str(error)))
    warming.report.seconds = round(time.monotonic() - started, 3)
    return warming.report
