"""What the environment says, read again only when it has changed."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..request.arch import parse_arch

BACKENDS = ("auto", "nvrtc", "nvcc")
# These reach the compiler as options, so that the key sees them; the compiler must not see them twice.
FOLDED_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH")


def parse_size(size: int | str, what: str = "size") -> int:
    """Bytes from `1000`, `"500M"` or `"1.5 GiB"`. Every unit is a power of 1024."""
    if isinstance(size, bool) or not isinstance(size, (int, str)):
        raise TypeError(f"{what} must be a number of bytes or a string like '5G', not {size!r}")
    text = str(size).strip().upper().removesuffix("B")
    power = 0
    if (unit := text.removesuffix("I")[-1:]) and unit in "KMGT":
        text, power = text.removesuffix("I")[:-1].rstrip(), "KMGT".index(unit) + 1
    whole, _, fraction = text.partition(".")
    digits = whole + fraction
    if not (digits.isascii() and digits.isdigit() and len(digits) < 30):
        raise ValueError(f"{what} must be a size like 500M or 5G (0 for no limit), not {size!r}")
    total: int = -(-int(digits) * 1024**power // 10 ** len(fraction))
    return total


def parse_backend(backend: object, what: str = "backend") -> str:
    if not isinstance(backend, str):
        raise TypeError(f"{what} must be a string, not {type(backend).__name__}")
    if backend.lower() not in BACKENDS:
        raise ValueError(f"{what} must be one of {', '.join(BACKENDS)}, not {backend!r}")
    return backend.lower()


def _switch(name: str) -> bool:
    value = os.environ.get(name, "").strip().lower()
    if value in ("", "0", "false", "no", "off"):
        return False
    if value in ("1", "true", "yes", "on"):
        return True
    raise ValueError(f"{name} must be 1 or 0, not {os.environ[name]!r}")


def default_directory() -> str | None:
    """`platformdirs.user_cache_dir("ptxcache")`, or None for a user with no home."""
    if sys.platform == "linux":  # importing platformdirs costs more than all the rest of a first hit
        base = os.environ.get("XDG_CACHE_HOME", "").strip()
        directory = os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "ptxcache")
    else:
        import platformdirs

        directory = platformdirs.user_cache_dir("ptxcache")
    return directory if os.path.isabs(directory) else None


class Settings:
    """One reading of the environment. `derived` keeps whatever was worked out from it."""

    def __init__(self) -> None:
        get = os.environ.get
        directory, arch, record = get("PTXCACHE_DIR"), get("PTXCACHE_ARCH"), get("PTXCACHE_RECORD")
        self.directory = os.path.abspath(os.path.expanduser(directory)) if directory else default_directory()
        self.arch = parse_arch(arch, "PTXCACHE_ARCH") if arch and arch != "native" else None
        self.backend = parse_backend(get("PTXCACHE_BACKEND") or "auto", "PTXCACHE_BACKEND")
        self.max_size = parse_size(get("PTXCACHE_MAX_SIZE") or "5G", "PTXCACHE_MAX_SIZE")
        self.shared = get("PTXCACHE_SHARED", "")
        self.frozen = _switch("PTXCACHE_FROZEN")
        self.disabled = _switch("PTXCACHE_DISABLE")
        self.log = _switch("PTXCACHE_LOG")
        self.record = os.path.abspath(record) if record else None
        self.derived: dict[object, Any] = {}


_last: tuple[object, Settings] | None = None


def settings() -> Settings:
    global _last
    # Comparing the dict behind os.environ is ten times cheaper than asking it for each variable.
    environment: Any = getattr(os.environ, "_data", os.environ)
    last = _last
    if last is None or last[0] != environment:
        last = _last = (dict(environment), Settings())
    return last[1]
