"""A worker's process and its two pipes, kept out of the program's way."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import signal
import subprocess
from contextlib import suppress
from typing import Any

from ...base.config import CATCH

# Our descriptors get numbers from here on, so that the program's own get the numbers that they would without us.
_HIGH_NUMBER = 512
_MILLISECONDS_TO_DIE = 5000


class Pipe:
    """Our end of a pipe. A program may close every descriptor and use the number again, so each use checks it first."""

    def __init__(self, descriptor: int) -> None:
        try:
            self._descriptor = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _HIGH_NUMBER)
        except OSError:  # the limit is low
            self._descriptor = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
        os.close(descriptor)
        self._status = os.fstat(self._descriptor)

    def is_open(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._descriptor), self._status)
        except OSError:
            return False

    def read(self, size: int) -> bytes:
        return os.read(self._descriptor, size) if self.is_open() else b""

    def write(self, data: memoryview) -> int:
        if not self.is_open():
            raise OSError(errno.EBADF, "the program has closed the pipe")
        return os.write(self._descriptor, data)

    def wait_for_end(self, milliseconds: int) -> bool:
        """Whether the other end is closed, or is within that time."""
        if not self.is_open():
            return True
        waiting = select.poll()
        waiting.register(self._descriptor, select.POLLHUP)
        return bool(waiting.poll(milliseconds))

    def close(self) -> None:
        if self.is_open():
            os.close(self._descriptor)
        self._descriptor = -1


class _Hidden:
    """A process that the program's `wait` never finds. hooks/hidden.c starts it, and `ptxcache run` preloads that."""

    def __init__(self, hook: Any, command: list[str], environment: dict[str, str], standard: list[int]) -> None:
        import ctypes

        def strings(texts: list[str]) -> Any:
            return (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts))

        self._hook = hook
        self._process = (ctypes.c_int * 4)()  # a `struct hidden_process`
        variables = strings([f"{name}={value}" for name, value in environment.items()])
        if error := hook.ptxcache_start_hidden(
            strings(command), variables, (ctypes.c_int * 3)(*standard), self._process
        ):
            raise OSError(error, os.strerror(error))
        self.pid: int = self._process[0]

    def collect(self) -> None:
        self._hook.ptxcache_collect_hidden(self._process)


def _preloaded_hook() -> Any:
    if not os.environ.get(CATCH, "").strip():
        return None
    import ctypes

    everything = ctypes.CDLL(None)
    return everything if hasattr(everything, "ptxcache_start_hidden") else None


class Child:
    """It has its own session, so Ctrl-C is the program's to handle, and one signal stops all that it started."""

    def __init__(self, command: list[str], environment: dict[str, str], stderr: int) -> None:
        its_input, our_output = os.pipe()
        self.send = Pipe(our_output)
        our_input, its_output = os.pipe()
        self.receive = Pipe(our_input)
        self._process: subprocess.Popen[bytes] | _Hidden
        try:
            if hook := _preloaded_hook():
                self._process = _Hidden(hook, command, environment, [its_input, its_output, stderr])
            else:
                self._process = subprocess.Popen(
                    command, stdin=its_input, stdout=its_output, stderr=stderr, env=environment, start_new_session=True
                )
        except BaseException:
            self._close_pipes()
            raise
        finally:
            os.close(its_input)
            os.close(its_output)
        self.pid = self._process.pid

    def _close_pipes(self) -> None:
        self.send.close()
        self.receive.close()

    def _has_its_number(self) -> bool:
        """Once a process has been reaped, its number may be another's."""
        if isinstance(self._process, _Hidden):
            return not self.receive.wait_for_end(0)
        return self._process.returncode is None

    def terminate(self) -> None:
        if self._has_its_number():
            with suppress(OSError):
                os.kill(self.pid, signal.SIGTERM)

    def kill_its_group(self) -> None:
        if self._has_its_number():
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

    def wait(self) -> str:
        """For a process that was killed or has ended. Closes the pipes, and returns how it ended."""
        if isinstance(self._process, _Hidden):
            self.receive.wait_for_end(_MILLISECONDS_TO_DIE)
            self._close_pipes()
            self._process.collect()
            return "it ended"
        status = self._process.wait()
        self._close_pipes()
        return f"signal {-status}" if status < 0 else f"status {status}"

    def disown(self) -> None:
        """For a forked child of the program, whose child this is not."""
        self._close_pipes()
        if not isinstance(self._process, _Hidden):
            self._process.returncode = 0
