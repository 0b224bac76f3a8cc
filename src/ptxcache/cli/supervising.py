"""Runs a command as a child, for a `ptxcache run` that has work to do meanwhile or afterwards."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import signal
import sys
import time
from typing import NoReturn

from .starting import Command, become

# The rest cannot be caught, are about our own children or faults, or stop and continue the whole process group.
_OUR_OWN = [
    "SIGKILL",
    "SIGSTOP",
    "SIGCHLD",
    "SIGSEGV",
    "SIGBUS",
    "SIGFPE",
    "SIGILL",
    "SIGPIPE",
    "SIGTSTP",
    "SIGTTIN",
    "SIGTTOU",
    "SIGCONT",
    "SIGURG",
]
_PASSED_ON = sorted(signal.valid_signals() - {getattr(signal, name) for name in _OUR_OWN})
_FROM_THE_KERNEL = 0x80  # `si_code` of a terminal's signal, which the whole group gets
# systemd and schedulers signal a job's processes one after another.
_SECONDS_TO_WAIT_FOR_SIGNAL = 0.1
_SET_PARENT_DEATH_SIGNAL = 1  # in <sys/prctl.h>
_CANNOT_RUN = 126  # as in a shell


class _GroupSignalDetector:
    """Detects signals that are sent to our whole process group, and so reach the command without our help.

    It runs an idle `cat` in the group, which such a signal kills.
    """

    def __init__(self) -> None:
        self.pid: int | None = None
        its_input, self._pipe = os.pipe()
        with contextlib.suppress(OSError):  # without `cat`, every signal is passed on
            actions = [(os.POSIX_SPAWN_DUP2, its_input, 0), (os.POSIX_SPAWN_CLOSE, 2)]
            self.pid = os.posix_spawnp("cat", ["cat"], {}, file_actions=actions, setsigmask=(), setsigdef=_PASSED_ON)
        os.close(its_input)

    def signal_received(self) -> int | None:
        for _ in range(10 if self.pid else 0):
            process, status = os.waitpid(self.pid or 0, os.WNOHANG)
            if process:
                self.pid = None
                return -os.waitstatus_to_exitcode(status)
            time.sleep(_SECONDS_TO_WAIT_FOR_SIGNAL / 10)
        return None

    def close(self) -> None:
        os.close(self._pipe)
        if self.pid:
            os.waitpid(self.pid, 0)


def _become(command: Command, environment: dict[str, str], mask: set[int], on_child: object, parent: int) -> NoReturn:
    try:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL), 0, 0, 0)
        if os.getppid() == parent:
            if on_child == signal.SIG_IGN:
                signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            become(command, environment)
    except OSError as error:
        print(f"ptxcache: error: {command.path}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(_CANNOT_RUN)


def _let_go_of_descriptors() -> None:
    """Whoever reads from the command must see the end when the command closes its side. We keep only stderr."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(nothing, descriptor)
    for name in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            if int(name) > 2 and (os.get_inheritable(int(name)) or int(name) == nothing):
                os.close(int(name))


class Supervised:
    """The running command. It gets our signals, and is killed if we are. Start threads only after making this."""

    def __init__(self, command: Command, environment: dict[str, str]) -> None:
        on_child = signal.signal(signal.SIGCHLD, lambda *_: None)  # if it were ignored, the status would be lost
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*_PASSED_ON, signal.SIGCHLD])
        parent = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            _become(command, environment, set(mask), on_child, parent)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _let_go_of_descriptors()
        self._detector = _GroupSignalDetector()
        self._for_the_group: set[int] = set()

    def _pass_on(self, received: signal.struct_siginfo) -> None:
        number = received.si_signo
        if (for_the_group := self._detector.signal_received()) is not None:
            self._for_the_group.add(for_the_group)
            self._detector.close()
            self._detector = _GroupSignalDetector()
        is_from_terminal = received.si_code == _FROM_THE_KERNEL and number in (signal.SIGINT, signal.SIGWINCH)
        was_for_the_group = number in self._for_the_group or is_from_terminal
        self._for_the_group.discard(number)
        if was_for_the_group and os.getpgid(self.pid) == os.getpgrp():
            return
        is_for_our_parent = received.si_pid == self.pid and os.getppid() > 1
        with contextlib.suppress(OSError):
            os.kill(os.getppid() if is_for_our_parent else self.pid, number)

    def _reap_orphans(self) -> None:
        """A container's first process adopts every orphan."""
        while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if child.si_pid in (self.pid, self._detector.pid):
                return
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child.si_pid, 0)

    def wait(self) -> int:
        """The command's status, which is negative for a signal."""
        while not (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            received = signal.sigwaitinfo([*_PASSED_ON, signal.SIGCHLD])
            if received.si_signo != signal.SIGCHLD:
                self._pass_on(received)
            elif os.getpid() == 1:
                self._reap_orphans()
        self._detector.close()
        signal.sigtimedwait([signal.SIGINT], 0)  # a Ctrl-C that has ended the command is not for what we do next
        return os.waitstatus_to_exitcode(ended[1])


def is_interrupted() -> bool:
    """Whether the user has pressed Ctrl-C since the command ended."""
    return signal.SIGINT in signal.sigpending()
