"""A directory that looks like the CUDA toolkit, but whose nvcc is our launcher."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from ..base import log
from ..base.config import settings
from ..base.files import remove, temp_name, write_file
from ..base.fingerprints import memo_name, signature
from ..errors import ToolchainError
from ..store.side_files import LAUNCHERS
from ..toolchain.discovery import installation
from ..toolchain.nvcc import LAUNCHER_MARK
from ..toolchain.registry import BACKENDS
from .starting import launcher_command


def _link(link: Path, target: Path) -> None:
    """Atomically, since builds may be using the directory while it is made again."""
    temp = temp_name(str(link.parent))
    os.symlink(target, temp)
    try:
        os.replace(temp, link)
    finally:
        remove(temp)


def _script_for(nvcc: str) -> bytes:
    command = shlex.join([*launcher_command(), "nvcc", nvcc])
    return os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n')


def _write_script(path: Path, script: bytes) -> None:
    write_file(str(path), script)
    path.chmod(0o755)


def make_cuda_home(directory: str) -> str:
    home = Path(os.path.abspath(directory))
    mark = home / "bin" / LAUNCHER_MARK
    if home.exists() and not mark.exists() and any(home.iterdir()):
        raise ValueError(f"{home} is not empty, and ptxcache did not make it; name a new directory")
    found = installation(BACKENDS["nvcc"])
    if "nvcc" not in found.tools:
        raise ToolchainError(f"there is no toolkit to link to: {found.problem}")
    nvcc = found.tools["nvcc"]
    real = Path(nvcc.fields["homes"][0]).parent
    mark.parent.mkdir(parents=True, exist_ok=True)
    write_file(str(mark), os.fsencode(nvcc.path))
    for part in (*real.iterdir(), *(real / "bin").iterdir()):
        if part not in (real / "bin", real / "bin" / "nvcc"):
            _link(home / part.relative_to(real), part)
    if not (real / "lib64").exists():  # a toolkit made of wheels
        _link(home / "lib64", real / "lib")
    _write_script(home / "bin" / "nvcc", _script_for(nvcc.path))
    return str(home)


def launcher_for(nvcc: str) -> str:
    """The path of a program that does what `nvcc` does, through the cache. Else `nvcc` itself."""
    script = _script_for(nvcc)
    directory = settings().directory
    if directory is None or os.name == "nt":
        return nvcc
    # The path is the same each time, or a build tool would take it for a new command.
    # It changes with nvcc, though: PyTorch puts ccache in front, which takes this file for the compiler.
    size_and_time = (signature(nvcc) or ())[2:4]
    path = Path(directory, LAUNCHERS, memo_name(script, size_and_time)[:16], "nvcc")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(path, os.X_OK):
            _write_script(path, script)
    except OSError as error:
        log.warn_once("launcher", f"nvcc runs without the cache: {error}")
        return nvcc
    return str(path)
