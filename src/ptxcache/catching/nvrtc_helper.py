"""The helper process of `ptxcache run --with nvrtc`. nvrtc_calls.c asks its questions, and describes their form."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import struct
import threading
from collections.abc import Iterator

from ..base.config import CATCH
from .nvrtc_answers import Answer, Question, answer_to

_SIZE = struct.Struct("N")


def _fields(data: bytes) -> Iterator[tuple[str, bytes]]:
    at = 0
    while at < len(data):
        end_of_name = data.index(b"\0", at)
        (size,) = _SIZE.unpack_from(data, end_of_name + 1)
        start = end_of_name + 1 + _SIZE.size
        yield data[at:end_of_name].decode(), data[start : start + size]
        at = start + size + 1


def _encoded(answer: Answer) -> bytes:
    fields = b"".join(
        os.fsencode(name) + b"\0" + _SIZE.pack(len(value)) + value + b"\0" for name, value in answer.items()
    )
    return _SIZE.pack(len(fields)) + fields


def _converse(descriptor: int) -> None:
    # The program may end at any moment.
    with contextlib.suppress(OSError, ValueError, struct.error), socket.socket(fileno=descriptor) as connection:
        with connection.makefile("rb") as stream:
            question = Question(list(_fields(stream.read())))
        connection.sendall(_encoded(answer_to(question)))


def serve() -> None:
    """Until the program has closed its end of our standard input, which it does by ending."""
    os.environ.pop(CATCH, None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with contextlib.suppress(ConnectionError), socket.socket(fileno=0) as control:
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            threading.Thread(target=_converse, args=descriptors, daemon=True).start()
