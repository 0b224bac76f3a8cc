"""Ed25519 signatures on the entries in bundles and shared tiers.

A signature is a field of the entry's record. It signs the whole entry as it is encoded without that
field, and so the key, the code, the source and the facts about headers. Keys and signatures are text
that starts with the format's name and version.
"""

from __future__ import annotations

import base64
import os
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from ..base.text import as_text, read_source
from ..errors import Error
from .entry import Entry

_PUBLIC = "ptxcache-public-1:"
_PRIVATE = "ptxcache-private-1:"
_SIGNATURE = "ed25519-1:"
# Every signed message starts with this, so that nothing else that the same key signed can pass for an entry.
_PURPOSE = b"ptxcache entry, signature 1\0"
_KEY_BYTES = 32


def _ed25519() -> Any:
    try:
        from cryptography.hazmat.primitives.asymmetric import ed25519
    except ImportError:
        raise Error("signed entries need the cryptography package: pip install cryptography") from None
    return ed25519


def _encoded(prefix: str, data: bytes) -> str:
    return prefix + base64.b64encode(data).decode()


def _decoded(prefix: str, text: str) -> bytes:
    """The base64 data after `prefix`, or b"" if `text` does not have that form."""
    try:
        return base64.b64decode(text.removeprefix(prefix), validate=True) if text.startswith(prefix) else b""
    except ValueError:
        return b""


def _message(entry: Entry) -> bytes:
    return _PURPOSE + sha256(entry.with_signature(None).encode()).digest()


def parse_public_keys(keys: Iterable[str], what: str) -> list[bytes]:
    """Decode public keys. Raises if one is invalid, or if signatures cannot be checked here.

    Error messages never quote the input, which could be a private key.
    """
    parsed = []
    for number, text in enumerate(keys, 1):
        if text.startswith(_PRIVATE):
            raise ValueError(f"key {number} in {what} is a private key; give the public one that `keygen` printed")
        parsed.append(_decoded(_PUBLIC, text))
        if len(parsed[-1]) != _KEY_BYTES:
            raise ValueError(f"key {number} in {what} is not a public key; those start with {_PUBLIC}")
    _ed25519()
    return parsed


def is_signed_by(entry: Entry, public_keys: Iterable[bytes]) -> bool:
    ed25519 = _ed25519()
    from cryptography.exceptions import InvalidSignature

    signature = _decoded(_SIGNATURE, str(entry.record.get("signature")))
    message = _message(entry)
    for key in public_keys:
        try:
            ed25519.Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
        except InvalidSignature:
            continue
        return True
    return False


class SigningKey:
    def __init__(self, secret: bytes) -> None:
        self._key = _ed25519().Ed25519PrivateKey.from_private_bytes(secret)
        self.public: bytes = self._key.public_key().public_bytes_raw()

    def sign(self, entry: Entry) -> Entry:
        named = entry.with_record({**entry.record, "signer": _encoded(_PUBLIC, self.public)})
        return named.with_signature(_encoded(_SIGNATURE, self._key.sign(_message(named))))


def signer_of(entry: Entry, trusted_keys: Iterable[bytes]) -> str | None:
    """The public key that has signed the entry. Older entries do not name theirs, so `trusted_keys` are tried too."""
    named = _decoded(_PUBLIC, str(entry.record.get("signer")))
    keys = [named] if len(named) == _KEY_BYTES else trusted_keys
    return next((_encoded(_PUBLIC, key) for key in keys if is_signed_by(entry, [key])), None)


def signing_key_from_environment() -> SigningKey | None:
    """The key in PTXCACHE_SIGNING_KEY, which holds a private key's text or path.

    Error messages never quote the value.
    """
    text = os.environ.get("PTXCACHE_SIGNING_KEY", "").strip()
    if not text:
        return None
    if not text.startswith((_PRIVATE, _PUBLIC)):
        try:
            text = as_text(read_source(os.path.expanduser(text))).strip()
        except (OSError, ValueError):
            raise ValueError("PTXCACHE_SIGNING_KEY is neither a private key nor a file that can be read") from None
    secret = _decoded(_PRIVATE, text)
    if len(secret) != _KEY_BYTES:
        raise ValueError("PTXCACHE_SIGNING_KEY does not give a private key; make one with `ptxcache keygen FILE`")
    return SigningKey(secret)


def write_new_key(path: str) -> str:
    """Write a private key that only this user can read. Returns its public key."""
    secret = _ed25519().Ed25519PrivateKey.generate().private_bytes_raw()
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise ValueError(f"{path} exists, and may be a key that is in use; name a new file") from None
    with open(descriptor, "w") as file:
        file.write(_encoded(_PRIVATE, secret) + "\n")
    return _encoded(_PUBLIC, SigningKey(secret).public)
