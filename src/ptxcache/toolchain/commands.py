"""Running one program, with no shell, and handing it files."""

from __future__ import annotations

import os
import subprocess
import threading
from collections.abc import Callable, Mapping

from ..base.config import COMPILER_VARIABLES
from ..base.files import read_or_empty
from ..watching.programs import note_launch
from .backend import Failed

_starting = threading.Lock()


def block_new_programs() -> None:
    """Keep a worker that is exiting from starting more programs.

    Any later call of this or of `start` blocks for ever.
    """
    _starting.acquire()


def start(
    command: list[str], cwd: str | None = None, variables: Mapping[str, str] | None = None
) -> Callable[[], tuple[int, str]]:
    """Start a program. Returns a function that waits for its exit status and all its output.

    Of the `COMPILER_VARIABLES`, the program sees only those that are given in `variables`.
    """
    environment = {name: value for name, value in os.environ.items() if name not in COMPILER_VARIABLES}
    environment.update(variables or {})
    note_launch(command[0])
    try:
        with _starting:
            process = subprocess.Popen(
                command,
                cwd=cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
    except OSError as error:
        problem = f"{command[0]}: {error.strerror}"
        return lambda: (127, problem)

    def wait() -> tuple[int, str]:
        output, _ = process.communicate()
        return process.returncode, output.decode(errors="replace")

    return wait


def run(command: list[str], cwd: str | None = None, variables: Mapping[str, str] | None = None) -> tuple[int, str]:
    return start(command, cwd, variables)()


def run_or_fail(command: list[str], cwd: str, variables: Mapping[str, str] | None = None) -> str:
    status, output = run(command, cwd, variables)
    if status < 0:
        output += f"\n{os.path.basename(command[0])} crashed (signal {-status})"
    if status:
        raise Failed(output.strip() or f"{command[0]} failed with status {status}")
    return output.strip()


def read_output(path: str, log: str) -> bytes:
    data = read_or_empty(path)
    if not data:
        raise Failed(f"{log}\nthe tool reported success but wrote nothing".strip())
    return data
