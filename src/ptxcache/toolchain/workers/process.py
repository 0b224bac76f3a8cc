"""One worker process, from its parent's side."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...base.config import CATCH, IN_OUR_COMPILE, LIBRARY_VARIABLES
from ...base.files import read_or_empty
from ...base.scratch import make_private_folder
from ...base.threads import has_address_limit
from ...base.wire import TAKEN
from ...errors import ToolchainError
from ..interpreter import interpreter
from .child import Child
from .scratch import OUTPUT, PREFIX, remove_scratch

# Long enough to span the pauses of a program's start-up or an autotuner's timing runs.
IDLE_SECONDS = 30.0
_MILLISECONDS_TO_LEAVE = 1000
_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot.py")


# Held while a worker starts. A child that was forked just then would keep a pipe open that `Popen` waits on.
_no_fork = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_no_fork.release)


def worker_environment() -> dict[str, str]:
    """The environment for a compiler that we start. It omits the signing key, because the sources may be untrusted."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PTXCACHE_SIGNING_KEY", CATCH)}
    return environment | {IN_OUR_COMPILE: "1"}


def library_variables() -> list[str | None]:
    """The current values of `LIBRARY_VARIABLES`. A loaded library keeps the values that it saw when it was loaded."""
    return [os.environ.get(name) for name in LIBRARY_VARIABLES]


def _interpreter_flags() -> list[str]:
    """No `site`, for a quick start; and isolated from the environment if this process is."""
    flags = ["-S", "-P", "-X", f"utf8={sys.flags.utf8_mode}"]
    inherited = {"-I": sys.flags.isolated, "-E": sys.flags.ignore_environment, "-s": sys.flags.no_user_site}
    return flags + [flag for flag, is_set in inherited.items() if is_set]


@contextmanager
def _no_sigpipe() -> Iterator[None]:
    """Block SIGPIPE during the block. The program may have restored the default action, which kills the process."""
    if not hasattr(signal, "sigtimedwait"):
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    try:
        yield
    finally:
        signal.sigtimedwait([signal.SIGPIPE], 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _fixed_addresses(libraries: tuple[str, ...]) -> Iterator[None]:
    """Turn address randomisation off while a worker that loads NVRTC is started. `layout.py` says why."""
    if not libraries:
        yield
        return

    from . import layout

    was_randomised = layout.set_randomisation(False)
    try:
        yield
    finally:
        layout.set_randomisation(was_randomised)


class Worker:
    def __init__(self, libraries: tuple[str, ...]) -> None:
        self.libraries = libraries  # the worker loads these at start-up, and never unloads them
        self.states: dict[str, object] = {}  # for each tool that the worker has run: its path, version and signature
        self.variables = library_variables()
        self.sticky_options: frozenset[str] = frozenset()  # options that the worker's compiler may still apply
        self.is_busy = False
        self._closing = threading.Lock()  # at exit, the main thread and the one that uses the worker both close it
        self._ending = ""
        command = [interpreter(), *_interpreter_flags(), _BOOT]
        environment = worker_environment()
        if has_address_limit():  # glibc would reserve 64 MiB for each thread, whenever that just fits
            environment["MALLOC_ARENA_MAX"] = "1"
        try:
            self.scratch = make_private_folder(PREFIX)
            command += [
                self.scratch,
                str(IDLE_SECONDS),
                str(os.getpid()),
                os.pathsep.join(libraries),
                *filter(os.path.isabs, sys.path),
            ]
            with open(f"{self.scratch}/{OUTPUT}", "ab") as output, _fixed_addresses(libraries), _no_fork:
                self.process = Child(command, environment, output.fileno())
        except OSError as error:
            raise ToolchainError(f"cannot start a compiler process: {error}. Is TMPDIR writable?") from None
        self.send = self.process.send
        self.receive = self.process.receive

    def lower_priority(self, niceness: int) -> None:
        """Lower the worker's CPU priority. The compilers that it starts inherit that."""
        with suppress(OSError, AttributeError):
            os.setpriority(os.PRIO_PGRP, self.process.pid, os.getpriority(os.PRIO_PROCESS, 0) + niceness)

    def stop(self) -> None:
        """Kill an idle worker.

        A busy worker gets SIGTERM instead, so that it can reap the compilers that it started.
        """
        if self.is_busy:
            self.process.terminate()
        else:
            self.process.kill_its_group()

    def close(self) -> str:
        """Stop the worker and clean up. Returns its exit status or signal, and the end of its output, as text."""
        with self._closing:
            self._ending = self._ending or self._close()
        return self._ending

    def _close(self) -> str:
        self.stop()
        try:
            if self.is_busy:
                self.receive.wait_for_end(_MILLISECONDS_TO_LEAVE)
        finally:
            self.process.kill_its_group()
        ending = self.process.wait()
        last_words = read_or_empty(f"{self.scratch}/{OUTPUT}")[-2000:].decode(errors="replace").strip()
        remove_scratch(self.scratch)
        return f"{ending}: {last_words}" if last_words else ending

    def submit(self, message: bytes) -> bool:
        """Send a job, and return whether the worker acknowledged it. An idle worker may have just exited."""
        try:
            with _no_sigpipe():
                rest = memoryview(message)
                while rest:
                    rest = rest[self.send.write(rest) :]
        except OSError:
            return False
        heard = b""
        while heard != TAKEN:
            more = self.receive.read(1)
            if not more:
                return False
            heard = (heard + more)[-len(TAKEN) :]
        return True
