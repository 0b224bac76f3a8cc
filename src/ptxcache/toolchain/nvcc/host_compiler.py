"""The host compiler that nvcc runs, and the wrapper scripts that may stand in front of either."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from typing import NamedTuple

from ...base.fingerprints import content_digest, read_regular
from ..commands import run
from ..probing import first_line
from ..programs import EXE

_PATH = re.compile(rb"(?P<reader>(?:\bsource|\s\.)\s+|@)?[\"']?(?P<path>/[\w./+-]+)")
_VARIABLE = re.compile(rb"\$\{?([A-Za-z_]\w*)")
_MOST_SCRIPTS = 16


class HostCompiler(NamedTuple):
    version: str  # tells it from any other that could preprocess differently
    include_dirs: list[str]
    programs: list[str]  # the files that it is made of


def _starts_like_a_script(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False


def wrapper_scripts(program: str) -> dict[str, bytes]:
    """The text of `program` if it is a script, and of the scripts and options files that it names by full path."""
    scripts: dict[str, bytes] = {}
    pending = [program] if _starts_like_a_script(program) else []
    while pending and len(scripts) < _MOST_SCRIPTS:
        path = pending.pop()
        scripts[path] = read_regular(path) or b""
        for match in _PATH.finditer(scripts[path]):
            other = os.fsdecode(match["path"])
            if other not in scripts and os.path.isfile(other) and (match["reader"] or _starts_like_a_script(other)):
                pending.append(other)
    return scripts


def variables_in(scripts: dict[str, bytes]) -> set[str]:
    """The variables that the scripts read. They can make a wrapper pass other options."""
    return {name.decode() for text in scripts.values() for name in _VARIABLE.findall(text)} - {"PWD", "OLDPWD", "_"}


def named_in(dry_run: str, search_path: str | None) -> str | None:
    """The program that nvcc's dry run preprocesses with. nvcc puts its own directories first on `search_path`."""
    step = re.search(r"^#\$ (?!\w+=)(.* -E .*)$", dry_run, re.MULTILINE)
    return step and shutil.which(shlex.split(step[1], posix=not EXE)[0], path=search_path)


def examine(host: str) -> HostCompiler:
    if EXE:
        return HostCompiler(first_line(run([host])[1]), os.environ.get("INCLUDE", "").split(";"), [host])

    text = run([host, "-E", "-dM", "-v", "-x", "c++", os.devnull], variables={"LC_ALL": "C"})[1]
    found = re.search(r"^(?:\w+ )?(\w+) version (\S+)", text, re.MULTILINE)
    version = f"{found[1]} {found[2]}" if found else f"host {content_digest(read_regular(host) or b'')[:12]}"
    if target := re.search(r"^Target: (\w+)", text, re.MULTILINE):
        version += f" {target[1]}"

    scripts = wrapper_scripts(host)
    macros = sorted(re.findall(r"^#define .*", text, re.MULTILINE))
    version += " " + content_digest(ascii([macros, list(scripts.values())]).encode())[:8]

    listed = text.partition("#include <...> search starts here:")[2].partition("End of search list")[0]
    include_dirs = [os.path.realpath(line.strip()) for line in listed.strip().splitlines()]
    return HostCompiler(version, include_dirs, [host, *re.findall(r"^ (/\S+/cc1plus) ", text, re.MULTILINE)])
