"""What the backends' probes have in common."""

from __future__ import annotations

import glob
import mmap
import os
import re
from collections.abc import Callable, Iterable

from ..base.fingerprints import content_digest, signature, variable_digest
from ..watching.programs import watching_programs
from ..watching.trace import ABSENT, READ, STARTED, VARIABLE, Trace
from .tools import ProbeAnswer, ToolFields

VERSION = re.compile(r"V(\d+\.\d+\.\d+)")
_BANNER = b"Cuda compilation tools, release "


def answer(tools: list[ToolFields], problems: list[str], watched: Iterable[str]) -> ProbeAnswer:
    signatures = [(path, signature(path)) for path in dict.fromkeys(watched)]
    return {"tools": tools, "problem": "; ".join(problems), "watched": signatures}


def watched_probe(probe: Callable[[], ProbeAnswer]) -> ProbeAnswer:
    """Run `probe`, and make its answer depend on the programs, files and variables that the probe used."""
    trace = Trace(os.getcwd())
    with watching_programs(trace):
        found = probe()
    programs = trace.paths(STARTED)
    names = set(map(os.path.basename, programs))
    passed_over = [path for path in trace.paths(ABSENT) if os.path.basename(path) in names]
    watched = dict.fromkeys([*programs, *trace.paths(READ), *passed_over])
    found["watched"] = list((dict(found["watched"]) | {path: signature(path) for path in watched}).items())
    found["variables"] = {name: variable_digest(name) for _, _, _, name in trace.of_kind(VARIABLE)}
    return found


def version_inside(path: str, fallback: str) -> str:
    """The exact version from a tool's own banner: the libraries' calls give only major and minor."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        at = data.find(_BANNER)
        found = VERSION.search(data[at : at + 80].decode("latin-1")) if at >= 0 else None
        return found[1] if found else f"{fallback} (content {content_digest(data[:])[:12]})"


def first_line(error: BaseException | str) -> str:
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__


def library_dirs(include_dirs: Iterable[str]) -> list[str]:
    """The toolkit's library directories, which lie beside its include directories."""
    places = [f"{os.path.dirname(folder)}/{name}" for folder in include_dirs for name in ("lib", "lib64", "lib/x64")]
    places.append("/usr/lib/x86_64-linux-gnu")
    return [place for place in places if glob.glob(f"{glob.escape(place)}/*cudadevrt.*")]
