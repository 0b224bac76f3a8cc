"""A small file of lines that many processes append to with no lock.

Each line ends with its CRC, so a torn or damaged one is skipped. A journal holds only
bookkeeping: when it cannot be written, or a race loses a line, no result changes.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from zlib import crc32

from ..base.files import OPEN_FLAGS, make_folders, read_file, read_or_empty, remove, temp_name

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | OPEN_FLAGS


def _with_crc(line: str) -> bytes:
    data = line.encode("utf-8", "replace")
    return b"\n%s %08x" % (data, crc32(data))


def verified_line(raw: bytes) -> str | None:
    return raw[:-9].decode(errors="replace") if raw[-9:] == b" %08x" % crc32(raw[:-9]) else None


def _lines_in(raw: bytes) -> list[str]:
    rows = raw.split(b"\n")
    opened = {row: verified_line(row) for row in set(rows)}  # counters repeat a few lines thousands of times
    return [line for row in rows if (line := opened[row])]


def newer_half(lines: list[str]) -> list[str]:
    return lines[len(lines) // 2 + 1 :]


def totals(lines: list[str]) -> dict[str, int]:
    """The sums of a journal whose lines are `name number name number ...`."""
    sums: dict[str, int] = {}
    for line, times in Counter(lines).items():
        words = line.split()
        for name, number in zip(words[::2], words[1::2], strict=False):
            if number.removeprefix("-").isdecimal():
                sums[name] = sums.get(name, 0) + times * int(number)
    return sums


def summed(lines: list[str]) -> list[str]:
    return [" ".join(f"{name} {number}" for name, number in totals(lines).items())]


class Journal:
    def __init__(self, root: str, name: str, limit: int, compact: Callable[[list[str]], list[str]]) -> None:
        """Past `limit` bytes, the lines are replaced by what `compact` makes of them."""
        self.path = f"{root}/{name}"
        self._root = root
        self._limit = limit
        self._compact = compact

    def raw(self) -> bytes:
        return read_or_empty(self.path)

    def lines(self) -> list[str]:
        return _lines_in(self.raw())

    def _append(self, data: bytes) -> int:
        try:
            descriptor = os.open(self.path, _APPEND, 0o666)
        except FileNotFoundError:
            make_folders(self._root)
            descriptor = os.open(self.path, _APPEND, 0o666)
        try:
            os.write(descriptor, data)
            return os.lseek(descriptor, 0, os.SEEK_CUR)
        finally:
            os.close(descriptor)

    def append(self, line: str) -> None:
        try:
            if self._append(_with_crc(line)) > self._limit:
                self.rewrite(self._compact)
        except OSError:
            pass

    def rewrite(self, change: Callable[[list[str]], list[str]]) -> None:
        """Replace the lines by `change(lines)`, with no lock.

        The file is renamed first, which only one process can do. Lines that are appended meanwhile start the new file.
        """
        taken = temp_name(f"{self._root}/tmp")
        try:
            make_folders(f"{self._root}/tmp")
            try:
                os.rename(self.path, taken)
                lines = _lines_in(read_file(taken))
            except FileNotFoundError:
                lines = []
            self._append(b"".join(map(_with_crc, change(lines))))
        except OSError:
            pass
        finally:
            remove(taken)


class NoJournal(Journal):
    """The journal of a cache that keeps nothing."""

    def __init__(self) -> None:
        super().__init__("", "", 0, list)

    def raw(self) -> bytes:
        return b""

    def append(self, line: str) -> None:
        pass

    def rewrite(self, change: Callable[[list[str]], list[str]]) -> None:
        pass
