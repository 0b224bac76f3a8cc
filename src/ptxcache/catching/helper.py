"""The helper process of `ptxcache run --with nvrtc`. hooks/helper.c is the other side, and describes the messages."""

from __future__ import annotations

import contextlib
import io
import os
import socket
import sys
import threading

from ..base.config import CATCH
from ..base.text import as_bytes
from .messages import Conversation
from .nvrtc_answers import answer_to


class _Warnings(io.TextIOBase):
    """Takes the place of `sys.stderr`. The helper has none of the program's descriptors, so its hook prints for us."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._lock = threading.Lock()
        self.is_ending = False

    def write(self, text: str) -> int:
        with self._lock:
            self._texts.append(text)
        if self.is_ending:  # the hook prints what comes over our standard input
            with contextlib.suppress(OSError):
                os.write(0, self.take())
        return len(text)

    def take(self) -> bytes:
        with self._lock:
            texts, self._texts = self._texts, []
        return as_bytes("".join(texts))


def _converse(descriptor: int, warnings: _Warnings) -> None:
    # The program may end at any moment.
    with contextlib.suppress(OSError, EOFError), socket.socket(fileno=descriptor) as connection:
        conversation = Conversation(connection, warnings.take)
        conversation.send(answer_to(conversation.receive(), conversation).items())


def serve() -> None:
    """Until the program has closed its end of our standard input. At its exit, it then waits for ours."""
    os.environ.pop(CATCH, None)
    warnings = _Warnings()
    sys.stderr = warnings
    with contextlib.suppress(ConnectionError), socket.socket(fileno=os.dup(0)) as control:
        while descriptors := socket.recv_fds(control, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]:
            threading.Thread(target=_converse, args=(descriptors[0], warnings), daemon=True).start()
    warnings.is_ending = True
    warnings.write("")
