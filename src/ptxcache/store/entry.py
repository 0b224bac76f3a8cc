"""The entry file: one result with all that is known about it, under one checksum.

    magic 8 | version u32 | SHA-256 of the rest 32 | milliseconds u32 | 4 lengths u64 | 4 sections

The sections are JSON metadata, the result, the list of toolkit headers and the source; the
last two are compressed and opened only on demand. No entry refers to another file, so an entry
can be copied, evicted or lost on its own.
"""

from __future__ import annotations

import struct
import zlib
from operator import itemgetter
from typing import Any

from ..base.quick import parse_json, sha256

MAGIC = b"PTXCACHE"
VERSION = 1
MAX_ENTRY = 1 << 30
_HEX = "0123456789abcdef"
_START = struct.pack("<8sI", MAGIC, VERSION)
_BODY = len(_START) + 32
_LENGTHS = struct.Struct("<I4Q")
_FIELDS = itemgetter("key", "kind", "arch", "log", "parts", "request", "names", "kernels", "variables")
_TYPES = [str, str, str, str, list, dict, dict, dict, dict]


class Damaged(ValueError):
    """The bytes are not a whole entry."""


class Entry:
    __slots__ = ("data", "meta", "milliseconds", "packed_source", "toolkit")

    def __init__(
        self,
        meta: dict[str, Any],
        data: bytes,
        toolkit: bytes = b"",
        packed_source: bytes = b"",
        milliseconds: int = 0,
    ) -> None:
        self.meta, self.data, self.toolkit, self.packed_source = meta, data, toolkit, packed_source
        self.milliseconds = milliseconds  # that the build took

    def source(self) -> bytes:
        return zlib.decompressobj().decompress(self.packed_source, MAX_ENTRY)

    def _sections(self) -> list[bytes]:
        import json

        meta = json.dumps(self.meta, separators=(",", ":"), sort_keys=True).encode()
        return [meta, self.data, self.toolkit, self.packed_source]

    def identity(self) -> str:
        """Tells this entry from the other candidates for its key. How long it took to build is no part of it."""
        return sha256(b"".join(self._sections()[:2])).hexdigest()[:16]

    def encode(self) -> bytes:
        sections = self._sections()
        body = b"".join([_LENGTHS.pack(min(self.milliseconds, 2**32 - 1), *map(len, sections)), *sections])
        return _START + sha256(body).digest() + body

    @classmethod
    def decode(cls, raw: bytes, key: str | None = None) -> Entry:
        if not raw.startswith(_START):
            if raw.startswith(MAGIC) and len(raw) > _BODY:
                raise Damaged(f"it is in format {int.from_bytes(raw[8:12], 'little')}; this release reads {VERSION}")
            raise Damaged("it does not start like an entry")
        if sha256(memoryview(raw)[_BODY:]).digest() != raw[len(_START) : _BODY]:
            raise Damaged("its checksum is wrong")
        try:
            milliseconds, meta_size, data_size, toolkit_size, source_size = _LENGTHS.unpack_from(raw, _BODY)
            start = _BODY + _LENGTHS.size
            data = start + meta_size
            toolkit = data + data_size
            source = toolkit + toolkit_size
            meta = parse_json(raw[start:data])
            whole = source + source_size == len(raw) and list(map(type, _FIELDS(meta))) == _TYPES
        except (struct.error, ValueError, KeyError, TypeError, RecursionError):
            whole = False
        if not whole:
            raise Damaged("its sections make no sense")
        if key is not None and meta["key"] != key:
            raise Damaged("it belongs to another key")
        return cls(meta, raw[data:toolkit], raw[toolkit:source], raw[source:], milliseconds)


def is_hex(text: str, length: int) -> bool:
    return len(text) == length and not text.strip(_HEX)


def candidate_name(stamp: int, identity: str) -> str:
    """Names sort by age, so that a lookup can try the newest first without opening the others."""
    return f"{stamp:012x}-{identity}"


def identity_in(name: str) -> str:
    """The identity that `candidate_name` was given."""
    return name[13:]


def is_candidate_name(name: str) -> bool:
    return len(name) == 29 and name[12] == "-" and name.strip(_HEX) == "-"


def newest_first(names: list[str]) -> list[str]:
    return sorted(filter(is_candidate_name, names), reverse=True)


def key_folder(key: str) -> str:
    """Where a key's candidates are, below the root of a cache, a tier or a bundle."""
    return f"entries/{key[:2]}/{key}"
