"""The `ptxcache` command."""

from __future__ import annotations

import gc
import os
import sys

from ..base.log import printable_lines
from ..errors import Error


def _dispatch(arguments: list[str]) -> int:
    # These two take another program's arguments, and the launcher starts once per source file.
    first = arguments[0] if arguments else ""
    is_a_compiler = first in ("cc", "c++", "gcc", "g++") or ("/" in first and os.path.isfile(first))
    if first == "nvcc" or is_a_compiler:
        gc.disable()
        from ..catching.launcher import launch
        from ..catching.process import end_process

        end_process(launch(arguments if is_a_compiler else arguments[1:]))
    if arguments[:1] == ["run"]:
        from .run import run

        return run(arguments[1:])
    from .parser import make_parser

    parser = make_parser()
    options = parser.parse_args(arguments)
    if "command" not in options:
        parser.print_help()
        return 2
    status: int = options.command(options)
    sys.stdout.flush()
    return status


def main(arguments: list[str] | None = None) -> int:
    """Exit status: 0 for success, 1 for a failure, 2 for a wrong command line or input."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return _dispatch(arguments)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # `ptxcache list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        status = 2 if isinstance(error, FileNotFoundError) else 1
    except (Error, ValueError) as error:
        message = str(error)
        status = 1 if isinstance(error, Error) else 2
    print(f"ptxcache: error: {printable_lines(message)}", file=sys.stderr)
    if "--json" in arguments and arguments[0] not in ("run", "nvcc"):
        from .output import print_json

        print_json({"error": message})
    return status
