"""Tells whether a framework's nvcc is the one that ptxcache runs."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from functools import cache

from ...toolchain.nvcc import find_nvcc


@cache
def release_if_other(nvcc: str) -> str | None:
    """The release of `nvcc`, like "13.0.88". None where it is ours, or is not there."""
    path, ours = shutil.which(nvcc), find_nvcc()
    if path is None or (ours is not None and os.path.samefile(path, ours)):
        return None
    said = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
    found = re.search(r", V([\d.]+)", said)
    return found[1] if found else "of an unknown release"
