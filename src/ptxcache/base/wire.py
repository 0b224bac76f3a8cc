"""A JSON object and some byte strings as one message, for pipes and executors."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

# A worker sends this to acknowledge a job. Any bytes before it were printed while Python was starting.
TAKEN = b"\0ok\0"


def pack(fields: Mapping[str, object], blobs: Sequence[bytes] = ()) -> bytes:
    parts = [json.dumps(fields).encode(), *blobs]
    return struct.pack(f"<I{len(parts)}Q", len(parts), *map(len, parts)) + b"".join(parts)


def unpack(read: Callable[[int], bytes | None]) -> tuple[Any, list[bytes]]:
    """Read one message. Raises EOFError if it is cut short."""

    def exactly(size: int) -> bytes:
        chunks = []
        while size:
            chunk = read(min(size, 1 << 20))
            if not chunk:
                raise EOFError
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)

    (count,) = struct.unpack("<I", exactly(4))
    first, *blobs = (exactly(size) for size in struct.unpack(f"<{count}Q", exactly(8 * count)))
    return json.loads(first), blobs
