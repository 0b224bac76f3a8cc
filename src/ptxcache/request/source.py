"""Source text as people save it, turned into clean UTF-8."""

from __future__ import annotations

import os
import stat

MAX_SOURCE = 256 << 20
_WIDE_MARKS = (
    (b"\xff\xfe\0\0", "utf-32"),
    (b"\0\0\xfe\xff", "utf-32"),
    (b"\xff\xfe", "utf-16"),
    (b"\xfe\xff", "utf-16"),
)
_UTF8_MARK = b"\xef\xbb\xbf"


def _refuse_if_huge(size: int, what: str) -> None:
    if size > MAX_SOURCE:
        raise ValueError(f"{what} is {size:,} bytes; ptxcache refuses sources over 256 MiB")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _WIDE_MARKS:
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows as ASCII with every other byte zero.
    even, odd = data[0:16:2], data[1:16:2]
    if len(odd) == 8:
        if all(even) and not any(odd):
            return "utf-16-le"
        if all(odd) and not any(even):
            return "utf-16-be"
    return None


def needs_cleaning(data: bytes) -> bool:
    """Whether a compiler would choke on this file as it is."""
    return data.startswith(_UTF8_MARK) or _wide_encoding(data) is not None


def decode(data: bytes) -> str:
    try:
        return data.decode(_wide_encoding(data) or "utf-8-sig")
    except UnicodeDecodeError:
        return data.removeprefix(_UTF8_MARK).decode("latin-1")


def clean(text: str | bytes, what: str) -> bytes:
    """UTF-8 with no byte-order mark and `\\n` line ends, so that every checkout gives one key."""
    _refuse_if_huge(len(text), what)
    if isinstance(text, str) and text.isascii() and "\r" not in text and "\0" not in text:
        return text.encode()
    if isinstance(text, bytes):
        text = decode(text)
    data = text.encode("utf-8", "replace").removeprefix(_UTF8_MARK)
    _refuse_if_huge(len(data), what)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise ValueError(f"{what} has a NUL character on line {line}; is it a binary file?")
    return data


def read_source(path: str) -> bytes:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{path} is not a regular file")
    _refuse_if_huge(status.st_size, path)
    with open(path, "rb") as file:
        return clean(file.read(), path)
