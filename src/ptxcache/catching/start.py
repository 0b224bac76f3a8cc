"""The script that starts the launcher or NVRTC's helper, whatever a build has done to Python's variables.

    python -I -S start.py FOLDERS nvcc ARGS...
    python -I -S start.py FOLDERS caught COMPILER PATH ARGV...
    python -I -S start.py FOLDERS helper

FOLDERS has ptxcache and its dependencies. This file imports neither until it can fall back on the compiler.
"""

import errno
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def hand_on(program: str, argv: list[str]) -> "NoReturn":
    """Become the real compiler."""
    import signal

    os.environ.pop("PTXCACHE_RUN_CATCH", None)  # or the hook would catch it again
    if os.name == "nt":
        import subprocess

        sys.exit(subprocess.call([program, *argv[1:]]))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execv(program, argv)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    os.execv("/bin/sh", ["sh", program, *argv[1:]])  # as a shell does for a script with no first line


def _undo_locale_coercion() -> None:
    """In the C locale Python sets LC_CTYPE, which would change the quotes in gcc's messages."""
    try:
        with open("/proc/self/environ", "rb") as file:
            given = [pair for pair in file.read().split(b"\0") if pair.startswith(b"LC_CTYPE=")]
    except OSError:
        return
    os.environ.pop("LC_CTYPE", None)
    if given:
        os.environb[b"LC_CTYPE"] = given[0].removeprefix(b"LC_CTYPE=")


def _caught(compiler: str, program: str, *argv: str) -> int:
    try:
        from ptxcache.catching.launcher import launch_caught

        status = launch_caught(compiler, program, list(argv[1:]))
        if status is not None:
            return status
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        print(f"ptxcache: {argv[0]} runs without the cache: {type(error).__name__}: {error}", file=sys.stderr)
    hand_on(program, list(argv))


def _launch(arguments: list[str]) -> int:
    from ptxcache.base.log import printable_lines
    from ptxcache.catching.launcher import launch
    from ptxcache.errors import Error

    try:
        return launch(arguments, hand_on)
    except KeyboardInterrupt:
        return 130
    except (Error, ValueError, OSError) as error:
        print(f"ptxcache: error: {printable_lines(str(error))}", file=sys.stderr)
        return 1


def _helper() -> int:
    """The program that starts it must not notice: it is no child of that one's, and keeps none of its pipes open."""
    if os.fork():
        os._exit(0)
    os.setsid()
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    from ptxcache.catching.nvrtc_helper import serve

    serve()
    return 0


def _main(folders: str, way_in: str, *arguments: str) -> int:
    sys.path += folders.split(os.pathsep)
    _undo_locale_coercion()
    if way_in == "caught":
        return _caught(*arguments)
    if way_in == "helper":
        return _helper()
    return _launch(list(arguments))


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
