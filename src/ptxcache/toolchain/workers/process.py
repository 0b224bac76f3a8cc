"""One worker process, from its parent's side."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from ...base.config import CATCH, IS_OURS, LIBRARY_VARIABLES
from ...base.files import read_or_empty
from ...base.scratch import make_private_folder
from ...base.threads import has_address_limit
from ...base.wire import TAKEN
from ...errors import ToolchainError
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
    """What a compiler of ours is started with. It runs on sources that others wrote, so it gets no private key."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PTXCACHE_SIGNING_KEY", CATCH)}
    return environment | {IS_OURS: "1"}


def library_variables() -> list[str | None]:
    """A library keeps the values that it was loaded with."""
    return [os.environ.get(name) for name in LIBRARY_VARIABLES]


def interpreter() -> str:
    """A Python like this one. In a bundled or embedding application, `sys.executable` is the application."""
    executable = sys.executable or ""
    is_python = os.path.basename(executable).lower().startswith(("python", "pypy", "platform-python"))
    name = "python{}.{}".format(*sys.version_info)
    choices = [executable] if is_python and not getattr(sys, "frozen", False) else []
    choices += [os.path.join(prefix, "bin", name) for prefix in (sys.exec_prefix, sys.base_exec_prefix)]
    found = next((path for path in choices if os.access(path, os.X_OK)), None)
    if found is None or not os.path.isfile(_BOOT):
        raise ToolchainError(
            f"ptxcache compiles in a Python subprocess, but this application ({executable or 'no sys.executable'}) "
            f"has no {name} to run, or no ptxcache source files. Warm the cache elsewhere, and ship a bundle"
        )
    return found


def _interpreter_flags() -> list[str]:
    """No `site`, for a quick start; and isolated from the environment if this process is."""
    flags = ["-S", "-P", "-X", f"utf8={sys.flags.utf8_mode}"]
    inherited = {"-I": sys.flags.isolated, "-E": sys.flags.ignore_environment, "-s": sys.flags.no_user_site}
    return flags + [flag for flag, is_set in inherited.items() if is_set]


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


@contextmanager
def _fixed_addresses(libraries: tuple[str, ...]) -> Iterator[None]:
    """For starting a worker that loads NVRTC. `layout.py` says why."""
    if not libraries:
        yield
        return

    from . import layout

    was_randomised = layout.set_randomisation(False)
    try:
        yield
    finally:
        layout.set_randomisation(was_randomised)


def _wait_for_end(pipe: IO[bytes]) -> None:
    """Until the worker that writes to `pipe` has left, or has had its time to."""
    if not pipe.closed and hasattr(select, "poll"):
        waiting = select.poll()
        waiting.register(pipe, select.POLLHUP)
        waiting.poll(_MILLISECONDS_TO_LEAVE)


class Worker:
    def __init__(self, libraries: tuple[str, ...]) -> None:
        self.libraries = libraries  # which it loads at its start, for good
        self.states: dict[str, object] = {}  # of the libraries that it has used
        self.variables = library_variables()
        self.lasting_options: frozenset[str] = frozenset()  # which its compiler may still remember
        self.is_busy = False
        command = [interpreter(), *_interpreter_flags(), _BOOT]
        environment = worker_environment()
        if has_address_limit():  # glibc would reserve 64 MiB for each thread, whenever that just fits
            environment["MALLOC_ARENA_MAX"] = "1"
        try:
            self.scratch = make_private_folder(PREFIX)
            command += [self.scratch, str(IDLE_SECONDS), os.pathsep.join(libraries), *filter(os.path.isabs, sys.path)]
            with open(f"{self.scratch}/{OUTPUT}", "ab") as output, _fixed_addresses(libraries), _no_fork:
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=output,
                    bufsize=0,
                    env=environment,
                    start_new_session=True,  # Ctrl-C is the caller's to handle; one signal then stops all of it
                )
        except OSError as error:
            raise ToolchainError(f"cannot start a compiler process: {error}. Is TMPDIR writable?") from None
        assert self.process.stdin and self.process.stdout
        self.send = self.process.stdin
        self.receive = self.process.stdout

    def lower_priority(self, niceness: int) -> None:
        """Its compilers inherit that."""
        with suppress(OSError, AttributeError):
            os.setpriority(os.PRIO_PGRP, self.process.pid, os.getpriority(os.PRIO_PROCESS, 0) + niceness)

    def _kill_its_group(self) -> None:
        if os.name == "nt":
            self.process.kill()
        elif self.process.returncode is None:
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def stop(self) -> None:
        """A busy worker is asked to leave, so that it can collect the compilers that it started."""
        if self.is_busy and os.name != "nt":
            with suppress(OSError):
                os.kill(self.process.pid, signal.SIGTERM)
        else:
            self._kill_its_group()

    def close(self) -> str:
        """Stop it and clean up. Returns how it ended, with the last that it printed."""
        self.stop()
        try:
            if self.is_busy:
                _wait_for_end(self.receive)
        finally:
            self._kill_its_group()
        status = self.process.wait()
        self.send.close()
        self.receive.close()
        last_words = read_or_empty(f"{self.scratch}/{OUTPUT}")[-2000:].decode(errors="replace").strip()
        remove_scratch(self.scratch)
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        return f"{ending}: {last_words}" if last_words else ending

    def hand(self, message: bytes) -> bool:
        """Whether it took the job. An idle worker may have just left."""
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
