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
Value = TypeVar("Value")


class Memo(Protocol):
    """A key-value store for small facts about this machine, which can outlive the process.

    Losing a value costs only time.
    """

    def get(self, name: str) -> bytes | None:
        """What was put under `name`, which is a `content_digest`; None if it is not there."""

    def put(self, name: str, value: bytes) -> None:
        """Store a value. Failures are ignored."""


class ProcessMemo:
    """A memo that lasts only as long as the process."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}

    def get(self, name: str) -> bytes | None:
        return self._values.get(name)

    def put(self, name: str, value: bytes) -> None:
        self._values[name] = value


def memo_name(*parts: object) -> str:
    """A memo key that is derived from `parts`: strings, numbers, and lists or dicts of those."""
    return content_digest(ascii(parts).encode())


def signature(path: str) -> Signature | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def changed_at(sign: Signature) -> int:
    """The ctime, which moves with every change. An mtime can be set to anything."""
    return sign[4]


def settled(sign: Signature) -> bool:
    """Whether the file is old enough that any further edit will change its signature."""
    return time.time_ns() - changed_at(sign) > SETTLE_NS


def read_file_if_regular(path: str) -> bytes | None:
    """The file's bytes, or None if the file cannot be read or is a pipe or a device."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError):
        return None


def read_regular(path: str) -> bytes | None:
    """Like `read_file_if_regular`, but converts CRLF line ends to LF in a text file."""
    data = read_file_if_regular(path)
    if data is None or b"\r" not in data:
        return data
    is_binary = b"\0" in data
    return data if is_binary else data.replace(b"\r\n", b"\n")


def content_digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


class PerFileCache(Generic[Value]):
    """Caches the result of `examine` on each file's bytes, for as long as the file's stat signature stays the same."""

    def __init__(self, examine: Callable[[bytes], Value], read: Callable[[str], bytes | None] = read_regular) -> None:
        self._examine = examine
        self._read = read
        self._known: dict[str, tuple[Signature, Value]] = {}

    def of(self, path: str, sign: Signature) -> Value | None:
        """The result for `path`, whose signature is `sign`. None if `path` is not a readable regular file."""
        known = self._known.get(path)
        if known is not None and known[0] == sign:
            return known[1]
        was_settled = settled(sign)
        data = self._read(path)
        if data is None:
            return None
        value = self._examine(data)
        if was_settled:
            self._known[path] = sign, value
        return value


_digests = PerFileCache(content_digest)


def file_digest(path: str, sign: Signature | None = None) -> str | None:
    sign = sign or signature(path)
    return None if sign is None else _digests.of(path, sign)


def variable_digest(name: str) -> str:
    """The digest of an environment variable's value, or "" if the variable is not set."""
    value = os.environ.get(name)
    return "" if value is None else content_digest(os.fsencode(value))[:16]
