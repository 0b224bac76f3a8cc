"""The script that starts the launcher or NVRTC's helper, whatever a build has done to Python's variables.

    python -I -S start.py FOLDERS nvcc ARGS...
    python -I -S start.py FOLDERS caught STATE COMPILER PATH ARGV...
    python -I -S start.py FOLDERS helper

FOLDERS has ptxcache and its dependencies. STATE comes from hooks/commands.c, and is four numbers: the pipe to which we
write a byte if we take the command, the caller's standard error, and whether the caller ignored SIGPIPE and SIGXFSZ.
"""

import gc
import os
import sys


def _caught(state: str, compiler: str, program: str, name: str, *arguments: str) -> int:
    """Unless the command is taken, the status means nothing, and the compiler runs."""
    verdict, stderr, *is_ignored = map(int, state.split())
    os.set_inheritable(verdict, False)  # noqa: FBT003
    os.dup2(stderr, 2)
    os.close(stderr)
    try:
        from ptxcache.catching.launcher import launch_caught
        from ptxcache.jobs.command.caller import Caller

        ignored = tuple(signal for signal, flag in zip(("SIGPIPE", "SIGXFSZ"), is_ignored, strict=True) if flag)
        caller = Caller(name, ignored, lambda: os.write(verdict, b"!"))
        return launch_caught(compiler, program, list(arguments), caller) or 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        print(f"ptxcache: {name} runs without the cache: {type(error).__name__}: {error}", file=sys.stderr)
        return 1


def _launch(arguments: list[str]) -> int:
    from ptxcache.base.log import printable_lines
    from ptxcache.catching.launcher import launch
    from ptxcache.errors import Error

    try:
        return launch(arguments)
    except (Error, ValueError, OSError) as error:
        print(f"ptxcache: error: {printable_lines(str(error))}", file=sys.stderr)
        return 1


def _main(folders: str, way_in: str, *arguments: str) -> int:
    sys.path += folders.split(os.pathsep)
    if way_in == "caught":
        return _caught(*arguments)
    if way_in == "helper":
        from ptxcache.catching.helper import serve

        serve()
        return 0
    return _launch(list(arguments))


if __name__ == "__main__":
    if sys.argv[2] == "helper":
        sys.exit(_main(*sys.argv[1:]))
    gc.disable()
    status = _main(*sys.argv[1:])
    from ptxcache.catching.process import end_process

    end_process(status)
