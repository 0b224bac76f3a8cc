"""The messages between the hook in a program and its helper."""

from __future__ import annotations

import socket
import struct
from collections.abc import Callable, Iterable

from ..base.text import as_bytes, as_text

_SIZE = struct.Struct("N")


class Message:
    """A list of named values, in which a name can come many times."""

    def __init__(self, data: bytes) -> None:
        self.fields: list[tuple[str, bytes]] = []
        at = 0
        while at < len(data):
            end_of_name = data.index(b"\0", at)
            (size,) = _SIZE.unpack_from(data, end_of_name + 1)
            start = end_of_name + 1 + _SIZE.size
            self.fields.append((data[at:end_of_name].decode(), data[start : start + size]))
            at = start + size + 1

    def all(self, name: str) -> list[bytes]:
        return [value for each, value in self.fields if each == name]

    def texts(self, name: str) -> list[str]:
        return list(map(as_text, self.all(name)))

    def text(self, name: str) -> str:
        return "".join(self.texts(name))


class Conversation:
    def __init__(self, connection: socket.socket, take_warnings: Callable[[], bytes]) -> None:
        self._connection = connection
        self._take_warnings = take_warnings

    def _exactly(self, size: int) -> bytes:
        parts = []
        while size:
            parts.append(self._connection.recv(size, socket.MSG_WAITALL))
            if not parts[-1]:
                raise EOFError
            size -= len(parts[-1])
        return b"".join(parts)

    def receive(self) -> Message:
        (size,) = _SIZE.unpack(self._exactly(_SIZE.size))
        return Message(self._exactly(size))

    def send(self, fields: Iterable[tuple[str, bytes]]) -> None:
        if warnings := self._take_warnings():
            fields = [("say", warnings), *fields]
        data = b"".join(as_bytes(name) + b"\0" + _SIZE.pack(len(value)) + value + b"\0" for name, value in fields)
        self._connection.sendall(_SIZE.pack(len(data)) + data)
