"""What one run of a compiler did, in its own spelling of each path."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Iterable, Iterator

from ..base.files import read_or_empty
from ..base.fingerprints import signature

# The kinds of event. hooks/watch.c uses the same words.
READ = "read"  # the detail is the file's `state_of` when it was opened
WRITTEN = "written"
ABSENT = "absent"  # it has a detail if it was to be read
PRESENT = "present"  # it was looked for and found, but perhaps not read; the detail may be its state
LISTED = "listed"  # a folder
RESOLVED = "resolved"  # the detail is its real path
FOLLOWED = "followed"  # what comes after depends on where this path leads
LAUNCHED = "launched"  # a program is about to run
STARTED = "started"  # and has reported that it is watched
LOADED = "loaded"  # a shared library
VARIABLE = "variable"  # the detail is its name
CLOCK = "clock"
GAP = "gap"  # something went unseen, and the detail says what

# Its kind, the process, a path and a detail.
Event = tuple[str, str, str, str]
# What is in these describes the process, and is no input.
_NO_FILES = ("/proc/", "/sys/", "/dev/null", "/dev/tty", "/dev/urandom", "/dev/random")


def state_of(path: str, *, with_checksum: bool | None = None) -> str:
    """Changes with any edit. That takes a checksum if the file is so new that its times might stay the same."""
    sign = signature(path)
    if sign is None:
        return ""
    device, inode, size, _, changed = sign
    if with_checksum is None:
        with_checksum = -1 < time.time() - changed / 1e9 < (0.02 if changed % 10**9 else 2)
    state = f"{device} {inode} {size} {changed}"
    return f"{state} {zlib.crc32(read_or_empty(path))}" if with_checksum else state


class Trace:
    def __init__(self, temporary: str = "", events: Iterable[Event] = ()) -> None:
        self.temporary = temporary  # the compile's own folder, whose files are no inputs
        self.directory = temporary  # what relative paths start from
        self.events = dict.fromkeys(events)

    def add(self, kind: str, path: str = "", detail: str = "", process: str = "") -> None:
        self.events[kind, process, path, detail] = None

    def full_path(self, path: str) -> str:
        return path if path.startswith("/") else f"{self.directory}/{path}"

    def is_input(self, path: str) -> bool:
        full = self.full_path(path)
        if full.startswith(self.temporary):  # `..` may lead out of it
            return not f"{os.path.normpath(full)}/".startswith(f"{self.temporary}/")
        return not full.startswith(_NO_FILES) or full.startswith("/proc/self/cwd/")

    def of_kind(self, *kinds: str) -> Iterator[Event]:
        return (event for event in self.events if event[0] in kinds)

    def paths(self, *kinds: str) -> list[str]:
        """The full paths of the inputs among these events."""
        spelled = dict.fromkeys(path for _, _, path, _ in self.of_kind(*kinds))
        return [self.full_path(path) for path in spelled if self.is_input(path)]

    def gap(self) -> str | None:
        """Why this is not all that the compiler did."""
        for _, _, _, why in self.of_kind(GAP):
            return why
        started = {path for _, _, path, _ in self.of_kind(STARTED)}
        for _, _, path, _ in self.of_kind(LAUNCHED):
            if path not in started:
                return f"`{path}` is linked statically, or was started with another environment"
        return None

    def inputs(self) -> Iterator[Event]:
        """The events about files, without those about the compiler's own outputs."""
        outputs = {os.path.normpath(path) for path in self.paths(WRITTEN)}
        names = {os.path.basename(path) for path in outputs}
        written_so_far = set()
        for event in self.of_kind(READ, WRITTEN, ABSENT, PRESENT, LISTED, FOLLOWED, STARTED, LOADED):
            kind, _, path, detail = event
            if path.rpartition("/")[2] in names and (full := os.path.normpath(self.full_path(path))) in outputs:
                if kind == WRITTEN:
                    written_so_far.add(full)
                if not detail or full in written_so_far:  # it was only looked at, or read back
                    continue
            if self.is_input(path):
                yield event

    def changed_file(self, inputs: Iterable[Event] = ()) -> str | None:
        """A file that is no longer as the compiler found it."""
        for kind, path, state in {(kind, path, state) for kind, _, path, state in inputs or self.inputs()}:
            full = self.full_path(path)
            if kind in (READ, PRESENT) and state and state_of(full, with_checksum=state.count(" ") > 3) != state:
                return full
            if kind == ABSENT and os.access(full, os.F_OK):
                return full
        return None
