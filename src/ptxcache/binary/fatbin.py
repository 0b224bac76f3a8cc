"""The device code inside fatbins, host objects and archives."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from .elf import Elf
from .kinds import Kind, kind_of

_MAGIC = b"\x50\xed\x55\xba"
_KINDS = {1: Kind.PTX, 2: Kind.CUBIN, 8: Kind.LTOIR}
_ARCH_SPECIFIC = 1 << 20  # in a member's flags
_FAMILY_SPECIFIC = 1 << 21
_ARCHIVE_HEADER = 60


class Member(NamedTuple):
    kind: Kind | None  # None for a kind that we do not know
    arch: str
    relocatable: bool  # also True where the fatbin does not say
    data: bytes  # may be compressed


def _member(header: bytes, data: bytes) -> Member:
    kind, number, flags = struct.unpack_from("<H26xI8xI", header)
    suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
    finished = data.startswith(b"\x7fELF") and not Elf(data).relocatable
    return Member(_KINDS.get(kind), f"sm_{number}{suffix}", not finished, data)


def members_of(fatbin: bytes) -> list[Member]:
    """The members of one fatbin, or of several that lie end to end. Raises ValueError."""
    members = []
    at = 0
    try:
        while (at := fatbin.find(_MAGIC, at)) >= 0:
            header_size, size = struct.unpack_from("<HQ", fatbin, at + 6)
            at += max(header_size, 16)
            end = at + size
            found = []
            whole_program = False
            while at < end:
                header_size, size = struct.unpack_from("<4xIQ", fatbin, at)
                header = fatbin[at : at + header_size]
                found.append(_member(header, fatbin[at + header_size : at + header_size + size]))
                # A compressed cubin does not show how it was built, but the PTX beside it does.
                whole_program |= found[-1].kind == Kind.PTX and b"--compile-only" not in header
                at += header_size + size
            for member in found:
                finished = whole_program and member.kind == Kind.CUBIN
                members.append(Member(member.kind, member.arch, member.relocatable and not finished, member.data))
    except (struct.error, OverflowError):
        raise ValueError("its fatbin is cut short or damaged") from None
    return members


def _archive_files(archive: bytes) -> Iterator[bytes]:
    at = len(b"!<arch>\n")
    while at + _ARCHIVE_HEADER <= len(archive):
        size = archive[at + 48 : at + 58].strip()
        if not size.isdigit():
            raise ValueError("the archive is damaged")
        at += _ARCHIVE_HEADER
        yield archive[at : at + int(size)]
        at += int(size) + int(size) % 2


def device_code(data: bytes) -> list[list[Member]]:
    """For each compiled source in a fatbin, an object or an archive, its code for the various targets."""
    kind = kind_of(data)
    if kind == Kind.LIBRARY:
        return [unit for file in _archive_files(data) if kind_of(file) == Kind.OBJECT for unit in device_code(file)]
    if kind == Kind.OBJECT:
        elf = Elf(data)
        members = members_of(elf.section("__nv_relfatbin"))
        if not members:  # without -rdc, nvcc puts the code in .nv_fatbin instead, which linkers ignore
            members = [
                Member(m.kind, m.arch, relocatable=False, data=m.data) for m in members_of(elf.section(".nv_fatbin"))
            ]
    else:
        members = members_of(data)
    return [members] if members else []
