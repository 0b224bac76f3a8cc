"""What a backend is given for a compile inside a worker, and what it gives back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..headers.watch import Recorded, Watch
from .backend import Severity
from .tools import Tool

if TYPE_CHECKING:
    from .workers.messages import PchPlan

# What a compile has to report besides the compiler's own log.
Difference = tuple[Severity, str]


class Failed(Exception):
    """A tool refused its input."""

    def __init__(self, log: str, retire_worker: bool = False) -> None:
        super().__init__(log)
        self.log = log
        self.retire_worker = retire_worker  # the tool's state can no longer be trusted


class Workspace:
    def __init__(self, tool: Tool, scratch: str, watch: Watch, pch: PchPlan | None) -> None:
        self.tool = tool
        self.scratch = scratch  # the worker's own directory; `job` in it is emptied after each job
        self.watch = watch
        self.pch = pch  # None to use no precompiled header


class Compiled:
    def __init__(self, data: bytes, log: str, names: dict[str, str], headers: list[str] | Recorded | None) -> None:
        self.data = data
        self.log = log
        self.names = names  # name expression -> symbol
        self.headers = headers  # as `watched` takes them
        self.differences: list[Difference] = []
