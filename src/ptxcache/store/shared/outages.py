"""The processes that use one cache tell each other of a tier that does not answer, so that only one waits for it."""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress

from ...base.files import read_file, remove, write_file
from ...base.fingerprints import memo_name
from ..disk import Store

# An outage is believed for this many seconds.
PAUSE = 60.0
# A failure that took less time than this is not noted. It costs the next process little, and may be this one's own,
# such as a wrong token.
_SLOW = 1.0


class Outage:
    def __init__(self, store: Store | None, subject: str) -> None:
        self._store = store if store is not None and store.keeps_entries else None
        name = memo_name("outage", socket.gethostname(), subject)
        self._path = f"{self._store.root}/notes/{name}" if self._store else ""

    def problem(self) -> str | None:
        """What went wrong, if that was a short while ago."""
        with suppress(OSError):
            if 0 <= time.time() - os.stat(self._path).st_mtime < PAUSE:
                return read_file(self._path).decode(errors="replace")
        return None

    def note(self, problem: str, started: float) -> None:
        """`started` is the `time.monotonic()` at which the attempt began."""
        if self._store is not None and time.monotonic() - started >= _SLOW:
            with suppress(OSError):
                write_file(self._path, problem.encode(errors="replace"), f"{self._store.root}/tmp")

    def end(self) -> None:
        remove(self._path)
