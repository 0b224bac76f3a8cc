"""The command that starts the launcher from this installation."""

from __future__ import annotations

import os
import site
import sys
from importlib.util import find_spec

from ..toolchain.interpreter import interpreter


def launcher_command() -> list[str]:
    """It is the same for every program of one environment, since a build tool may have it in its commands."""
    specs = [find_spec(package) for package in ("ptxcache", "filelock")]
    folders = [os.path.dirname(os.path.dirname(spec.origin)) for spec in specs if spec and spec.origin]
    folders += [folder for folder in (site.getusersitepackages(), *site.getsitepackages()) if folder in sys.path]
    script = os.path.join(os.path.dirname(os.path.abspath(__file__)), "start.py")
    return [interpreter(), "-I", "-S", script, os.pathsep.join(dict.fromkeys(map(os.path.abspath, folders)))]
