"""What a shared tier has to provide."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from typing import IO, Protocol, runtime_checkable

# For each wait on the network. About what a heavy compile costs: waiting longer would be no gain.
TIMEOUT = 2.0
# For a process that cannot compile. Giving up ends it, and a busy machine alone can hold up an answer for seconds.
LONG_TIMEOUT = 15.0

# Which of the two applies to the lookup that is under way.
read_timeout: ContextVar[float] = ContextVar("read_timeout", default=TIMEOUT)
# False while a process that could compile instead is asking. It does not wait as long as a server may tell it to.
is_patient: ContextVar[bool] = ContextVar("is_patient", default=True)


class Unreachable(OSError):
    """A tier does not answer, or not as it should. The text never holds a credential."""


class Tier(Protocol):
    """Files under paths like `ptxcache-v1/entries/ab/KEY/NAME`. It is made from its URL, and used by many threads."""

    def get(self, path: str) -> bytes | None:
        """None if there is no such file. Raises OSError for any other failure."""

    def put(self, path: str, data: bytes) -> None:
        """A reader must see all of the file or none of it. Raises OSError."""


class Downloads(Protocol):
    """A tier whose URL can name one large file."""

    def download(self, file: IO[bytes], version: str, limit: int) -> str | None:
        """Write the file, and give a text that tells its version. None if it still has `version`. Raises OSError."""


def too_large(limit: int) -> Unreachable:
    return Unreachable(f"it is larger than the {limit:,} bytes that it may take; raise PTXCACHE_MAX_SIZE")


@runtime_checkable
class ListingTier(Protocol):
    """A tier may have this too. `push` then mends an index that has lost a name."""

    def list(self, folder: str) -> list[str]:
        """The names of the files in a folder. Raises OSError."""


@runtime_checkable
class LocalTier(Tier, ListingTier, Protocol):
    """A tier that is cheap to go through. It needs no index, and a frozen miss is explained from it."""

    def walk(self, prefix: str = "") -> Iterable[tuple[str, str]]:
        """(key, name) of every entry whose key starts with `prefix`."""

    def open(self, path: str) -> IO[bytes]:
        """For reading only the start of a file. Raises OSError."""

    def stat(self, path: str) -> tuple[int, float]:
        """A file's size, and when it was written."""
