"""Just enough of PTX, cubin and LTO-IR to tell what one is, what it targets and what it defines."""

from __future__ import annotations

import struct
from collections.abc import Iterator

_EM_CUDA = 190
_SYMTAB, _NOBITS = 2, 8
_OBJECT, _FUNCTION, _CUDA_OBJECT = 1, 2, 13
_GLOBAL = 1
_ENTRY = 0x10  # in st_other: a kernel
_BANKED = 0xC0  # in st_other: in constant or shared memory
_SYSTEM = (".nv.reservedSmem", "__nv_reservedSMEM", "_param", "$")
_REGISTER_COUNT = 0x2F  # in .nv.info
_MAGIC = {
    b"\xed\x43\x4e\x7f": "ltoir",
    b"BC\xc0\xde": "ltoir",
    b"\x50\xed\x55\xba": "fatbin",
    b"!<ar": "library",
}
# PTX has no name of its own, and a link error has to say which module it means.
NAME_COMMENT = b"// ptxcache source: "


def kind_of(data: bytes) -> str | None:
    """`ptx`, `cubin`, `ltoir`, `fatbin`, `library` or `object` (the host's); None for anything else."""
    if data.startswith(b"\x7fELF"):
        return "cubin" if int.from_bytes(data[18:20], "little") == _EM_CUDA else "object"
    return _MAGIC.get(data[:4]) or ("ptx" if _ptx_target(data) else None)


def _ptx_target(data: bytes) -> str | None:
    """The target from the two directives with which all PTX starts."""
    words: list[bytes] = []
    at = 0
    while len(words) < 4 and at < len(data):
        end = data.find(b"\n", at)
        end = len(data) if end < 0 else end
        code = data[at : min(end, at + 4096)].partition(b"//")[0]
        if b"/*" in code:
            end = data.find(b"*/", at + code.index(b"/*") + 2) + 1 or len(data)
            code = code.partition(b"/*")[0]
        words += code.split()
        at = end + 1
    if len(words) < 4 or words[0] != b".version" or words[2] != b".target":
        return None
    prefix, _, target = words[3].partition(b",")[0].partition(b"_")
    digits = target.rstrip(b"af")
    known = prefix in (b"sm", b"compute") and digits.isdigit() and 2 <= len(digits) <= 3
    return "sm_" + target[: len(digits) + 1].decode() if known else None


def ptx_name(data: bytes) -> str | None:
    at = data.rfind(NAME_COMMENT, -512)
    return None if at < 0 else data[at + len(NAME_COMMENT) :].strip().decode(errors="replace")


def arch_of(data: bytes, kind: str) -> str | None:
    if kind == "ptx":
        return _ptx_target(data)
    if kind == "cubin":
        return Cubin(data).arch
    if kind == "ltoir" and data[24:26] == b"\1\0":
        # The header goes on with (tag, value) pairs of 16 bits: 1 is the target, 32 its `a`.
        specific = data[32:36] == b"\x20\0\1\0"
        return f"sm_{int.from_bytes(data[26:28], 'little') // 10}{'a' if specific else ''}"
    return None


class Cubin:
    """A CUDA ELF file. Raises ValueError if it is cut short: the driver would read past its end."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        try:
            file_type, programs, table, self._flags = struct.unpack_from("<16xH14xQQI", data)
            program_size, program_count, size, count, names = struct.unpack_from("<5H", data, 54)
            rows = [struct.unpack_from("<II16xQQI", data, table + size * index) for index in range(count)]
            ends = [offset + length for _, kind, offset, length, _ in rows if kind < _NOBITS]
            if max(programs + program_size * program_count, table + size * count, *ends) > len(data):
                raise IndexError
            self._rows = rows
            self._sections = {self._string(names, row[0]): row for row in rows}
        except (struct.error, IndexError, ValueError, TypeError, OverflowError):
            raise ValueError("the cubin is cut short or damaged") from None
        self.relocatable: bool = file_type == 1

    def _string(self, table: int, offset: int) -> str:
        start = self._rows[table][2] + offset
        return self._data[start : self._data.index(b"\0", start)].decode(errors="replace")

    def _section(self, name: str) -> bytes:
        _, _, offset, length, _ = self._sections.get(name, (0, 0, 0, 0, 0))
        return self._data[offset : offset + length]

    @property
    def arch(self) -> str:
        if self._data[8] < 8:  # the ELF ABI before CUDA 13 and Blackwell
            return f"sm_{self._flags & 0xFF}{'a' if self._flags & 0x800 else ''}"
        specific = self._flags & 0x8 or self._section(".nv.compat").startswith(b"\2\x09\1")
        return f"sm_{self._flags >> 8 & 0xFF}{'a' if specific else ''}"

    def _symbols(self) -> Iterator[tuple[int, str, int, int, int]]:
        """(index, name, st_info, st_other, section) for each function and variable. Section 0 means undefined."""
        try:
            for _, kind, offset, length, strings in self._rows:
                for index in range(length // 24 if kind == _SYMTAB else 0):
                    name, info, other, section = struct.unpack_from("<IBBH", self._data, offset + 24 * index)
                    if info & 0xF in (_OBJECT, _FUNCTION, _CUDA_OBJECT):
                        yield index, self._string(strings, name), info, other, section
        except (IndexError, ValueError, OverflowError):
            raise ValueError("the cubin's symbol table is damaged") from None

    def kernels(self) -> list[str]:
        return list(self._kernels())

    def _kernels(self) -> dict[str, int]:
        symbols = self._symbols()
        return {n: index for index, n, info, other, at in symbols if at and info & 0xF == _FUNCTION and other & _ENTRY}

    def variables(self) -> list[str]:
        return [n for _, n, info, _, at in self._symbols() if at and info & 0xF != _FUNCTION and n[:1] not in ".$"]

    def strong_symbols(self) -> list[str]:
        """What no other module may define. Templates and inline functions are weak, so not among them."""
        return [name for _, name, info, _, section in self._symbols() if section and info >> 4 == _GLOBAL]

    def code_sizes(self) -> dict[str, int]:
        return {name: self._sections.get(f".text.{name}", [0] * 5)[3] for name in self.kernels()}

    def has_banked_data(self) -> bool:
        """Whether it has constant or shared memory, whose offsets only the final link can know."""
        banks = (".nv.constant", ".nv.shared")
        fixed = (".nv.constant0", ".nv.shared.reserved")  # parameters, and the system's own
        own = any(name.startswith(banks) and not name.startswith(fixed) for name in self._sections)
        return own or any(other & _BANKED and not name.startswith(_SYSTEM) for _, name, _, other, _ in self._symbols())

    def resources(self) -> dict[str, tuple[int | None, int]]:
        """Each kernel's registers per thread and bytes of static shared memory per block."""
        info, registers, at = self._section(".nv.info"), {}, 0
        while at + 4 <= len(info):
            form, attribute, length = struct.unpack_from("<BBH", info, at)
            if attribute == _REGISTER_COUNT and at + 12 <= len(info):
                symbol, count = struct.unpack_from("<II", info, at + 4)
                registers[symbol] = count
            at += 4 + (length if form == 4 else 0)
        # From sm_90 on, a finished image's section starts with a kilobyte that the system keeps.
        reserved = 1024 if int(self.arch[3:].rstrip("a")) >= 90 and not self.relocatable else 0
        return {
            name: (
                registers.get(index),
                max(0, self._sections.get(f".nv.shared.{name}", [0] * 5)[3] - reserved),
            )
            for name, index in self._kernels().items()
        }
