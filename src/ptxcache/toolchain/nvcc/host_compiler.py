"""The host compiler that nvcc runs."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from typing import NamedTuple

from ...base.fingerprints import content_digest, read_regular
from ...base.programs import EXE
from ..commands import run
from ..probing import first_line


class HostCompiler(NamedTuple):
    version: str  # like `gcc 12.2.0 x86_64`
    include_dirs: list[str]
    home: str  # the compiler's installation prefix


def named_in(dry_run: str, search_path: str | None) -> str | None:
    """The program that nvcc's dry run preprocesses with. nvcc puts its own directories first on `search_path`."""
    step = re.search(r"^#\$ (?!\w+=)(.* -E .*)$", dry_run, re.MULTILINE)
    return step and shutil.which(shlex.split(step[1], posix=not EXE)[0], path=search_path)


def examine(host: str) -> HostCompiler:
    if EXE:
        return HostCompiler(first_line(run([host])[1]), os.environ.get("INCLUDE", "").split(";"), os.path.dirname(host))

    text = run([host, "-E", "-v", "-x", "c++", os.devnull], variables={"LC_ALL": "C"})[1]
    found = re.search(r"^(?:\w+ )?(\w+) version (\S+)", text, re.MULTILINE)
    version = f"{found[1]} {found[2]}" if found else f"host {content_digest(read_regular(host) or b'')[:12]}"
    if target := re.search(r"^Target: (\w+)", text, re.MULTILINE):
        version += f" {target[1]}"

    listed = text.partition("#include <...> search starts here:")[2].partition("End of search list")[0]
    include_dirs = [os.path.realpath(line.strip()) for line in listed.strip().splitlines()]
    # cc1plus does the actual work, so its path shows the installation, whatever wrappers led to it.
    inner = re.search(r"^ (/\S+?)/(?:bin/\.\./)?lib\w*/gcc/\S+/cc1plus ", text, re.MULTILINE)
    return HostCompiler(version, include_dirs, inner[1] if inner else os.path.dirname(os.path.realpath(host)))
