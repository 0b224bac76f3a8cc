"""File contents decide. A stat signature only saves hashing a file again."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable
from hashlib import sha256
from typing import Generic, Protocol, TypeVar

# Device, inode, size, mtime and ctime.
Signature = tuple[int, int, int, int, int]

# Some file systems keep times to two seconds, so a younger file can change and keep its signature.
SETTLE_NS = 2_000_000_000
Finding = TypeVar("Finding")


class Memo(Protocol):
    """Small findings about this machine that outlive the process. Losing one costs only time."""

    def get(self, name: str) -> bytes | None:
        """What was put under `name`, which is a `content_digest`; None if it is not there."""

    def put(self, name: str, value: bytes) -> None:
        """Never fails."""


class ProcessMemo:
    """A memo that lasts only as long as the process."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}

    def get(self, name: str) -> bytes | None:
        return self._values.get(name)

    def put(self, name: str, value: bytes) -> None:
        self._values[name] = value


def memo_name(*parts: object) -> str:
    """A name for what is known about `parts`, which are strings, numbers, and lists or dicts of those."""
    return content_digest(ascii(parts).encode())


def signature(path: str) -> Signature | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def changed_at(sign: Signature) -> int:
    # Outside Windows ctime moves with every change; mtime can be set to anything.
    return max(sign[3], sign[4]) if os.name == "nt" else sign[4]


def settled(sign: Signature) -> bool:
    """Whether the file is old enough that any further edit will change its signature."""
    return time.time_ns() - changed_at(sign) > SETTLE_NS


def read_file_if_regular(path: str) -> bytes | None:
    """None if it cannot be read, or is a pipe or a device."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError):
        return None


def read_regular(path: str) -> bytes | None:
    """The same, with `\\n` line ends if it is text."""
    data = read_file_if_regular(path)
    return data if data is None or b"\r" not in data or b"\0" in data else data.replace(b"\r\n", b"\n")


def content_digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


class FileFindings(Generic[Finding]):
    """What `examine` makes of each file's bytes, kept for as long as the file's signature stays the same."""

    def __init__(self, examine: Callable[[bytes], Finding], read: Callable[[str], bytes | None] = read_regular) -> None:
        self._examine = examine
        self._read = read
        self._known: dict[str, tuple[Signature, Finding]] = {}

    def of(self, path: str, sign: Signature) -> Finding | None:
        """For a file that has signature `sign`; None if it is not a regular file that can be read."""
        known = self._known.get(path)
        if known is not None and known[0] == sign:
            return known[1]
        was_settled = settled(sign)
        data = self._read(path)
        if data is None:
            return None
        finding = self._examine(data)
        if was_settled:
            self._known[path] = sign, finding
        return finding


_digests = FileFindings(content_digest)


def file_digest(path: str, sign: Signature | None = None) -> str | None:
    sign = sign or signature(path)
    return None if sign is None else _digests.of(path, sign)


def variable_digest(name: str) -> str:
    """Empty if it is not set."""
    value = os.environ.get(name)
    return "" if value is None else content_digest(os.fsencode(value))[:16]
