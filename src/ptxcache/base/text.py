"""Sources are bytes. Only a byte-order mark, a wide encoding and the line ends are changed."""

from __future__ import annotations

import json
import os
import stat

MAX_SOURCE = 256 << 20


def _refuse_if_huge(size: int, what: str) -> None:
    if size > MAX_SOURCE:
        raise ValueError(f"{what} is {size:,} bytes; ptxcache refuses sources over 256 MiB")


def is_marked_or_wide(data: bytes) -> bool:
    """Whether the file has a byte-order mark, or is UTF-16 or UTF-32, and so needs `to_utf8`."""
    return json.detect_encoding(data) != "utf-8"


def to_utf8(data: bytes) -> bytes:
    """Convert UTF-16 and UTF-32 to UTF-8, and drop a byte-order mark.

    Other bytes, such as Latin-1, stay as they are.
    """
    return as_bytes(data.decode(json.detect_encoding(data), "surrogateescape"))


def as_text(data: bytes) -> str:
    """Decode losslessly, for JSON and parsers. `as_bytes` gives the same bytes back."""
    return data.decode("utf-8", "surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def clean(text: str | bytes, what: str) -> bytes:
    """The text with no byte-order mark and with LF line ends, so that every checkout gives the same key."""
    _refuse_if_huge(len(text), what)
    if isinstance(text, str) and text.isascii() and "\r" not in text and "\0" not in text:
        return text.encode()
    try:
        data = to_utf8(text) if isinstance(text, bytes) else as_bytes(text.removeprefix("\ufeff"))
    except UnicodeError as error:
        raise ValueError(f"{what} is not text ({error}); is it a binary file, or cut short?") from None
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
