"""Worker processes: started on the first miss, reused, and never shared across a fork."""

from __future__ import annotations

import atexit
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...base import wire
from ...base.threads import check_cancelled, on_cancel, usable_cpus
from ...errors import ToolchainError
from ...request.compile import Json
from ..commands import TAKEN

SCRATCH_PREFIX = "ptxcache-worker-"
# Imports the package from where this process has it, whatever else is on the path.
_BOOT = (
    "import sys; sys.path.insert(0, sys.argv[1]); import ptxcache; del sys.path[0];"
    "sys.path += [path for path in sys.argv[3:] if path not in sys.path];"
    "from ptxcache.toolchain.workers.main import serve; serve(sys.argv[2])"
)


class Crashed(Exception):
    """The worker died during a job. The text is how, with its last words."""


@contextmanager
def _no_sigpipe() -> Iterator[None]:
    """A program may have set SIGPIPE back to killing it."""
    if not hasattr(signal, "sigtimedwait"):
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    try:
        yield
    finally:
        signal.sigtimedwait([signal.SIGPIPE], 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Worker:
    def __init__(self) -> None:
        self.toolchain: object = None  # the NVRTC and nvJitLink that it has loaded for good
        package_parent = os.path.abspath(os.path.join(__file__, "..", "..", "..", ".."))
        try:
            self.scratch = os.path.realpath(tempfile.mkdtemp(prefix=SCRATCH_PREFIX))
            with open(f"{self.scratch}/output", "ab") as output:
                self.process = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-c",
                        _BOOT,
                        package_parent,
                        self.scratch,
                        *filter(os.path.isabs, sys.path),
                    ],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=output,
                    bufsize=0,
                    start_new_session=True,  # Ctrl-C is the caller's to handle; one signal then stops all of it
                )
        except OSError as error:
            raise ToolchainError(f"cannot start a compiler process: {error}. Is TMPDIR writable?") from None
        assert self.process.stdin and self.process.stdout
        self.send, self.receive = self.process.stdin, self.process.stdout

    def kill(self) -> None:
        try:
            if os.name == "nt":
                self.process.kill()
            elif self.process.returncode is None:
                os.killpg(self.process.pid, signal.SIGKILL)
        except OSError:
            pass

    def close(self) -> str:
        """Stop it and clean up. Returns how it ended."""
        self.kill()
        status = self.process.wait()
        self.send.close()
        self.receive.close()
        try:
            with open(f"{self.scratch}/output", errors="replace") as file:
                last_words = file.read()[-2000:].strip()
        except OSError:
            last_words = ""
        shutil.rmtree(self.scratch, ignore_errors=True)
        return (f"signal {-status}" if status < 0 else f"status {status}") + (f": {last_words}" if last_words else "")

    def hand(self, message: bytes) -> bool:
        """Whether it took the job. An idle worker may have just left."""
        try:
            with _no_sigpipe():
                rest = memoryview(message)
                while rest:
                    rest = rest[self.send.write(rest) :]
        except OSError:
            return False
        heard = b""  # a sitecustomize may have printed before the worker could move its stdout away
        while heard != TAKEN:
            if not (more := self.receive.read(1)):
                return False
            heard = (heard + more)[-len(TAKEN) :]
        return True


class _Pool:
    def __init__(self) -> None:
        self.slots = threading.Semaphore(usable_cpus())
        self.lock = threading.Lock()
        self.idle: list[_Worker] = []
        self.workers: set[_Worker] = set()

    def take(self, toolchain: object) -> tuple[_Worker, bool]:
        """A worker, and whether it is new. The last one used is the likeliest to hold a useful PCH."""
        with self.lock:
            while self.idle:
                worker = self.idle.pop()
                if toolchain is None or worker.toolchain in (None, toolchain):
                    return worker, False
                self.retire(worker)
        worker = _Worker()
        self.workers.add(worker)
        return worker, True

    def retire(self, worker: _Worker) -> str:
        self.workers.discard(worker)
        return worker.close()

    def call(self, message: bytes, toolchain: object) -> tuple[Json, list[bytes]]:
        while True:
            worker, new = self.take(toolchain)
            try:
                with on_cancel(worker.kill):
                    taken = worker.hand(message)
                    reply = wire.unpack(worker.receive.read) if taken else None
            except EOFError:
                reply = None
            except BaseException:
                self.retire(worker)
                raise
            if reply is not None and reply[0].get("spoiled"):
                self.retire(worker)
                return reply
            if reply is not None:
                worker.toolchain = toolchain or worker.toolchain
                with self.lock:
                    self.idle.append(worker)
                return reply
            ending = self.retire(worker)
            check_cancelled()
            if taken:
                raise Crashed(ending)
            if new:
                raise ToolchainError(f"the compiler process did not start ({ending})")


_pool = _Pool()


def call(job: Json, blobs: Sequence[bytes] = (), toolchain: object = None) -> tuple[Json, list[bytes]]:
    """Run a job in a worker. A job that loads libraries names them in `toolchain`."""
    message = wire.pack(job | {"environment": dict(os.environ)}, blobs)
    pool = _pool
    with pool.slots:
        check_cancelled()
        return pool.call(message, toolchain)


def relabel(old: object, new: object) -> None:
    """A probe learns only afterwards which libraries its worker has loaded."""
    for worker in list(_pool.workers):
        if worker.toolchain == old:
            worker.toolchain = new


@atexit.register
def shutdown() -> None:
    with _pool.lock:
        _pool.idle.clear()
    for worker in list(_pool.workers):
        worker.kill()
    for worker in list(_pool.workers):
        _pool.retire(worker)


def _forget_after_fork() -> None:
    global _pool
    for worker in _pool.workers:
        worker.send.close()
        worker.receive.close()
        worker.process.returncode = 0  # it is not this process's child
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
