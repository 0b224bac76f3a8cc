"""What a shared tier has to provide."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import IO, Protocol, runtime_checkable

# The timeout of each network wait, in seconds. A heavy compile takes about this long, so waiting longer gains nothing.
TIMEOUT = 2.0
# The timeout for a process that cannot compile. Giving up is fatal there, and even a busy machine can delay an answer
# by seconds.
LONG_TIMEOUT = 15.0

# The timeout that applies to the current lookup.
read_timeout: ContextVar[float] = ContextVar("read_timeout", default=TIMEOUT)
# Whether to wait when a server sends Retry-After. False when the process could compile instead.
obeys_retry_after: ContextVar[bool] = ContextVar("is_patient", default=True)


class Unreachable(OSError):
    """A tier does not answer, or answers wrongly. The message never holds a credential."""


class TooLarge(Unreachable):
    """The tier works, but refuses this one file."""


class Tier(Protocol):
    """Stores files under paths like `ptxcache-v1/entries/ab/KEY/NAME`.

    A tier is constructed from its URL, and many threads call it at once.
    """

    def get(self, path: str) -> bytes | None:
        """The file's bytes, or None if there is no such file. Raises OSError for any other failure."""

    def put(self, path: str, data: bytes) -> None:
        """Write a file atomically: a reader must see all of it or none of it. Raises OSError."""


class Downloads(Protocol):
    """A tier whose URL can name one large file."""

    def download(self, file: IO[bytes], version: str, limit: int) -> str | None:
        """Download into `file`, and return a string that identifies the version.

        Returns None, and downloads nothing, if the server still has `version`. Raises OSError.
        """


def too_large(limit: int) -> Unreachable:
    return Unreachable(f"it is larger than the {limit:,} bytes that it may take; raise PTXCACHE_MAX_SIZE")


@runtime_checkable
class ListingTier(Protocol):
    """A tier that can list a folder. With this optional method, `push` repairs an index that has lost a name."""

    def list(self, folder: str) -> list[str]:
        """The names of the files in a folder. Raises OSError."""


@runtime_checkable
class LocalTier(Tier, ListingTier, Protocol):
    """A tier that is cheap to scan. It needs no index, and is searched to explain a miss in a frozen cache."""

    def walk(self, prefix: str = "") -> Iterable[tuple[str, str]]:
        """(key, name) of every entry whose key starts with `prefix`."""

    def open(self, path: str) -> IO[bytes]:
        """Open a file, to read only its start. Raises OSError."""

    def stat(self, path: str) -> tuple[int, float]:
        """A file's size, and when it was written."""


@runtime_checkable
class RemovingTier(Tier, Protocol):
    def delete(self, path: str) -> None:
        """Remove a file, if it is there. Raises OSError."""


@runtime_checkable
class ManagedTier(RemovingTier, ListingTier, Protocol):
    """A remote tier that `list`, `stats`, `prune` and `verify` can work on."""

    def files(self, folder: str) -> Sequence[tuple[str, int, float]]:
        """The path, the size and the time of writing of every file below a folder. Raises OSError."""
