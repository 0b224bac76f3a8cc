"""The worker's side: take a job from the pipe, run it in an empty folder, answer."""

from __future__ import annotations

import os
import queue
import shutil
import signal
import sys
import threading
import time
from typing import NoReturn

from ...base import wire
from ...request.compile import Json
from ..commands import TAKEN, Failed

# Long enough to span the pauses of a program's start-up or an autotuner's timing runs.
IDLE_SECONDS = 30.0
_ORPHANED_AFTER = 86_400


def _run(job: Json, blobs: list[bytes], scratch: str) -> tuple[Json, list[bytes]]:
    if job["op"] == "compile":
        from ..compiling import compile_job

        return compile_job(job, scratch)
    if job["op"] == "link":
        from ..linking import link_job

        return link_job(job, blobs, scratch)
    from .. import probe

    if job["op"] == "probe_device":
        return probe.probe_device(), []
    return (probe.probe_nvcc if job["op"] == "probe_nvcc" else probe.probe_nvrtc)(job), []


def _leave(scratch: str) -> NoReturn:
    """End this process and any compiler that it started."""
    os.chdir(os.path.dirname(scratch))
    shutil.rmtree(scratch, ignore_errors=True)
    if os.name != "nt":
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


def _sweep_orphans(scratch: str) -> None:
    """Remove the folders of workers that were killed along with their parents."""
    folder, name = os.path.split(scratch)
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                ours = entry.name.startswith(name[:16]) and os.path.exists(f"{entry.path}/output")
                if ours and time.time() - entry.stat().st_mtime > _ORPHANED_AFTER:
                    shutil.rmtree(entry.path, ignore_errors=True)
            except OSError:
                continue


def serve(scratch: str) -> NoReturn:
    # Compilers print, so the pipes move off the standard descriptors.
    requests, replies = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[:] = [os.path.abspath(path) for path in sys.path if os.path.exists(path)]
    parent = os.getppid()
    jobs: queue.SimpleQueue[tuple[Json, list[bytes]]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                jobs.put(wire.unpack(requests.read))
        finally:
            _leave(scratch)

    def watch_parent() -> None:
        """The pipe stays open if a child that the parent forked in C outlives it."""
        try:
            _sweep_orphans(scratch)
        except OSError:
            pass
        while os.getppid() == parent:
            time.sleep(1)
        _leave(scratch)

    for watcher in (listen, watch_parent):
        threading.Thread(target=watcher, daemon=True).start()
    environment = None
    while True:
        try:
            job, blobs = jobs.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            _leave(scratch)
        replies.write(TAKEN)
        replies.flush()
        if job["environment"] != environment:
            environment = job["environment"]
            os.environ.clear()
            os.environ.update(environment, TMPDIR=f"{scratch}/job")
        try:
            os.makedirs(f"{scratch}/job", exist_ok=True)
            os.chdir(f"{scratch}/job")
            os.ftruncate(2, 0)
            reply = _run(job, blobs, scratch)
        except Failed as failure:
            reply = {"failed": failure.log, "spoiled": failure.spoiled}, []
        except OSError as error:
            reply = {"broken": str(error)}, []
        replies.write(wire.pack(*reply))
        replies.flush()
        os.chdir(scratch)
        shutil.rmtree(f"{scratch}/job", ignore_errors=True)
