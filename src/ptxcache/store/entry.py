"""The entry file: one result with all that is known about it, under one checksum.

    magic 8 | version u32 | SHA-256 of the rest 32 | milliseconds u32 | 4 lengths u64 | 4 sections | other outputs

The sections are the record, the result, the lists of what the compiler touched, and the source. The last two
are compressed, and opened only on demand. No entry refers to another file, so an entry can be
copied, evicted or lost on its own.
"""

from __future__ import annotations

import json
import struct
import zlib
from hashlib import sha256
from operator import itemgetter
from typing import IO, TYPE_CHECKING

from ..base.config import settings

if TYPE_CHECKING:
    from ..base.miss import Miss
    from .record import Record

MAGIC = b"PTXCACHE"
# Version 2 lists all that a compiler touched, where version 1 listed the toolkit's headers.
VERSION = 2
MAX_ENTRY = 1 << 30
_LARGE = 4 << 20  # from this size on, a result is compressed quickly and not well
# A higher number than this in the version's place is damage, not a later release's format.
_LAST_VERSION = 255
# What a tier has in place of a revoked entry.
REVOKED = MAGIC + struct.pack("<I", _LAST_VERSION) + b"revoked 1"
_HEX = "0123456789abcdef"
_STARTS = tuple(struct.pack("<8sI", MAGIC, version) for version in (1, VERSION))
_START_SIZE = 12
_BODY = _START_SIZE + 32
_LENGTHS = struct.Struct("<I4Q")
_RECORD = _BODY + _LENGTHS.size
_FIELDS = itemgetter("key", "kind", "arch", "log", "parts", "request", "names", "kernels", "variables")
_TYPES = [str, str, str, str, list, dict, dict, dict, dict]
_parse_json = json.JSONDecoder().raw_decode


class BadEntry(ValueError):
    """The bytes cannot be used as an entry."""


class Damaged(BadEntry):
    """The bytes are not the ones that were written."""


class NotUnderstood(BadEntry):
    """The entry appears intact, but a later release must have written it."""


class Revoked(NotUnderstood):
    """The entry was taken out of its tier."""


def _parse_record(data: bytes) -> Record:
    try:
        record: Record = _parse_json(data.decode())[0]
        understood = list(map(type, _FIELDS(record))) == _TYPES
    except (ValueError, KeyError, TypeError, RecursionError):
        understood = False
    if not understood:
        raise NotUnderstood("its record is not one that this release knows")
    return record


def _decompressed(data: bytes, method: str) -> bytes:
    if method != "zlib":
        raise NotUnderstood("its result is compressed in a way that this release does not know")
    stream = zlib.decompressobj()
    try:
        result = stream.decompress(data, MAX_ENTRY)
    except zlib.error:
        raise Damaged("its result cannot be decompressed") from None
    if not stream.eof:
        raise Damaged("its result is cut short, or too large")
    return result


def _record_text(record: Record) -> bytes:
    return json.dumps(record, separators=(",", ":"), sort_keys=True).encode()


