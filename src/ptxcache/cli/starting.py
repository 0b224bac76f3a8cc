"""Turns this Python into the command that `ptxcache run` was given."""

from __future__ import annotations

import os
import signal
from typing import NamedTuple, NoReturn


class Command(NamedTuple):
    path: str
    words: list[str]  # as they were typed


def become(command: Command, environment: dict[str, str]) -> NoReturn:
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these signals, and the command would inherit that
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(command.path, command.words, environment)
