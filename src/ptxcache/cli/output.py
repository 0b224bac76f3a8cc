"""Tables and units for people, JSON for scripts."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

from ..base.log import printable

if TYPE_CHECKING:
    from ..api.managing import CompilerStats


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Iterable[Sequence[object]], file: TextIO | None = None) -> None:
    cells = [[printable(str(cell).expandtabs()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip(), file=file)


def compiler_rows(compilers: dict[str, CompilerStats]) -> list[Sequence[object]]:
    rows: list[Sequence[object]] = []
    for name, counts in compilers.items():
        times = map(duration, (counts.seconds_compiling, counts.seconds_fetching, counts.seconds_waiting))
        rows.append((name, counts.local_hits, counts.bundle_hits, counts.tier_hits, counts.misses, *times))
    return rows and [("COMPILER", "LOCAL", "BUNDLE", "TIER", "MISSES", "COMPILING", "FETCHING", "WAITING"), *rows]


def write_code(path: str, data: bytes) -> None:
    """Write compiled code to a file, or to stdout for `-`."""
    if path == "-":
        sys.stdout.buffer.write(data)
    else:
        with open(path, "wb") as file:
            file.write(data)


def check_output(path: str | None, as_json: bool) -> None:
    if path == "-" and as_json:
        raise ValueError("--json and - both want stdout; name a file")
    if path and os.path.splitext(path)[1] in (".cu", ".cuh", ".h", ".hpp", ".cpp", ".toml") and os.path.exists(path):
        raise ValueError(f"writing to {path} would overwrite a source")


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s"


def ago(moment: float) -> str:
    return f"{duration(max(0.0, time.time() - moment))} ago"


def entries(count: int) -> str:
    return f"{count} {'entry' if count == 1 else 'entries'}"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
