"""Messages go to the `ptxcache` logger. `logging` itself is imported only when there is one."""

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
    _logger().warning("ptxcache: %s", message)


def warn_once(subject: object, message: str) -> None:
    """Warn, unless this process has already warned about `subject`."""
    mine = object()
    if _warned.setdefault(subject, mine) is mine:
        warn(message)


def tracing(now: Settings) -> bool:
    """Whether anyone would see `trace`."""
    return now.log or ("logging" in sys.modules and _logger().isEnabledFor(_DEBUG))


def trace(message: str) -> None:
    """Log at DEBUG. With PTXCACHE_LOG=1, print too, however logging is set up."""
    if settings().log and sys.stderr is not None:
        sys.stderr.write(f"ptxcache: {message}\n")
    if "logging" in sys.modules:
        _logger().debug("ptxcache: %s", message)
