"""The lines of a recording: each is one JSON object, with the format's version in `ptxcache`.

From version 4 on, a line ends with a checksum of its other fields.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from ..base.keys import digest
from ..base.places import Place
from ..store.entry import MAX_ENTRY
from .packing import Packed

VERSION = 4
READABLE_VERSIONS = (1, 2, 3, 4)
_KINDS = ("call", "file", "read", "python", "generated")

# A line as it was read, whose fields have not been checked.
Fields = dict[str, Any]


def _checksum(fields: Mapping[str, object]) -> int:
    others = {name: value for name, value in fields.items() if name != "crc"}
    return zlib.crc32(json.dumps(others, sort_keys=True).encode())


def encode(fields: Mapping[str, object]) -> bytes:
    line = {"ptxcache": VERSION, **fields}
    return json.dumps({**line, "crc": _checksum(line)}).encode() + b"\n"


def encode_file(name: str, data: bytes) -> bytes:
    return encode({"file": name, "data": base64.b64encode(zlib.compress(data)).decode()})


def decode(raw: bytes) -> Fields:
    """The line's fields. There are none if it is not a JSON object."""
    try:
        line = json.loads(raw)
    except (ValueError, RecursionError):
        return {}
    return line if isinstance(line, dict) else {}


def is_intact(line: Fields) -> bool:
    if line.get("ptxcache") not in READABLE_VERSIONS or not any(kind in line for kind in _KINDS):
        return False
    if line["ptxcache"] >= 4:
        return line.get("crc") == _checksum(line)
    return "file" not in line or str(line["file"]) in contents_in([line])


def contents_in(lines: Iterable[Fields]) -> dict[str, bytes]:
    """The recorded files, by digest."""
    contents = {}
    for line in lines:
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(line["data"]), MAX_ENTRY)
        except (KeyError, TypeError, ValueError, zlib.error):
            continue
        contents[digest(data)] = data
    return contents


def requests_in(line: Mapping[str, Any]) -> list[Packed]:
    """The compiles that a call asks for."""
    return [line["request"]] if "request" in line else list(line.get("sources", ()))


def add_literals(line: Fields, literals: dict[Place, dict[str, int]]) -> None:
    """If the line lists a Python file's literals, add them to those of the lines before it."""
    if "python" in line:
        literals.setdefault(Place(line["python"], line["installed"]), {}).update(line["literals"])
