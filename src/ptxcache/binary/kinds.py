"""Telling what a piece of compiled code is, and what it targets."""

from __future__ import annotations

from enum import StrEnum

from .ptx import target_of


class Kind(StrEnum):
    """What a piece of compiled code is. The values are in keys, records and the public interface."""

    PTX = "ptx"
    CUBIN = "cubin"
    LTOIR = "ltoir"
    FATBIN = "fatbin"
    OBJECT = "object"  # a host object file
    LIBRARY = "library"  # an archive of objects


_EM_CUDA = 190
_MAGIC = {
    b"\xed\x43\x4e\x7f": Kind.LTOIR,
    b"BC\xc0\xde": Kind.LTOIR,
    b"\x50\xed\x55\xba": Kind.FATBIN,
    b"!<ar": Kind.LIBRARY,
}


def kind_of(data: bytes) -> Kind | None:
    """The kind of `data`, or None if `data` is not compiled code."""
    if data.startswith(b"\x7fELF"):
        return Kind.CUBIN if int.from_bytes(data[18:20], "little") == _EM_CUDA else Kind.OBJECT
    if data[:4] in _MAGIC:
        return _MAGIC[data[:4]]
    return Kind.PTX if target_of(data) else None


def arch_of(data: bytes, kind: Kind) -> str | None:
    """The code's target, or None for the kinds that can hold code for several targets."""
    if kind == Kind.PTX:
        return target_of(data)
    if kind == Kind.CUBIN:
        from .elf import Cubin

        return Cubin(data).arch
    if kind == Kind.LTOIR and data[24:26] == b"\1\0":
        # The header continues with 16-bit (tag, value) pairs. Tag 1 is the target, and tag 32 marks the `a` suffix. No
        # tag marks the `f` suffix.
        number = int.from_bytes(data[26:28], "little") // 10
        suffix = "a" if data[32:36] == b"\x20\0\1\0" else ""
        return f"sm_{number}{suffix}"
    return None
