"""Runs the caller's own command, with its descriptors, terminal and signal dispositions, and keeps what it prints."""

from __future__ import annotations

import ctypes
import fcntl
import os
import select
import signal
import subprocess
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from ...toolchain.workers.process import worker_environment
from .caller import Caller

_SET_PARENT_DEATH_SIGNAL = 1  # in <sys/prctl.h>
_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")
# A process that the compiler left behind can keep its output open, so we also look this often whether it has ended.
_MILLISECONDS_BETWEEN_LOOKS = 50
_OUTPUT_FLAGS = 1  # in the list of a terminal's attributes
_WINDOW_SIZE = bytes(8)


class Finished(NamedTuple):
    status: int  # negative for a signal
    stdout: bytes
    stderr: bytes
    is_whole: bool = True  # whether we have all that it printed


def restore_signals(caller: Caller) -> None:
    for name in ("SIGPIPE", "SIGXFSZ"):
        signal.signal(getattr(signal, name), signal.SIG_IGN if name in caller.ignored else signal.SIG_DFL)


@contextmanager
def _started(
    program: str, argv: list[str], caller: Caller, stdout: int, stderr: int
) -> Iterator[subprocess.Popen[bytes]]:
    """The running compiler. Meanwhile it gets our signals, and it gets SIGTERM if we are killed."""
    prctl = ctypes.CDLL(None).prctl
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # while it is ignored, a child's status is lost

    def prepare() -> None:
        prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGTERM), 0, 0, 0)
        signal.signal(signal.SIGCHLD, on_child)
        restore_signals(caller)

    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGCHLD, on_child)
        process = subprocess.Popen(
            argv,
            executable=program,
            stdout=stdout,
            stderr=stderr,
            env=worker_environment(),
            close_fds=False,
            restore_signals=False,
            preexec_fn=prepare,
        )
        for number in (getattr(signal, name) for name in _PASSED_ON):
            if signal.getsignal(number) != signal.SIG_IGN:
                handler = signal.signal(number, lambda received, _: process.send_signal(received))
                stack.callback(signal.signal, number, handler)
        yield process


def run_quietly(command: list[str]) -> Finished:
    """For a command of our own."""
    done = subprocess.run(command, capture_output=True, check=False, env=worker_environment(), close_fds=False)
    return Finished(done.returncode, done.stdout, done.stderr)


def _channel_like(descriptor: int) -> tuple[int, int]:
    """Our end and the compiler's, of a terminal of the same size if `descriptor` is one, and else of a pipe."""
    if not os.isatty(descriptor):
        return os.pipe()
    ours, theirs = os.openpty()
    attributes = termios.tcgetattr(theirs)
    attributes[_OUTPUT_FLAGS] &= ~termios.OPOST  # the real terminal translates the line ends
    termios.tcsetattr(theirs, termios.TCSANOW, attributes)
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, fcntl.ioctl(descriptor, termios.TIOCGWINSZ, _WINDOW_SIZE))
    return ours, theirs


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def _pass_output_on(process: subprocess.Popen[bytes], targets: dict[int, int]) -> Finished:
    """`targets` has, for our end of each channel, the descriptor that it stands for."""
    said = {1: bytearray(), 2: bytearray()}
    is_whole = True
    waiting = select.poll()
    for channel in targets:
        waiting.register(channel, select.POLLIN)
    while targets:
        has_ended = process.poll() is not None
        ready = waiting.poll(0 if has_ended else _MILLISECONDS_BETWEEN_LOOKS)
        if has_ended and not ready:
            break
        for channel, _ in ready:
            data = b""
            with suppress(OSError):  # a terminal's way to say that it is closed
                data = os.read(channel, 1 << 16)
            said[targets[channel]] += data
            try:
                _write_all(targets[channel], data)
            except OSError:  # nobody reads it, which the compiler finds out when we close the channel
                data, is_whole = b"", False
            if not data:
                waiting.unregister(channel)
                os.close(channel)
                del targets[channel]
    for channel in targets:
        os.close(channel)
    return Finished(process.wait(), bytes(said[1]), bytes(said[2]), is_whole)


def run_as_called(program: str, arguments: list[str], caller: Caller) -> Finished:
    our_stdout, its_stdout = _channel_like(1)
    our_stderr, its_stderr = _channel_like(2)
    with _started(program, [caller.name or program, *arguments], caller, its_stdout, its_stderr) as process:
        caller.on_taken()
        os.close(its_stdout)
        os.close(its_stderr)
        return _pass_output_on(process, {our_stdout: 1, our_stderr: 2})
