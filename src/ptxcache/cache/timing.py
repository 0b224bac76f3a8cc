"""Where a lookup's time goes: into the counters, and into the timeline of `ptxcache run --trace`."""

from __future__ import annotations

import json
import os
import sys
import threading
import time

from ..base.config import settings
from ..store.disk import Store
from .counters import count
from .job import Job

_named_processes: set[int] = set()


def append_event(path: str, event: dict[str, object], ending: str = ",\n") -> None:
    """The file is in the Trace Event format, whose readers accept a list that was never closed."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, (json.dumps(event) + ending).encode())
        finally:
            os.close(descriptor)
    except OSError:
        pass


def event_now(phase: str, name: str, **fields: object) -> dict[str, object]:
    where = {"pid": os.getpid(), "tid": threading.get_native_id()}
    return {"ph": phase, "name": name, "ts": time.monotonic_ns() // 1000, **where, **fields}


def trace_event(phase: str, what: str, job: Job) -> None:
    """`phase` is B at the start of something, E at its end, or i for an instant."""
    from .explain import subject

    events = [event_now(phase, f"{what} {subject(job.describe())}", cat=job.compiler, args={"key": job.key})]
    if os.getpid() not in _named_processes:
        _named_processes.add(os.getpid())
        program = os.path.basename(sys.argv[0]) if sys.argv else "python"
        name = f"caught {job.compiler}" if program == "start.py" else program
        events.insert(0, event_now("M", "process_name", args={"name": name}))
    for path, is_open in settings().run_traces:
        if os.path.isdir(is_open):  # a process can outlive its run, which has then closed the list
            for event in events:
                append_event(path, event)


class Span:
    """A `with` block in which a job is compiled, fetched or waited for."""

    def __init__(self, what: str, job: Job, store: Store | None) -> None:
        """The time is counted in `store`, if there is one."""
        self.what = what
        self.job = job
        self.store = store

    def __enter__(self) -> None:
        if settings().run_traces:
            trace_event("B", self.what, self.job)
        self.started = time.monotonic()

    def __exit__(self, *_: object) -> None:
        milliseconds = int((time.monotonic() - self.started) * 1000)
        if milliseconds and self.store is not None:
            count(self.store, f"by:{self.job.compiler}:{self.what} {milliseconds}", settings())
        if settings().run_traces:
            trace_event("E", self.what, self.job)
