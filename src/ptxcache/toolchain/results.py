"""What a backend is given for a compile inside a worker, and what it gives back."""

from __future__ import annotations

from ..headers.watch import Recorded, Watch
from .backend import Severity
from .tools import Tool
from .workers.messages import PchPlan

# Where a result may not be nvcc's.
Difference = tuple[Severity, str]


class Failed(Exception):
    """A tool refused its input."""

    def __init__(self, log: str, retire_worker: bool = False, worth_second_try: bool = False) -> None:
        super().__init__(log)
        self.log = log
        self.retire_worker = retire_worker  # the tool's state can no longer be trusted
        self.worth_second_try = worth_second_try  # it might compile as a last resort; see `Workspace`


class Workspace:
    def __init__(self, tool: Tool, scratch: str, watch: Watch, pch: PchPlan | None, last_resort: bool) -> None:
        self.tool = tool
        self.scratch = scratch  # the worker's own directory; `job` in it is emptied after each job
        self.watch = watch
        self.pch = pch  # None to use no precompiled header
        # No other compiler is left to try. Build the source if at all possible, even with differences from nvcc.
        self.last_resort = last_resort


class Compiled:
    def __init__(self, data: bytes, log: str, names: dict[str, str], headers: list[str] | Recorded | None) -> None:
        self.data = data  # empty if the backend stopped at a difference, and left the source to nvcc
        self.log = log
        self.names = names  # name expression -> symbol
        self.headers = headers  # as `watched` takes them
        self.differences: list[Difference] = []
        # Macros that the source tests and that the backend knows nothing about. This machine's nvcc may define them.
        self.unknown_macros: list[str] = []
        self.unfinished_work = False  # a child of the worker is still writing a precompiled header