class Entry:
    __slots__ = (
        "compressed_data",
        "data",
        "is_made_of_hits",
        "is_shipped",
        "lists",
        "milliseconds",
        "not_stored",
        "packed_outputs",
        "packed_source",
        "record",
    )

    def __init__(
        self,
        record: Record,
        data: bytes,
        lists: bytes = b"",
        packed_source: bytes = b"",
        milliseconds: int = 0,
        packed_outputs: bytes = b"",
    ) -> None:
        self.record = record
        self.data = data
        # As it is stored, if the record says so. A signature covers these very bytes, so they are never made again.
        self.compressed_data = b""
        self.lists = lists
        self.packed_source = packed_source
        self.packed_outputs = packed_outputs
        self.milliseconds = milliseconds  # how long the build took
        self.is_shipped = False  # the entry comes from a bundle that `use_bundle` added
        self.is_made_of_hits = False  # the entry is new, but only combines results that were cached
        self.not_stored: Miss | None = None  # for a new result: why it must not, or could not, be stored

    def source(self) -> bytes:
        return zlib.decompressobj().decompress(self.packed_source, MAX_ENTRY)

    def restore_source(self, source: bytes) -> None:
        """For an entry that came without its source. With it, a later miss can be explained and built ahead."""
        if source and not self.packed_source:
            self.packed_source = zlib.compress(source, 1)

    def outputs(self) -> dict[str, bytes]:
        """What the tool made besides `data`, by name."""
        if not self.packed_outputs:
            return {}
        from io import BytesIO

        from ..base.wire import unpack

        fields, blobs = unpack(BytesIO(zlib.decompressobj().decompress(self.packed_outputs, MAX_ENTRY)).read)
        return dict(zip(fields["names"], blobs, strict=True))

    def set_outputs(self, outputs: dict[str, bytes]) -> None:
        from ..base.wire import pack

        self.packed_outputs = zlib.compress(pack({"names": list(outputs)}, list(outputs.values())), 1)

    def with_record(self, record: Record) -> Entry:
        entry = Entry(record, self.data, self.lists, self.packed_source, self.milliseconds, self.packed_outputs)
        entry.compressed_data = self.compressed_data
        return entry

    def compress(self) -> None:
        self.record["compressed"] = "zlib"
        self.compressed_data = zlib.compress(self.data, 6 if len(self.data) < _LARGE else 1)

    def with_signature(self, signature: str | None) -> Entry:
        record = self.record.copy()
        record.pop("signature", None)
        if signature is not None:
            record["signature"] = signature
        return self.with_record(record)

    def unsigned(self) -> Entry:
        entry = self.with_signature(None)
        entry.record.pop("signer", None)
        return entry

    def without_sources(self) -> Entry:
        """A copy with neither the source text nor the values of macros."""
        from .private import without_macro_values

        entry = self.with_record({**self.record, "request": without_macro_values(self.record["request"])})
        entry.packed_source = b""
        return entry

    def for_sharing(self) -> Entry:
        """The entry as it may leave this machine."""
        return self if settings().share_sources else self.without_sources()

    def identity(self) -> str:
        """A hash that distinguishes this entry from the other candidates for its key.

        It ignores the build time, the signature, and whether the sources are there.
        """
        record = self.unsigned().without_sources().record
        return sha256(_record_text(record) + self.data + self.packed_outputs).hexdigest()[:16]

    def encode(self) -> bytes:
        data = self.compressed_data if "compressed" in self.record else self.data
        sections = [_record_text(self.record), data, self.lists, self.packed_source]
        lengths = _LENGTHS.pack(min(self.milliseconds, 2**32 - 1), *map(len, sections))
        body = b"".join([lengths, *sections, self.packed_outputs])
        # An entry from an older release keeps its format version, because its signature covers those bytes.
        is_new = bool(self.packed_outputs) or any("touched" in step for step in self.record["parts"])
        return _STARTS[is_new] + sha256(body).digest() + body

    @classmethod
    def decode(cls, raw: bytes, key: str | None = None) -> Entry:
        """Raises Damaged or NotUnderstood."""
        if not raw.startswith(_STARTS):
            if raw == REVOKED:
                raise Revoked("it was revoked")
            version = int.from_bytes(raw[8:12], "little")
            if raw.startswith(MAGIC) and VERSION < version <= _LAST_VERSION:
                raise NotUnderstood(f"it is in format {version}; this release reads {VERSION}")
            raise Damaged("it does not start like an entry")
        if len(raw) < _RECORD or sha256(memoryview(raw)[_BODY:]).digest() != raw[_START_SIZE:_BODY]:
            raise Damaged("its checksum is wrong")
        milliseconds, record_size, data_size, lists_size, source_size = _LENGTHS.unpack_from(raw, _BODY)
        data = _RECORD + record_size
        lists = data + data_size
        source = lists + lists_size
        outputs = source + source_size
        if outputs > len(raw) or (outputs < len(raw) and raw.startswith(_STARTS[0])):
            raise NotUnderstood("its sections are not the ones that this release knows")
        record = _parse_record(raw[_RECORD:data])
        if key is not None and record["key"] != key:
            raise Damaged("it belongs to another key")
        entry = cls(record, raw[data:lists], raw[lists:source], raw[source:outputs], milliseconds, raw[outputs:])
        if "compressed" in record:
            entry.compressed_data = entry.data
            entry.data = _decompressed(entry.data, record["compressed"])
        return entry


def record_end(start: bytes) -> int:
    """Where the record ends, in an entry that starts with these bytes."""
    size: int = _LENGTHS.unpack_from(start, _BODY)[1] if len(start) >= _RECORD else 0
    return _RECORD + min(size, 64 << 20)


def peek_record(file: IO[bytes]) -> Record:
    """An entry's record, without reading the rest. It is not verified, so it is only good for explaining."""
    start = file.read(_RECORD)
    if len(start) < _RECORD or not start.startswith(_STARTS):
        raise Damaged("it does not start like an entry")
    return _parse_record(file.read(record_end(start) - _RECORD))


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


# The folder of this format, in a cache directory, a tier or a bundle. A later format gets another.
ROOT = "ptxcache-v1"


def key_folder(key: str) -> str:
    """Where a key's candidates are, in a cache directory, a tier or a bundle."""
    return f"{ROOT}/entries/{key[:2]}/{key}"
