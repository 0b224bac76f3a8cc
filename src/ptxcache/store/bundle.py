"""A bundle: entries in one zip file, which can be read in place.

One member, `ptxcache-bundle.json`, gives the format's version and the number of entries.
The others are entries under the paths that a cache directory uses. Clock readings are left out,
so the same entries always give the same bytes.
"""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator

from ..base.files import remove, temp_name
from ..base.fingerprints import signature
from .disk import ROOT
from .entry import (
    MAX_ENTRY,
    Damaged,
    Entry,
    candidate_name,
    is_candidate_name,
    is_hex,
    key_folder,
    newest_first,
)
from .shared.tier import Tier, Unreachable

VERSION = 1
MAX_UNPACKED = 16 << 30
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


def write_bundle(path: str, entries: Iterable[Entry]) -> int:
    """`entries` come sorted by key, and oldest first within a key. Returns how many there were."""
    temp, count, rank, last_key = temp_name(os.path.dirname(os.path.abspath(path))), 0, 0, None
    try:
        with zipfile.ZipFile(temp, "x") as archive:
            for entry in entries:
                key, entry.milliseconds = entry.meta["key"], 0
                rank, last_key, count = rank + 1 if key == last_key else 0, key, count + 1
                _add(
                    archive,
                    f"{ROOT}/{key_folder(key)}/{candidate_name(rank, entry.identity())}",
                    entry.encode(),
                )
            _add(archive, _HEADER, json.dumps({"version": VERSION, "entries": count}).encode())
        os.replace(temp, path)
    except OSError as error:
        error.filename, error.filename2 = path, None
        raise
    finally:
        remove(temp)
    return count


class Bundle:
    """An open bundle whose list of members is sound. Raises BadBundle or OSError."""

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
            if is_hex(key, 64) and is_candidate_name(name) and member.filename == f"{ROOT}/{key_folder(key)}/{name}":
                found.setdefault(key, []).append(name)
            elif member.filename != _HEADER:
                raise BadBundle(f"its member {member.filename!r} points outside a cache's entries")
        if count != len(members) - 1:
            raise BadBundle("some of its entries are missing")
        return found

    def read(self, name: str) -> bytes:
        try:
            member = self._archive.getinfo(name)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NotImplementedError
            with self._archive.open(member) as file:
                return file.read(member.file_size + 1)  # with a size, so that a false one cannot fill memory
        except (*_ZIP_ERRORS, OSError):
            raise BadBundle(f"its member {name} is damaged") from None

    def entries(self) -> Iterator[Entry]:
        """Each verified, oldest first within a key."""
        for key, names in self.members.items():
            for name in sorted(names):
                try:
                    yield Entry.decode(self.read(f"{ROOT}/{key_folder(key)}/{name}"), key)
                except Damaged as damage:
                    raise BadBundle(f"its entry {key[:12]} is damaged: {damage}") from None

    def close(self) -> None:
        self._archive.close()


class BundleTier(Tier):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._opened: tuple[object, Bundle] | None = None

    def _bundle(self) -> Bundle:
        state = os.getpid(), signature(self.name)  # a forked child would share the file's position
        if self._opened is None or self._opened[0] != state:
            try:
                self._opened = state, Bundle(self.name)
            except BadBundle as error:
                raise Unreachable(str(error)) from None
        return self._opened[1]

    def names(self, key: str) -> list[str]:
        return newest_first(self._bundle().members.get(key, []))

    def get(self, path: str) -> bytes | None:
        try:
            return self._bundle().read(path)
        except KeyError:
            return None
        except BadBundle as error:
            raise Unreachable(str(error)) from None

    def put(self, path: str, data: bytes) -> None:
        raise Unreachable("it is a file; write bundles with `ptxcache export`")

    def everything(self) -> Iterator[bytes]:
        try:
            keys = list(self._bundle().members)
        except OSError:
            return
        for key in keys:
            yield from (raw for _, raw in self.candidates(key))
