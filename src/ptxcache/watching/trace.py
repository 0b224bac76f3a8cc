"""The events of one compiler run. Paths are spelled as the compiler spelled them."""

from __future__ import annotations

import os
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from ..base.config import LIBRARY_VARIABLES
from ..base.files import read_or_empty
from ..base.fingerprints import signature

# The kinds of event. hooks/watch.c uses the same words.
READ = "read"  # the detail is the file's `state_of` when it was opened
WRITTEN = "written"
ABSENT = "absent"  # the path was not found; there is a detail if the compiler tried to open it for reading
PRESENT = "present"  # the path exists, but may not have been read; the detail may be its `state_of`
EXAMINED = "examined"  # a script tested the file, and may have looked at its size, time or mode
LISTED = "listed"  # a folder was listed
RESOLVED = "resolved"  # realpath was called; the detail is the result
FOLLOWED = "followed"  # readlink or chdir was called, so later paths depend on where this one leads
LAUNCHED = "launched"  # a program is about to run; the detail tells one launch from another
STARTED = "started"  # a program has started, and has reported that it is being watched; the detail likewise
LOADED = "loaded"  # a shared library; there is a detail if the loader brought it at the start
VARIABLE = "variable"  # an environment variable was read; the detail is its name
SEES_PATHS = "sees paths"  # a script may act on its directory or its arguments; the detail is its name
CLOCK = "clock"
GAP = "gap"  # something went unseen, and the detail says what

# An event's kind, process, path and detail.
Event = tuple[str, str, str, str]
# These paths are devices or describe the process, so they are not inputs.
_NO_FILES = ("/proc/", "/sys/", "/dev/null", "/dev/tty", "/dev/urandom", "/dev/random")


def state_of(path: str, *, with_checksum: bool | None = None) -> str:
    """A string that changes with any edit of the file.

    It includes a checksum if the file is so new that another edit might leave its timestamps unchanged.
    """
    sign = signature(path)
    if sign is None:
        return ""
    device, inode, size, _, changed = sign
    if with_checksum is None:
        age = time.time() - changed / 1e9
        timestamp_resolution = 0.02 if changed % 10**9 else 2  # whole seconds suggest a coarse file system
        with_checksum = -1 < age < timestamp_resolution
    state = f"{device} {inode} {size} {changed}"
    return f"{state} {zlib.crc32(read_or_empty(path))}" if with_checksum else state


class Trace:
    def __init__(self, temporary: str = "", events: Iterable[Event] = ()) -> None:
        self.temporary = temporary  # the compile's scratch folder, whose files are not inputs
        self.directory = temporary  # what relative paths start from
        self.events = dict.fromkeys(events)

    def add(self, kind: str, path: str = "", detail: str = "", process: str = "") -> None:
        self.events[kind, process, path, detail] = None

    def add_library(self, path: str) -> None:
        """NVRTC or nvJitLink is the compiler. It has read its variables before it could be watched."""
        self.add(LOADED, path)
        for name in LIBRARY_VARIABLES:
            self.add(VARIABLE, detail=name)

    def forget_program(self, name: str) -> None:
        """Drop all that the program of this name has done."""
        processes = {process for _, process, path, _ in self.of_kind(STARTED) if os.path.basename(path) == name}
        self.events = {
            event: None for event in self.events if event[1] not in processes and not event[2].endswith(f"/{name}")
        }

    def full_path(self, path: str) -> str:
        return path if path.startswith("/") else f"{self.directory}/{path}"

    def is_input(self, path: str) -> bool:
        full = self.full_path(path)
        if full.startswith(self.temporary):  # `..` may lead out of the scratch folder
            return not f"{os.path.normpath(full)}/".startswith(f"{self.temporary}/")
        return not full.startswith(_NO_FILES) or full.startswith("/proc/self/cwd/")

    def of_kind(self, *kinds: str) -> Iterator[Event]:
        return (event for event in self.events if event[0] in kinds)

    def paths(self, *kinds: str) -> list[str]:
        """The full paths of the inputs among these events."""
        spelled = dict.fromkeys(path for _, _, path, _ in self.of_kind(*kinds))
        return [self.full_path(path) for path in spelled if self.is_input(path)]

    def gap(self) -> str | None:
        """Why the trace is incomplete, or None if it is complete."""
        for _, _, _, why in self.of_kind(GAP):
            return why
        launched = Counter(path for _, _, path, _ in self.of_kind(LAUNCHED))
        started = Counter(path for _, _, path, _ in self.of_kind(STARTED))
        for path in launched - started:
            return f"`{path}` is linked statically, or was started with another environment"
        return None

    def script_that_sees_paths(self) -> str | None:
        return min((name for _, _, _, name in self.of_kind(SEES_PATHS)), default=None)

    def inputs(self) -> Iterator[Event]:
        """The events about files, without those about the compiler's own outputs."""
        outputs = {os.path.normpath(path) for path in self.paths(WRITTEN)}
        names = {os.path.basename(path) for path in outputs}
        written_so_far = set()
        is_input = cache(self.is_input)  # each pass of a compiler names the same paths again
        for event in self.of_kind(READ, WRITTEN, ABSENT, PRESENT, EXAMINED, LISTED, FOLLOWED, STARTED, LOADED):
            kind, _, path, detail = event
            if path.rpartition("/")[2] in names and (full := os.path.normpath(self.full_path(path))) in outputs:
                if kind == WRITTEN:
                    written_so_far.add(full)
                if not detail or full in written_so_far:  # the output was only stat'ed, or was read back
                    continue
            if is_input(path):
                yield event

    def changed_file(self, inputs: Iterable[Event] = ()) -> str | None:
        """A file that is no longer as the compiler found it."""
        for kind, path, state in {(kind, path, state) for kind, _, path, state in inputs or self.inputs()}:
            full = self.full_path(path)
            has_checksum = state.count(" ") > 3
            if kind in (READ, PRESENT) and state and state_of(full, with_checksum=has_checksum) != state:
                return full
            if kind == ABSENT and os.access(full, os.F_OK):
                return full
        return None
