"""A bundle: entries in one zip file, which can be read in place.

One member, `ptxcache-bundle.json`, gives the format's version and the number of entries.
The others are entries under the paths that a cache directory uses. Dates are left out,
so the same entries always give the same bytes.
"""

from __future__ import annotations

import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import IO

from ..base.files import remove, temp_name
from .entry import MAX_ENTRY, Entry, candidate_name, is_candidate_name, is_hex, key_folder, record_end
from .signing import SigningKey

VERSION = 1
MAX_UNPACKED = 16 << 30
_USUAL_RECORD = 4096
_HEADER = "ptxcache-bundle.json"
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    ValueError,
    OverflowError,
)


class BadBundle(ValueError):
    """A file is not a whole bundle that this release can read."""


def _add(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    member = zipfile.ZipInfo(name)
    member.create_system, member.external_attr = 3, 0o644 << 16
    archive.writestr(member, data, zipfile.ZIP_DEFLATED, 6)


def write_bundle(path: str, entries: Iterable[Entry], signing_key: SigningKey | None) -> int:
    """`entries` come sorted by key, and oldest first within a key. Returns how many there were."""
    temp = temp_name(os.path.dirname(os.path.abspath(path)))
    count = 0
    try:
        with zipfile.ZipFile(temp, "x") as archive:
            for key, candidates in groupby(entries, lambda entry: entry.record["key"]):
                for rank, entry in enumerate(candidates):
                    shared = entry.for_sharing()
                    signed = shared if signing_key is None else signing_key.sign(shared)
                    _add(archive, f"{key_folder(key)}/{candidate_name(rank, entry.identity())}", signed.encode())
                    count += 1
            _add(archive, _HEADER, json.dumps({"version": VERSION, "entries": count}).encode())
        os.replace(temp, path)
    except OSError as error:
        error.filename, error.filename2 = path, None
        raise
    finally:
        remove(temp)
    return count


class Bundle:
    """An open bundle whose list of members has been validated. Raises BadBundle or OSError."""

    def __init__(self, path: str, max_unpacked: int = MAX_UNPACKED) -> None:
        if os.path.exists(path) and not os.path.isfile(path):
            raise BadBundle("it is not a regular file")
        try:
            self._archive = zipfile.ZipFile(path)
        except _ZIP_ERRORS:
            raise BadBundle("it is not a bundle, or is cut short") from None
        try:
            self.members = self._members(max_unpacked)
        except BaseException:
            self.close()
            raise

    def _members(self, max_unpacked: int) -> dict[str, list[str]]:
        members = self._archive.infolist()
        if _HEADER not in self._archive.namelist():
            raise BadBundle("it is a zip file, but not a bundle")
        unpacked = sum(member.file_size for member in members)
        if unpacked > max_unpacked or any(member.file_size > MAX_ENTRY for member in members):
            raise BadBundle(
                f"it unpacks to {unpacked:,} bytes; the limit is {max_unpacked:,}, and {MAX_ENTRY:,} for one entry"
            )
        try:
            header = json.loads(self.read(_HEADER))
            version, count = header["version"], header["entries"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise BadBundle("its header is damaged") from None
        if version != VERSION:
            raise BadBundle(f"it is in bundle format {version}; this release reads {VERSION}. Upgrade ptxcache")
        found: dict[str, list[str]] = {}
        for member in members:
            key, name = ["", *member.filename.split("/")][-2:]
            if is_hex(key, 64) and is_candidate_name(name) and member.filename == f"{key_folder(key)}/{name}":
                found.setdefault(key, []).append(name)
            elif member.filename != _HEADER:
                raise BadBundle(f"its member {member.filename!r} points outside a cache's entries")
        if count != len(members) - 1:
            raise BadBundle("some of its entries are missing")
        return found

    def read(self, name: str, limit: int | None = None) -> bytes:
        try:
            member = self._archive.getinfo(name)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NotImplementedError
            with self._archive.open(member) as file:
                # The read is bounded, so that a member that lies about its size cannot fill memory.
                return file.read(limit or member.file_size + 1)
        except (*_ZIP_ERRORS, OSError):
            raise BadBundle(f"its member {name} is damaged") from None

    def open_start(self, name: str) -> IO[bytes]:
        """The start of an entry, at least up to the end of its record."""
        start = self.read(name, _USUAL_RECORD)
        needed = record_end(start)
        return io.BytesIO(start if needed <= len(start) else self.read(name, min(needed, self.size_of(name))))

    def size_of(self, name: str) -> int:
        return self._archive.getinfo(name).file_size

    def entries(self) -> Iterator[tuple[str, bytes]]:
        """Each entry's key and its unverified bytes, oldest first within a key."""
        for key, names in self.members.items():
            for name in sorted(names):
                yield key, self.read(f"{key_folder(key)}/{name}")

    def close(self) -> None:
        self._archive.close()
