"""Reads the sections of any ELF file, and the target, symbols and resource usage of a cubin."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

_SYMBOL_TABLE = 2  # section types
_NO_BITS = 8
_ALLOCATED = 2  # section flags
_COMPRESSED = 0x800
_OBJECT = 1  # symbol types
_FUNCTION = 2
_CUDA_OBJECT = 13
_GLOBAL = 1  # a symbol's binding
_IS_KERNEL = 0x10  # in st_other
_IN_CONSTANT_OR_SHARED = 0xC0  # in st_other
_SYSTEM_SYMBOLS = (".nv.reservedSmem", "__nv_reservedSMEM", "_param", "$")
_REGISTER_COUNT = 0x2F  # an attribute in .nv.info
_SYMBOL_SIZE = 24
_RELOCATION_SIZE = 24


class _Section(NamedTuple):
    name_offset: int
    kind: int
    flags: int
    offset: int
    size: int
    link: int


class _Symbol(NamedTuple):
    number: int
    name: str
    kind: int
    binding: int
    other: int
    defined: bool


class Elf:
    """A 64-bit ELF file. Raises ValueError for a truncated file, because the driver would read past its end."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data
        try:
            file_type, programs, table, self._flags = struct.unpack_from("<16xH14xQQI", data)
            program_size, program_count, size, count, names = struct.unpack_from("<5H", data, 54)
            self._table = [_Section(*struct.unpack_from("<IIQ8xQQI", data, table + size * n)) for n in range(count)]
            ends = [section.offset + section.size for section in self._table if section.kind < _NO_BITS]
            if max(programs + program_size * program_count, table + size * count, *ends) > len(data):
                raise IndexError
            self._sections = {self._string(names, section.name_offset): section for section in self._table}
        except (struct.error, IndexError, ValueError, TypeError, OverflowError):
            raise ValueError("the cubin is cut short or damaged") from None
        self.relocatable: bool = file_type == 1

    def _string(self, table: int, offset: int) -> str:
        start = self._table[table].offset + offset
        return self._data[start : self._data.find(b"\0", start)].decode(errors="replace")

    def _size_of(self, name: str) -> int:
        return self._sections[name].size if name in self._sections else 0

    def section_names(self) -> list[str]:
        return list(self._sections)

    def section(self, name: str) -> bytes:
        """A section's contents; nothing if there is no such section."""
        found = self._sections.get(name)
        return b"" if found is None else self._data[found.offset : found.offset + found.size]

    def loaded_sections(self) -> dict[str, bytes]:
        """The code and the initialised data."""
        loaded = [name for name, found in self._sections.items() if found.flags & _ALLOCATED and found.kind != _NO_BITS]
        return {name: self.section(name) for name in loaded}

    def compressed_sections(self) -> list[bytes]:
        return [self.section(name) for name, found in self._sections.items() if found.flags & _COMPRESSED]

    def imports(self) -> Iterator[tuple[str, int]]:
        """For a shared library: each symbol that the loader looks up, and the offset at which it puts the address."""
        symbols = self.section(".dynsym")
        for table in (self.section(".rela.plt"), self.section(".rela.dyn")):
            # Relocations without a symbol come first and are numerous, so read backwards and stop at the first one.
            for at in reversed(range(0, len(table), _RELOCATION_SIZE)):
                offset, _, number = struct.unpack_from("<QII", table, at)
                if not number:
                    break
                (name_offset,) = struct.unpack_from("<I", symbols, number * _SYMBOL_SIZE)
                yield self._string(self._sections[".dynsym"].link, name_offset), offset


def imported_functions(library: str) -> list[tuple[str, int]]:
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return list(Elf(data).imports())


class Cubin(Elf):
    @property
    def arch(self) -> str:
        if self._data[8] < 8:  # the ELF ABI before CUDA 13 and Blackwell
            return f"sm_{self._flags & 0xFF}{'a' if self._flags & 0x800 else ''}"
        plain = f"sm_{self._flags >> 8 & 0xFF}"
        if self._flags & 0x8 or self.section(".nv.compat").startswith(b"\2\x09\1"):
            return plain + "a"
        # A family target (`f`) shows only in the command line that the tool stored in this note.
        if f" {plain}f ".encode() in self.section(".note.nv.tkinfo"):
            return plain + "f"
        return plain

    def _symbols(self) -> Iterator[_Symbol]:
        """The functions and variables."""
        try:
            for table in self._table:
                if table.kind != _SYMBOL_TABLE:
                    continue
                for number in range(table.size // _SYMBOL_SIZE):
                    offset = table.offset + _SYMBOL_SIZE * number
                    name, info, other, section = struct.unpack_from("<IBBH", self._data, offset)
                    binding, kind = divmod(info, 16)
                    if kind in (_OBJECT, _FUNCTION, _CUDA_OBJECT):
                        yield _Symbol(number, self._string(table.link, name), kind, binding, other, section != 0)
        except (IndexError, ValueError, OverflowError):
            raise ValueError("the cubin's symbol table is damaged") from None

    def _kernels(self) -> list[_Symbol]:
        return [s for s in self._symbols() if s.defined and s.kind == _FUNCTION and s.other & _IS_KERNEL]

    def kernels(self) -> list[str]:
        """The kernels' symbols.

        A symbol appears twice if two linked modules each had a `static` kernel of that name.
        """
        return [symbol.name for symbol in self._kernels()]

    def variables(self) -> list[str]:
        return [s.name for s in self._symbols() if s.defined and s.kind != _FUNCTION and s.name[:1] not in ".$"]

    def strong_symbols(self) -> list[str]:
        """The symbols that no other module may define.

        Templates and inline functions are weak, so they are left out.
        """
        return [symbol.name for symbol in self._symbols() if symbol.defined and symbol.binding == _GLOBAL]

    def has_constant_or_shared_data(self) -> bool:
        """Whether the cubin has constant or shared data, whose offsets only the final link can know."""
        banks = (".nv.constant", ".nv.shared")
        fixed = (".nv.constant0", ".nv.shared.reserved")  # kernel parameters, and memory that the system reserves
        if any(name.startswith(banks) and not name.startswith(fixed) for name in self._sections):
            return True
        return any(s.other & _IN_CONSTANT_OR_SHARED and not s.name.startswith(_SYSTEM_SYMBOLS) for s in self._symbols())

    def _registers(self) -> dict[int, int]:
        """The registers of each function, by its symbol's number."""
        info = self.section(".nv.info")
        registers = {}
        at = 0
        while at + 4 <= len(info):
            form, attribute, length = struct.unpack_from("<BBH", info, at)
            if attribute == _REGISTER_COUNT and at + 12 <= len(info):
                symbol, count = struct.unpack_from("<II", info, at + 4)
                registers[symbol] = count
            at += 4 + (length if form == 4 else 0)
        return registers

    def resources(self) -> dict[str, tuple[int | None, int]]:
        """Each kernel's registers per thread and bytes of static shared memory per block."""
        registers = self._registers()
        # From sm_90 on, a fully linked cubin's shared-memory section starts with 1 KiB that the system reserves.
        reserved = 1024 if int(self.arch[3:].rstrip("af")) >= 90 and not self.relocatable else 0
        resources = {}
        for kernel in self._kernels():
            shared = max(0, self._size_of(f".nv.shared.{kernel.name}") - reserved)
            resources[kernel.name] = registers.get(kernel.number), shared
        return resources
