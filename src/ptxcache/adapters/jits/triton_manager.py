"""The cache manager that Triton makes for each kernel, launcher stub and tuning result.

The files lie in Triton's own folder, as ever, because Inductor reads them there.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from triton import knobs
from triton.compiler import ASTSource
from triton.runtime import Autotuner
from triton.runtime.cache import FileCacheManager

from ...api.cache import lookup_for
from ...base import log
from ...base.config import settings
from ...base.files import read_file, read_or_empty
from ...base.fingerprints import memo_name
from ...cache.lookup import Answer
from ...errors import CacheMissError
from ...jobs.files import File, ForeignJob, packed, unpacked
from .machine import machine_facts
from .own_code import digest_of
from .triton_reads import Reads

_TUNING = ".autotune.json"
_CONSTANTS = "a constant that it reads"
_SECONDS_BETWEEN_LOOKS = 0.1


@contextmanager
def _never_failing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warn_once("triton", f"some of Triton's kernels are not cached: {type(error).__name__}: {error}")


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _caller() -> FrameType:
    """The function of Triton's that has called the manager."""
    ours = ("ptxcache.", "contextlib")
    frames = _frames_from(sys._getframe())  # noqa: SLF001
    return next(frame for frame in frames if not frame.f_globals.get("__name__", "").startswith(ours))


def _facts_of_kernel(caller: FrameType) -> dict[str, str]:
    """Triton tells a manager only its key, so the kernel is found among the caller's variables, by its type."""
    roots: list[object] = []
    for value in list(caller.f_locals.values()):
        if isinstance(value, ASTSource):
            roots += [value.fn, value.constants]
        elif isinstance(value, Autotuner):
            roots.append(value)
    if not roots and not any(type(value).__name__ == "IRSource" for value in caller.f_locals.values()):
        raise LookupError("this release of Triton does not show which kernel it compiles")
    reads = Reads(roots)
    files = sorted(reads.files)
    return {
        _CONSTANTS: memo_name(sorted(reads.values.items()))[:16],
        "the program's code": memo_name(sorted(map(digest_of, files)))[:16],
        "the path of its source": "" if settings().any_path else memo_name(files)[:16],  # it is in the line table
        **machine_facts(has_host_code=False),
    }


class _Making:
    """A miss that Triton is working on. Triton does not say when a compile fails, so a thread watches for that."""

    def __init__(self, answer: Answer, job: ForeignJob, claim: ExitStack, caller: FrameType) -> None:
        self.answer = answer
        self.job = job
        self.started = time.monotonic()
        self._claim = claim
        self._claim.enter_context(answer.span("compiling"))
        self._is_over = threading.Event()
        self._ending = threading.Lock()
        try:
            threading.Thread(target=self._watch, args=[threading.get_ident(), caller], daemon=True).start()
        except RuntimeError:
            self.end()

    def _watch(self, thread: int, caller: FrameType) -> None:
        while not self._is_over.wait(_SECONDS_BETWEEN_LOOKS):
            if caller not in _frames_from(sys._current_frames().get(thread)):  # noqa: SLF001
                self.end()

    def store(self, files: dict[str, File]) -> None:
        self.job.result = packed(files)
        self.job.milliseconds = int((time.monotonic() - self.started) * 1000)
        self.answer.store(self.job.run(self.answer.lookup.context))

    def end(self) -> None:
        with self._ending:
            self._is_over.set()
            self._claim.close()


class Manager(FileCacheManager):  # type: ignore[misc]
    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        if named := os.environ.get("TRITON_CACHE_MANAGER"):  # the program has set it since we were installed
            module, _, name = named.partition(":")
            return getattr(importlib.import_module(module), name)(*arguments, **keywords)
        return super().__new__(cls)

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        super().__init__(key, override=override, dump=dump)
        options = knobs.compilation
        is_debugged = options.override or options.dump_ir or options.always_compile or options.use_ir_loc
        self._is_on = not (override or dump or is_debugged)
        self._making: _Making | None = None
        self._constants: str | None = None
        self._local_names: dict[str, str] = {}

    def _fetch(self, job: ForeignJob, *, holds_lock: bool = True) -> dict[str, File] | None:
        """The job's files. After a miss, the other ranks wait until this one has stored them or failed."""
        lookup = lookup_for(None, settings())
        if not lookup.store.keeps_entries:
            return None
        answer = lookup.ask(job)
        if answer.entry is None:
            with ExitStack() as claim:
                try:
                    claim.enter_context(answer.claim())
                except CacheMissError as error:
                    log.warn(f"Triton compiles although the cache is frozen: {error}")
                    return None
                if answer.entry is None:
                    if not holds_lock:
                        claim.close()
                    self._making = _Making(answer, job, claim.pop_all(), _caller())
                    return None
        files = unpacked(answer.finish()[0])
        if any("/" in name for name in files):
            raise ValueError("an entry has a file in a folder")
        return files

    def _store(self, paths: dict[str, str]) -> None:
        making, self._making = self._making, None
        if making is not None:
            with _never_failing(), ExitStack() as stack:
                stack.callback(making.end)
                files = {name: File(read_file(path)) for name, path in paths.items()}
                # This option names a file that is in no key.
                if not any(b'"ir_override": "' in file.data for name, file in files.items() if name.endswith(".json")):
                    making.store(files)

    def _has_other_constants(self, filename: str) -> bool:
        """Whether we made the local group for other constants. Triton would take it all the same."""
        noted = json.loads(read_or_empty(self._make_path(f"__grp__{filename}")) or "{}").get("ptxcache")
        return noted not in (None, self._constants)

    def get_group(self, filename: str) -> dict[str, str] | None:
        group: dict[str, str] | None = super().get_group(filename)
        if not self._is_on:
            return group
        with _never_failing():
            facts = _facts_of_kernel(_caller())
            self._constants = facts[_CONSTANTS]
            if group and not self._has_other_constants(filename):
                return group
            group = None
            files = self._fetch(ForeignJob("triton", filename.removesuffix(".json"), f"{self.key} {filename}", facts))
            if files is not None:
                group = {name: self.put(file.data, name) for name, file in files.items()}
                self.put_group(filename, group)
        return group

    def put_group(self, filename: str, group: dict[str, str]) -> Any:
        contents = {"child_paths": group, "ptxcache": self._constants}
        path = super().put(json.dumps(contents), f"__grp__{filename}", binary=False)
        self._store(group)
        return path

    def get_file(self, filename: str) -> str | None:
        is_tuning = filename.endswith(_TUNING)
        if self._is_on and (is_tuning or filename.endswith(".so")):
            with _never_failing():
                facts = _facts_of_kernel(_caller()) if is_tuning else machine_facts(has_host_code=True)
                job = ForeignJob("triton-tuner" if is_tuning else "triton", filename, f"{self.key} {filename}", facts)
                # Triton's key for a tuning result has no GPU's name, and other GPUs may share this home.
                prefix = f"{memo_name(facts['the GPU'], facts[_CONSTANTS])[:16]}." if is_tuning else ""
                self._local_names[filename] = prefix + filename
                # A kernel that is being tuned can wait for the other ranks, so they must not wait for it.
                if not self.has_file(prefix + filename) and (files := self._fetch(job, holds_lock=not is_tuning)):
                    self.put(files[filename].data, filename)
        path: str | None = super().get_file(self._local_names.get(filename, filename))
        return path

    def put(self, data: Any, filename: str, binary: bool = True) -> str:
        path: str = super().put(data, self._local_names.get(filename, filename), binary)
        if filename in self._local_names:
            self._store({filename: path})
        return path
