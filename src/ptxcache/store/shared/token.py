"""Which requests get PTXCACHE_TOKEN. It goes to one origin: one scheme, host and port."""

from __future__ import annotations

import os
from urllib.parse import parse_qsl, urlsplit

ORIGIN_VARIABLE = "PTXCACHE_TOKEN_FOR"
Origin = tuple[str, str | None, int | None]
_DEFAULT_PORTS = {"http": 80, "https": 443}
# The remote tiers that this process has opened, in order. A program can name them in `Cache(shared=...)`.
opened_tiers: dict[str, None] = {}


def origin_of(url: str) -> Origin:
    """Raises ValueError."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)


def is_presigned(url: str) -> bool:
    """S3, Google and Azure call the parameter `Signature`, `X-Amz-Signature`, `X-Goog-Signature` and `sig`."""
    names = [name.lower() for name, _ in parse_qsl(url.partition("?")[2])]
    return any(name == "sig" or name.endswith("signature") for name in names)


def can_own_token(location: str) -> bool:
    """Whether this is an HTTP tier that has no credentials of its own. A bundle may be anybody's."""
    try:
        url = urlsplit(location)
        is_http = origin_of(location)[0] in _DEFAULT_PORTS
    except ValueError:
        return False
    return is_http and url.username is None and not is_presigned(location) and not url.path.lower().endswith(".zip")


def _owner() -> str | None:
    if named := os.environ.get(ORIGIN_VARIABLE, "").strip():
        return named
    configured = [os.environ.get("PTXCACHE_PUSH", ""), *os.environ.get("PTXCACHE_SHARED", "").split(",")]
    return next(filter(can_own_token, map(str.strip, [*configured, *opened_tiers])), None)


def token_for(url: str) -> str:
    """The token, or "" if this request must not have it. Raises ValueError."""
    owner = _owner()
    is_allowed = owner is not None and origin_of(url) == origin_of(owner) and not is_presigned(url)
    return os.environ.get("PTXCACHE_TOKEN", "").strip() if is_allowed else ""


def give_token_to(location: str) -> None:
    """For a command that writes to a tier, which then has the token unless the user has named its origin."""
    if can_own_token(location):
        os.environ.setdefault(ORIGIN_VARIABLE, location)
