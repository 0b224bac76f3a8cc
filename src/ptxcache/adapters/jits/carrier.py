"""Carries one cache folder: puts back what this program made before, and stores what it makes now."""

from __future__ import annotations

import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from ...api.cache import lookup_for
from ...base import log
from ...base.config import settings
from ...base.fingerprints import Signature, changed_at, content_digest, memo_name, read_file_if_regular, signature
from ...base.keys import digest
from ...base.miss import Miss, Reason
from ...base.threads import run_all
from ...cache.counters import count
from ...cache.history import remember_miss
from ...cache.lookup import Answer
from ...jobs.files import File, ForeignJob, packed, unpacked
from ...store.locks import locked
from .folder_files import changed_files, put_back, writers_of
from .machine import machine_facts
from .own_code import Changed, OwnCode, own_search_path
from .run_files import keep_folder_of_run
from .snapshots import (
    Part,
    PartJob,
    Snapshot,
    SnapshotJob,
    empty_snapshot,
    files_in,
    without_files,
    without_oldest_parts,
)

_SECONDS_BETWEEN_ROUNDS = 2.0
# Looking through a large folder must not take more than this share of the time.
_SHARE_OF_TIME = 0.05
# While the program runs, a file is taken once it has been left alone for this long.
_QUIET_NS = 1_000_000_000
# A file's time can lag the clock by a tick.
_TICK_NS = 20_000_000
_LARGEST_FILE = 512 << 20
_PART_SIZE = 32 << 20
_THREADS = 8
_SNAPSHOTS_TRIED = 3


class Folder(NamedTuple):
    jit: str  # one word, for counts and messages
    path: str
    skipped: str = "(?!)"  # a pattern for the names of files and folders that stay behind
    can_move: bool = False  # whether its files work at another path
    has_index: bool = False  # whether one file lists the others, so that two folders cannot be merged
    is_lent: bool = False  # whether we made it for this run, so that all its files are the program's


class Program(NamedTuple):
    name: str
    identity: str  # the same for all runs of one program
    arguments: list[str]
    home: str
    loaded_files: Callable[[], Iterable[str]]


