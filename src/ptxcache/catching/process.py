"""Makes the launcher's own process behave like the compiler that it stands for."""

from __future__ import annotations

import errno
import os
import signal
from typing import NoReturn

from ..base.config import CATCH
from ..base.files import remove
from ..jobs.command.caller import Caller


def undo_pythons_changes() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # In the C locale Python sets LC_CTYPE, which would change the quotes in gcc's messages.
    if os.environ.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        try:
            with open("/proc/self/environ", "rb") as file:
                given = [pair for pair in file.read().split(b"\0") if pair.startswith(b"LC_CTYPE=")]
        except OSError:
            return
        del os.environ["LC_CTYPE"]
        if given:
            os.environb[b"LC_CTYPE"] = given[0].removeprefix(b"LC_CTYPE=")


def is_closed(descriptor: int) -> bool:
    try:
        os.fstat(descriptor)
    except OSError:
        return True
    return False


def say(stdout: bytes, stderr: bytes) -> None:
    for descriptor, text in ((1, stdout), (2, stderr)):
        try:
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(text)
        except OSError:
            pass


def write_output(path: str, data: bytes, *, is_an_object: bool) -> None:
    """Compilers write into the file that is there, so a caller can read it through a handle that it opened before.

    Only the assembler first removes what is at the path, a link too, unless the file is empty.
    """
    if is_an_object and os.path.isfile(path) and os.path.getsize(path):
        remove(path)
    with open(path, "wb") as file:
        file.write(data)


def exit_status(status: int) -> int:
    """For a negative status, this process dies by that signal, as the compiler did."""
    if status >= 0:
        return status
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
    os.kill(os.getpid(), -status)
    return 128 - status


def become(program: str, arguments: list[str]) -> NoReturn:
    """Become the real compiler."""
    from ..jobs.command.running import restore_signals

    os.environ.pop(CATCH, None)  # or the hook would catch it again
    restore_signals(Caller())
    try:
        os.execv(program, [program, *arguments])
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    os.execv("/bin/sh", ["sh", program, *arguments])  # as a shell does for a script with no first line
