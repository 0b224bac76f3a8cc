"""The three things that a hit needs from modules that are slow to import, taken from beneath them.

`json`, `hashlib` and `threading` together would add a third to the time of `import ptxcache`.
"""

from __future__ import annotations

from _thread import _local as ThreadLocal
from _thread import allocate_lock, get_ident
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

__all__ = ["ThreadLocal", "allocate_lock", "get_ident", "parse_json", "sha256"]

if TYPE_CHECKING:
    from hashlib import sha256
else:
    try:
        from _hashlib import openssl_sha256 as sha256
    except ImportError:
        from hashlib import sha256

try:
    from _json import make_scanner

    _plain: Any = SimpleNamespace(
        strict=True, object_hook=None, object_pairs_hook=None, parse_float=float, parse_int=int, parse_constant=float
    )
    _scan: Any = make_scanner(_plain)
except (ImportError, AttributeError):
    from json import JSONDecoder

    _scan = JSONDecoder().raw_decode


def parse_json(data: bytes) -> Any:
    """One JSON value, as `json.dumps` writes it. Raises ValueError."""
    try:
        return _scan(data.decode(), 0)[0]
    except Exception:  # how the bare scanner fails depends on the Python; let json say it properly
        import json

        return json.loads(data)
