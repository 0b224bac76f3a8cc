"""Running one program, with no shell."""

from __future__ import annotations

import os
import subprocess

from ..base.config import FOLDED_VARIABLES

TAKEN = b"\0ok\0"  # a worker's first answer to a job


class Failed(Exception):
    """A tool refused its input."""

    def __init__(self, log: str, spoiled: bool = False) -> None:
        super().__init__(log)
        self.log = log
        self.spoiled = spoiled  # the worker must not take another job


def run(command: list[str], cwd: str | None = None, english: bool = False) -> tuple[int, str]:
    """The exit status and all output. Temporary files go to the worker's own folder."""
    environment = {name: value for name, value in os.environ.items() if name not in FOLDED_VARIABLES}
    if english:
        environment["LC_ALL"] = "C"
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
    except OSError as error:
        return 127, f"{command[0]}: {error.strerror}"
    return done.returncode, done.stdout.decode(errors="replace")


def run_or_fail(command: list[str], cwd: str) -> str:
    status, output = run(command, cwd)
    if status < 0:
        output += f"\n{os.path.basename(command[0])} crashed (signal {-status})"
    if status:
        raise Failed(output.strip() or f"{command[0]} failed with status {status}")
    return output.strip()


def write(path: str, data: bytes) -> str:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)
    return path


def read(path: str, log: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read()
    except FileNotFoundError:
        data = b""
    if not data:
        raise Failed(f"{log}\nthe tool reported success but wrote nothing".strip())
    return data
