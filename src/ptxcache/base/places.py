"""Names a program's files so that another machine can find its own copies of them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple


class Place(NamedTuple):
    path: str  # relative to the working directory or, if `installed`, to site-packages
    installed: bool

    def is_in_project(self) -> bool:
        return not self.installed and self.path.split("/")[0] != ".."

    def candidates(self, projects: Sequence[str]) -> list[str]:
        """Where it may be on this machine. A package that was installed then may be a checkout now."""
        if os.path.isabs(self.path):
            raise ValueError(f"path {self.path!r} leaves its folder")
        folders = list(projects)
        if self.installed and projects:
            folders += [f"{project}/src" for project in projects]
            folders += sys.path
        return [os.path.abspath(os.path.join(folder, self.path)) for folder in folders]


def place_of(real_path: str) -> Place | None:
    """None for a path that shares no folder with the working directory, and is in no installed package."""
    if in_package := re.fullmatch(r".*/(?:site|dist)-packages/(.+)", real_path):
        return Place(in_package[1], installed=True)
    here = os.path.realpath(os.curdir)
    if here != "/" and os.path.commonpath([here, real_path]) == "/":
        return None
    return Place(os.path.relpath(real_path, here), installed=False)
