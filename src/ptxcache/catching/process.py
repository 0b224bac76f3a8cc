"""Makes the launcher's own process behave like the compiler that it stands for."""

from __future__ import annotations

import atexit
import errno
import os
import select
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from ..base.config import CATCH
from ..base.files import remove
from ..base.programs import undo_locale_change
from ..jobs.command.caller import Caller


def undo_pythons_changes() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    undo_locale_change()


def is_closed(descriptor: int) -> bool:
    try:
        os.fstat(descriptor)
    except OSError:
        return True
    return False


def is_unwritable(descriptor: int) -> bool:
    """Whether it is closed, or is a pipe that nobody reads."""
    waiting = select.poll()
    waiting.register(descriptor, 0)
    return bool(waiting.poll(0))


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


def end_process(status: int) -> NoReturn:
    """Run the exit handlers, and skip the rest of Python's ending, which would add a tenth to the time of a hit."""
    atexit._run_exitfuncs()  # noqa: SLF001
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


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
