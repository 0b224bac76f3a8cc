"""Worker processes: started on the first miss, reused, and never shared across a fork."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ...base import wire
from ...base.fingerprints import signature
from ...base.threads import check_cancelled, is_speculative, on_cancel, usable_cpus
from ...errors import ToolchainError
from ..tools import Tool
from .process import Worker, library_variables, worker_environment

if TYPE_CHECKING:
    from .messages import Envelope, Failure, Message


def _packed(message: Message, blobs: Sequence[bytes] = ()) -> bytes:
    envelope: Envelope = {"message": message, "environment": worker_environment()}
    return wire.pack(envelope, blobs)


def _libraries_of(tool: Tool | None) -> tuple[str, ...]:
    return tuple(tool.fields.get("libraries", ())) if tool else ()


def _state_of(tool: Tool) -> object:
    return tool.path, tool.version, signature(tool.path)


def _can_run(worker: Worker, tool: Tool | None) -> bool:
    """Whether `worker` can run `tool`. A process cannot load a second version of a library, even from the same path."""
    if tool is None:  # a probe, which has to find the libraries for itself
        return not worker.libraries
    if not _libraries_of(tool):
        return True
    other_state = worker.states.get(tool.name) not in (None, _state_of(tool))
    return worker.libraries == _libraries_of(tool) and worker.variables == library_variables() and not other_state


class Pool:
    def __init__(self, niceness: int = 0) -> None:
        self.niceness = niceness
        self.size = usable_cpus()
        self.slots = threading.Semaphore(self.size)
        self.lock = threading.Lock()
        self.idle: list[Worker] = []
        self.workers: set[Worker] = set()

    def _start(self, tool: Tool | None) -> Worker:
        worker = Worker(_libraries_of(tool))
        self.workers.add(worker)
        if self.niceness:
            worker.lower_priority(self.niceness)
        return worker

    def start_early(self, tool: Tool | None) -> None:
        """Start the first worker now, so that it loads while the caller does other things."""
        with self.lock:
            if not self.workers:
                self.idle.append(self._start(tool))

    def _take(self, tool: Tool | None, sticky_options: frozenset[str]) -> tuple[Worker, bool]:
        """Take a worker, and say whether it is new.

        The most recently used one is the likeliest to hold a useful PCH.
        """
        with self.lock:
            for worker in reversed(self.idle):
                if _can_run(worker, tool) and worker.sticky_options <= sticky_options:
                    self.idle.remove(worker)
                    return worker, False
            if self.idle and len(self.workers) >= self.size:
                self._retire(self.idle.pop(0))
        return self._start(tool), True

    def _retire(self, worker: Worker) -> str:
        self.workers.discard(worker)
        return worker.close()

    def _exchange(self, worker: Worker, message: bytes) -> tuple[bool, tuple[Any, list[bytes]] | None]:
        """Whether the worker took the job, and its reply unless it died."""
        taken = False
        worker.is_busy = True
        try:
            with on_cancel(worker.stop):
                taken = worker.submit(message)
                return taken, wire.unpack(worker.receive.read) if taken else None
        except EOFError:
            return taken, None
        except BaseException:
            self._retire(worker)
            raise

    def call(self, message: bytes, tool: Tool | None, sticky_options: frozenset[str]) -> tuple[Any, list[bytes]]:
        while True:
            worker, is_new = self._take(tool, sticky_options)
            worker.sticky_options = sticky_options
            taken, reply = self._exchange(worker, message)
            if reply is not None:
                self._hand_back(worker, tool, reply[0])
                return reply
            ending = self._retire(worker)
            check_cancelled()
            if taken:
                crash: Failure = {"outcome": "crashed", "log": ending}
                return crash, []
            if is_new:
                raise ToolchainError(f"the compiler process did not start ({ending})")

    def _hand_back(self, worker: Worker, tool: Tool | None, answer: Failure) -> None:
        worker.is_busy = False
        if answer.get("retire_worker"):
            self._retire(worker)
            return
        if tool is not None:
            worker.states.setdefault(tool.name, _state_of(tool))
        with self.lock:
            self.idle.append(worker)

    def retire_idle(self) -> None:
        with self.lock:
            idle, self.idle = self.idle, []
        for worker in idle:
            self._retire(worker)

    def shutdown(self) -> None:
        with self.lock:
            self.idle = []
        for worker in list(self.workers):
            worker.stop()
        for worker in list(self.workers):
            self._retire(worker)


_SPECULATIVE_NICENESS = 10

current = Pool()
# Speculative builds have their own pool, so that they never hold a worker that the program is waiting for.
speculative = Pool(_SPECULATIVE_NICENESS)


def call(
    message: Message, blobs: Sequence[bytes] = (), tool: Tool | None = None, sticky_options: Iterable[str] = ()
) -> tuple[Any, list[bytes]]:
    """Run a job in a worker. The answer is the reply for that kind of message, or a `Failure`.

    A worker whose compiler has had one of `sticky_options` serves only jobs that have that option too.
    """
    pool = speculative if is_speculative() else current
    with pool.slots:
        check_cancelled()
        return pool.call(_packed(message, blobs), tool, frozenset(sticky_options))


@atexit.register
def shutdown() -> None:
    speculative.shutdown()
    current.shutdown()


def _forget_after_fork() -> None:
    global current, speculative
    for worker in (*current.workers, *speculative.workers):
        worker.process.disown()
    current = Pool()
    speculative = Pool(_SPECULATIVE_NICENESS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
