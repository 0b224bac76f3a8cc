"""The worker's side: take a job from the pipe, run it in an empty folder, answer."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import sys
import threading
import time
from typing import IO, TYPE_CHECKING, NoReturn

from ...base import wire
from ...base.scratch import remove_tree
from ..backend import Failed
from ..compiling import compile_job, preprocess_job
from ..registry import BACKENDS, TOOLCHAINS
from .scratch import remove_scratch, sweep_orphans

if TYPE_CHECKING:
    from .messages import Answer, Envelope, Message

_STOP_SIGNALS = [signal.SIGTERM, signal.SIGHUP] if hasattr(signal, "sigtimedwait") else []


_SET_CHILD_SUBREAPER = 36  # in <sys/prctl.h>
_SECONDS_FOR_COMPILERS = 0.5

# Once this is set, no answer may go out: it would blame the source for a compiler that we ended.
_is_exiting = threading.Event()


def _run(message: Message, blobs: list[bytes], scratch: str) -> tuple[Answer, list[bytes]]:
    if message["op"] == "compile":
        return compile_job(BACKENDS[message["backend"]], message, blobs[0], scratch)
    if message["op"] == "preprocess":
        return {"outcome": "preprocessed"}, [preprocess_job(message, blobs[0], scratch)]
    if message["op"] == "link":
        from ..linking import link_job

        return link_job(BACKENDS[message["backend"]], message, blobs, scratch)
    if message["op"] == "probe":
        answer = TOOLCHAINS[message["backend"]].probe(message["inputs"])
        # A library that a probe loaded is not at the fixed address (see layout.py), so this worker must not compile.
        loaded = any("libraries" in tool for tool in answer["tools"])
        return {"outcome": "probed", "answer": answer, "retire_worker": loaded}, []

    from ..driver import first_device_arch

    return {"outcome": "device", "arch": first_device_arch(), "retire_worker": True}, []


def _answer(message: Message, blobs: list[bytes], scratch: str) -> tuple[Answer, list[bytes]]:
    try:
        os.makedirs(f"{scratch}/job", exist_ok=True)
        os.chdir(f"{scratch}/job")
        os.ftruncate(2, 0)
        return _run(message, blobs, scratch)
    except Failed as error:
        return {"outcome": "refused", "log": error.log, "retire_worker": error.retire_worker}, []
    except OSError as error:
        return {"outcome": "broken", "log": str(error)}, []


def _reap_compilers() -> None:
    """Kill the running compilers and reap them. In a container, there may be no init process that would."""
    import ctypes

    from ..commands import block_new_programs

    block_new_programs()
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # their own children then become ours
    deadline = time.monotonic() + _SECONDS_FOR_COMPILERS
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            # This ends every process in the group but the worker, which handles the signal.
            os.killpg(0, signal.SIGUSR1)
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.001)


def _leave(scratch: str) -> NoReturn:
    """End this process and any compiler that it started."""
    _is_exiting.set()
    try:
        if sys.platform == "linux":
            _reap_compilers()
        os.chdir(os.path.dirname(scratch))
        remove_scratch(scratch)
    finally:
        if os.name != "nt":
            os.killpg(0, signal.SIGKILL)
        os._exit(0)


def _listen(requests: IO[bytes], jobs: queue.SimpleQueue[tuple[Envelope, list[bytes]]], scratch: str) -> None:
    try:
        while True:
            jobs.put(wire.unpack(requests.read))
    finally:
        _leave(scratch)


def _watch_parent(parent: int, scratch: str) -> None:
    """Exit on SIGTERM or SIGHUP, or when the parent dies.

    Waiting for the pipe to close is not enough: a child that the parent forked from C code can keep it open.
    """
    try:
        sweep_orphans(scratch)
    except OSError:
        pass
    is_its_child = os.getppid() == parent  # under `ptxcache run` it is not; see child.py
    while os.getppid() == parent if is_its_child else os.path.exists(f"/proc/{parent}"):
        if not _STOP_SIGNALS:
            time.sleep(1)
        elif signal.sigtimedwait(_STOP_SIGNALS, 1):
            break
    _leave(scratch)


def serve(scratch: str, idle_seconds: float, parent: int) -> NoReturn:
    # Compilers print, so the pipes move off the standard descriptors.
    requests = os.fdopen(os.dup(0), "rb", 0)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[:] = [os.path.abspath(path) for path in sys.path if os.path.exists(path)]
    if _STOP_SIGNALS:  # a signal handler would not run until the compiler returned, so a thread waits instead
        signal.pthread_sigmask(signal.SIG_SETMASK, _STOP_SIGNALS)
        signal.signal(signal.SIGUSR1, lambda *_: None)
    jobs: queue.SimpleQueue[tuple[Envelope, list[bytes]]] = queue.SimpleQueue()
    # These two threads run for as long as the process lives, so they need no executor.
    threading.Thread(target=_listen, args=(requests, jobs, scratch), daemon=True).start()
    threading.Thread(target=_watch_parent, args=(parent, scratch), daemon=True).start()
    environment = None
    while True:
        try:
            envelope, blobs = jobs.get(timeout=idle_seconds)
        except queue.Empty:
            _leave(scratch)
        replies.write(wire.TAKEN)
        replies.flush()
        if envelope["environment"] != environment:
            environment = envelope["environment"]
            os.environ.clear()
            os.environ.update(environment, TMPDIR=f"{scratch}/job")
        answer = _answer(envelope["message"], blobs, scratch)
        if _is_exiting.is_set():
            _leave(scratch)
        replies.write(wire.pack(*answer))
        replies.flush()
        os.chdir(scratch)
        remove_tree(f"{scratch}/job")
