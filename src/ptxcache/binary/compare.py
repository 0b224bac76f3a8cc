"""Extracts the part of a compiler's output that decides what it computes, so that builds can be compared."""

from __future__ import annotations

import re

from .elf import Elf
from .fatbin import members_of
from .kinds import Kind, kind_of

_PTX_NOISE = re.compile(rb"//[^\n]*|\.file\s[^\n]*|\.section\s+\.debug\w*\s*\{[^}]*\}")
# nvcc puts a hash of its temporary file's path in the names of symbols with internal linkage.
_PATH_HASH = re.compile(rb"(?<=_)[0-9a-f]{8}(?=_)|(?<=_cu_)[0-9a-f]{8}(_\d+)?")
_FATBIN_SECTIONS = (".nv_fatbin", "__nv_relfatbin")


def code_of(data: bytes) -> list[bytes]:
    """The code and the data, without comments, debug information and what varies from run to run."""
    kind = kind_of(data)
    if kind == Kind.PTX:
        return _PATH_HASH.sub(b"", _PTX_NOISE.sub(b"", data)).split()
    if kind == Kind.FATBIN:
        return [part for member in members_of(data) for part in code_of(member.data)]
    if kind in (Kind.CUBIN, Kind.OBJECT):
        parts = []
        for name, contents in Elf(data).loaded_sections().items():
            parts += code_of(contents) if name in _FATBIN_SECTIONS else [_PATH_HASH.sub(b"", contents)]
        return sorted(parts)
    return [data]