class Carrier:
    def __init__(self, folder: Folder, program: Program) -> None:
        self.folder = folder
        self.path = os.path.realpath(folder.path)
        self.program = program
        self.lookup = lookup_for(None, settings())
        self.quiet_lookup = self.lookup.under(is_speculative=True)
        self.code = OwnCode(program.home, folder.path)
        self.jobs: list[SnapshotJob] = []  # for these arguments, and for any
        self.snapshot = empty_snapshot()
        self.miss: Miss | None = None
        self.began = 0 if folder.is_lent else time.time_ns() - _TICK_NS
        self.seen: dict[str, Signature] = {}
        self.being_written: dict[str, tuple[str, Signature]] = {}
        self.size_made = 0
        self.seconds_to_look = 0.0
        self.is_on = self.lookup.store.keeps_entries
        self.process = os.getpid()
        self.working = threading.Lock()

    def _guarded(self, action: Callable[[], None]) -> None:
        if os.getpid() != self.process:  # after a fork, the parent goes on carrying
            return
        with self.working:
            try:
                if self.is_on:
                    action()
            except Exception as error:
                self.is_on = False
                why = f"`{error}` changed while the program ran" if isinstance(error, Changed) else repr(error)
                log.warn(f"{self.folder.jit}'s folder {self.folder.path} is not carried: {why}")

    def _folders_lock(self) -> AbstractContextManager[bool]:
        name = memo_name("folder", self.path)
        return locked(f"{self.lookup.store.root}/locks/{name}{name}", f"the contents of {self.folder.path}")

    def _count(self, line: str) -> None:
        count(self.lookup.store, line, settings())

    def _fetch_part(self, part: Part) -> dict[str, File] | None:
        entry = self.quiet_lookup.ask(PartJob(self.folder.jit, part["digest"])).entry
        return None if entry is None else unpacked(entry)

    def _put_back(self, answer: Answer) -> bool:
        """Puts back all of a snapshot's files that the folder lacks, or none if a part is missing."""
        assert answer.entry is not None
        snapshot: Snapshot = json.loads(answer.entry.data)
        wanted = {name for name in files_in(snapshot) if not os.path.lexists(f"{self.path}/{name}")}
        with answer.span("fetching"):
            parts = [part for part in snapshot["parts"] if wanted & part["files"].keys()]
            fetched = run_all(self._fetch_part, parts, _THREADS)
            if missing := {part["digest"] for part, files in zip(parts, fetched, strict=True) if files is None}:
                for job in self.jobs:
                    job.missing_parts |= missing
                return False
            files = {name: file for each in fetched for name, file in (each or {}).items() if name in wanted}
            written = [name for name, file in files.items() if put_back(self.path, name, file)]
        self.seen |= {name: sign for name in written if (sign := signature(f"{self.path}/{name}"))}
        self.snapshot = snapshot
        if written:
            answer.finish()
            self._count(f"folder:{self.folder.jit}:put_back {len(written)}")
        return True

    def _begin(self) -> None:
        folder, program = self.folder, self.program
        if os.path.exists(self.path) and os.stat(self.path).st_uid != os.geteuid():
            self.is_on = False
            log.warn(f"{folder.jit}'s folder {folder.path} is left alone: another user owns it")
            return
        self.code.add(program.loaded_files())
        facts = machine_facts(has_host_code=True) | {
            "the folder's path": "" if folder.can_move else memo_name(folder.path)
        }
        facts["Python's search path"] = memo_name(own_search_path(program.home))[:16]
        subjects = [memo_name(program.identity, program.arguments), memo_name(program.identity)]
        self.jobs = [SnapshotJob(folder.jit, program.name, subject, facts, self.code) for subject in subjects]
        with self._folders_lock():
            is_merge = folder.has_index and next(changed_files(self.path, 0, re.compile(folder.skipped)), None)
            if is_merge:
                self.is_on = False
                return
            for job in self.jobs:
                for _ in range(_SNAPSHOTS_TRIED):
                    answer = self.lookup.ask(job)
                    if answer.entry is None:
                        self.miss = self.miss or answer.why_not()
                        break
                    if self._put_back(answer):
                        return

    def _whole_new_files(self, *, is_last: bool) -> dict[str, Signature]:
        newest = time.time_ns() - (0 if is_last else _QUIET_NS)
        started = time.thread_time()
        changed = changed_files(self.path, self.began, re.compile(self.folder.skipped))
        new = {name: sign for name, sign in changed if self.seen.get(name) != sign and sign[2] <= _LARGEST_FILE}
        self.seconds_to_look = time.thread_time() - started
        quiet = {name: sign for name, sign in new.items() if changed_at(sign) <= newest}
        if self.folder.has_index:  # it stays open, and must agree with the other files
            return quiet if quiet == new else {}
        writers = writers_of(self.path) if new else {}
        being_written = {name: (writer, new[name]) for name, writer in writers.items() if name in new}
        # A file that has not changed since its writer, now gone, had it open may be cut short.
        for name, (writer, sign) in self.being_written.items():
            if new.get(name) == sign and not os.path.exists(writer):
                being_written[name] = writer, sign
        self.being_written = being_written
        return {name: sign for name, sign in quiet.items() if name not in being_written}

    def _store(self, job: ForeignJob, result: bytes) -> None:
        job.result = result
        Answer(self.quiet_lookup, job, is_recorded=False).store(job.run(self.lookup.context))

    def _store_part(self, files: dict[str, File]) -> Part:
        result = packed(files)
        self._store(PartJob(self.folder.jit, digest(result)), result)
        size = sum(len(file.data) for file in files.values())
        self.size_made += size
        return {"digest": digest(result), "size": size, "files": {n: content_digest(f.data) for n, f in files.items()}}

    def _take_over_other_ranks_parts(self) -> None:
        """The ranks of one machine share the folder, and each adds to the snapshot that the last one stored."""
        entry = self.quiet_lookup.under(only_local=True).ask(self.jobs[0]).entry
        if entry is not None:
            theirs: Snapshot = json.loads(entry.data)
            if all(os.path.exists(f"{self.path}/{name}") for name in files_in(theirs)):
                self.snapshot = theirs

    def _report_made(self, number: int) -> None:
        jit = self.folder.jit
        self._count(f"folder:{jit}:made {number}")
        if self.size_made == 0:
            miss = self.miss or Miss(Reason.NEW, "the program has made files that it had not made before")
            remember_miss(self.lookup.store, self.jobs[0].key, self.jobs[0].describe(), miss, jit)
            if self.lookup.frozen:
                log.warn_once(("frozen", self.path), f"{jit} compiles although the cache is frozen: {miss.text}")

    def _store_parts(self, signs: dict[str, Signature]) -> list[Part]:
        known = files_in(self.snapshot)
        parts: list[Part] = []
        files: dict[str, File] = {}
        size = 0
        for name, sign in sorted(signs.items()):
            path = f"{self.path}/{name}"
            data = read_file_if_regular(path)
            if data is None or signature(path) != sign:
                continue
            self.seen[name] = sign
            if known.get(name) != content_digest(data):
                files[name] = File(data, os.access(path, os.X_OK))
                size += len(data)
            if size > _PART_SIZE:
                parts.append(self._store_part(files))
                files, size = {}, 0
        return [*parts, self._store_part(files)] if files else parts

    def _round(self, *, is_last: bool) -> None:
        signs = self._whole_new_files(is_last=is_last)
        is_there = os.path.isdir(self.path)  # a program that removes the whole folder has made its files all the same
        gone = {name for name in self.seen if is_there and not os.path.lexists(f"{self.path}/{name}")}
        if not (signs or gone):
            return
        self.seen = {name: sign for name, sign in self.seen.items() if name not in gone}
        self.code.add(self.program.loaded_files())
        with self._folders_lock():
            self._take_over_other_ranks_parts()
            is_shorter = not gone.isdisjoint(files_in(self.snapshot))
            before = self.snapshot = without_files(self.snapshot, gone)
            if made := signs.keys() - files_in(before).keys():
                self._report_made(len(made))
            if self.lookup.frozen or (self.folder.has_index and not made):
                self.seen |= signs
                self.size_made += len(made)
                return
            parts = self._store_parts(signs)
            if parts or is_shorter:
                self.snapshot = without_oldest_parts(
                    {
                        "version": before["version"],
                        "code": before["code"] | self.code.files,
                        "variables": before["variables"] | self.code.variables,
                        "largest_run": max(before["largest_run"], self.size_made),
                        "parts": [*before["parts"], *parts],
                    }
                )
                for job in self.jobs:
                    self._store(job, json.dumps(self.snapshot, sort_keys=True).encode())

    def begin(self) -> None:
        """Put back what this program made before."""
        self._guarded(self._begin)

    def keep_storing(self) -> None:
        """Store what is new every few seconds, since a server is more often killed than ended."""

        def loop() -> None:
            pause = _SECONDS_BETWEEN_ROUNDS
            while self.is_on:
                time.sleep(pause)
                keep_folder_of_run()
                self._guarded(lambda: self._round(is_last=False))
                pause = max(_SECONDS_BETWEEN_ROUNDS, self.seconds_to_look / _SHARE_OF_TIME)

        with suppress(RuntimeError):  # Python is ending
            threading.Thread(target=loop, name="ptxcache-folder", daemon=True).start()

    def finish(self) -> None:
        """For a program that has ended by itself, and so has finished its files."""
        self._guarded(lambda: self._round(is_last=True))
        self.stop()

    def stop(self) -> None:
        self._guarded(lambda: setattr(self, "is_on", False))
