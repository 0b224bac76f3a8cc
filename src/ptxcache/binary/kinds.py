"""Telling what a piece of compiled code is, and what it targets."""

from __future__ import annotations

from .ptx import target_of

_EM_CUDA = 190
_MAGIC = {
    b"\xed\x43\x4e\x7f": "ltoir",
    b"BC\xc0\xde": "ltoir",
    b"\x50\xed\x55\xba": "fatbin",
    b"!<ar": "library",
}


def kind_of(data: bytes) -> str | None:
    """`ptx`, `cubin`, `ltoir`, `fatbin`, `library` or `object` (the host's); None for anything else."""
    if data.startswith(b"\x7fELF"):
        return "cubin" if int.from_bytes(data[18:20], "little") == _EM_CUDA else "object"
    if data[:4] in _MAGIC:
        return _MAGIC[data[:4]]
    return "ptx" if target_of(data) else None


def arch_of(data: bytes, kind: str) -> str | None:
    """None for the kinds that can hold code for several targets."""
    if kind == "ptx":
        return target_of(data)
    if kind == "cubin":
        from .elf import Cubin

        return Cubin(data).arch
    if kind == "ltoir" and data[24:26] == b"\1\0":
        # The header goes on with (tag, value) pairs of 16 bits: 1 is the target, 32 its `a`. None says `f`.
        number = int.from_bytes(data[26:28], "little") // 10
        suffix = "a" if data[32:36] == b"\x20\0\1\0" else ""
        return f"sm_{number}{suffix}"
    return None
