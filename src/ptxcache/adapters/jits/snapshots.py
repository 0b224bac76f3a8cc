"""What a program has made in a cache folder: a snapshot entry, which lists the entries that hold the files.

A snapshot's result is JSON. Each of its parts is the files that one round of looking found.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TypedDict

from ...base.keys import digest
from ...base.miss import Miss, Reason
from ...cache.job import Context
from ...jobs.files import ForeignJob
from ...store.entry import Entry
from .own_code import OwnCode

VERSION = 1
# A snapshot keeps its newest parts, up to this many times the most that one run has made. So what a pod fetches stays
# in proportion to what the program uses.
_RUNS_KEPT = 3


class Part(TypedDict):
    digest: str  # of its entry's result
    size: int
    files: dict[str, str]  # each path below the folder, and its digest


class Snapshot(TypedDict):
    version: int
    code: dict[str, str]  # the fields of an `OwnCode`
    variables: dict[str, str]
    largest_run: int
    parts: list[Part]  # oldest first; a later part's file replaces an earlier one's


def empty_snapshot() -> Snapshot:
    return {"version": VERSION, "code": {}, "variables": {}, "largest_run": 0, "parts": []}


def files_in(snapshot: Snapshot) -> dict[str, str]:
    return {path: contents for part in snapshot["parts"] for path, contents in part["files"].items()}


def without_files(snapshot: Snapshot, names: set[str]) -> Snapshot:
    parts: list[Part] = []
    for part in snapshot["parts"]:
        if files := {name: contents for name, contents in part["files"].items() if name not in names}:
            parts.append({**part, "files": files})
    return {**snapshot, "parts": parts}


def without_oldest_parts(snapshot: Snapshot) -> Snapshot:
    parts = list(snapshot["parts"])
    while len(parts) > 1 and sum(part["size"] for part in parts) > _RUNS_KEPT * snapshot["largest_run"]:
        del parts[0]
    return {**snapshot, "parts": parts}


class PartJob(ForeignJob):
    def __init__(self, jit: str, result_digest: str) -> None:
        super().__init__(jit, f"{jit} files", f"part {result_digest}", {})

    def check(self, entry: Entry, context: Context) -> Miss | None:
        is_right = self.subject == f"part {digest(entry.data)}"
        return None if is_right else Miss(Reason.DAMAGED, "it has other files than its snapshot names")


class SnapshotJob(ForeignJob):
    most_candidates = 32

    def __init__(self, jit: str, program: str, subject: str, facts: Mapping[str, str], code: OwnCode) -> None:
        super().__init__(jit, f"{jit} snapshot for {program}", f"snapshot {subject}", facts)
        self.code = code
        self.missing_parts: set[str] = set()

    def check(self, entry: Entry, context: Context) -> Miss | None:
        snapshot: Snapshot = json.loads(entry.data)
        if snapshot["version"] != VERSION:
            return Miss(Reason.UNKNOWN_FORMAT, "an entry comes from a later release")
        if any(part["digest"] in self.missing_parts for part in snapshot["parts"]):
            return Miss(Reason.EVICTED, "some of its files were evicted, revoked or never pushed")
        difference = self.code.difference_from(snapshot["code"], snapshot["variables"])
        return None if difference is None else Miss(Reason.SOURCE, difference)

    def understands(self, entry: Entry) -> bool:
        return False
