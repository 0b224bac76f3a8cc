"""Messages go to the `ptxcache` logger. `logging` is imported only when there is a message, to keep hits fast."""

from __future__ import annotations

import sys
from functools import cache
from typing import TYPE_CHECKING

from .config import Settings, settings

if TYPE_CHECKING:
    import logging

_DEBUG = 10
_warned: dict[object, object] = {}


@cache
def _logger() -> logging.Logger:
    import logging

    return logging.getLogger("ptxcache")


def warn(message: str) -> None:
    _logger().warning("ptxcache: %s", printable_lines(message))


def warn_once(subject: object, message: str) -> None:
    """Warn, unless this process has already warned about `subject`."""
    mine = object()
    if _warned.setdefault(subject, mine) is mine:
        warn(message)


def forget_warnings() -> None:
    """Let every warning be given again, as in a new process."""
    _warned.clear()


def printable(text: str) -> str:
    """`text` with its control characters escaped, so that a name from a bundle cannot send commands to a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs()) for line in text.split("\n"))


def tracing(now: Settings) -> bool:
    """Whether a `trace` message would be shown anywhere."""
    return now.log or ("logging" in sys.modules and _logger().isEnabledFor(_DEBUG))


def trace(message: str) -> None:
    """Log at DEBUG. With PTXCACHE_LOG=1, print too, however logging is set up."""
    message = printable(message)
    if settings().log and sys.stderr is not None:
        sys.stderr.write(f"ptxcache: {message}\n")
    if "logging" in sys.modules:
        _logger().debug("ptxcache: %s", message)
