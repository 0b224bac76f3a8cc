"""PTX text: its target, and the comments that ptxcache appends to it."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

# PTX has no name of its own, and a link error has to say which module it means.
_NAME_COMMENT = b"// ptxcache source: "
# nvcc passes some compile options on to ptxas. For PTX output, ptxas runs only at link time, so this comment carries
# those options to the link.
_OPTIONS_COMMENT = b"// ptxcache options: "
_LONGEST_COMMENTS = 1 << 16


def target_of(data: bytes) -> str | None:
    """The target from the two directives with which all PTX starts; None if this is not PTX."""
    words: list[bytes] = []
    at = 0
    while len(words) < 4 and at < len(data):
        end = data.find(b"\n", at)
        if end < 0:
            end = len(data)
        code = data[at : min(end, at + 4096)].partition(b"//")[0]
        if b"/*" in code:
            comment_end = data.find(b"*/", at + code.index(b"/*") + 2)
            end = len(data) if comment_end < 0 else comment_end + 1
            code = code.partition(b"/*")[0]
        words += code.split()
        at = end + 1
    if len(words) < 4 or words[0] != b".version" or words[2] != b".target":
        return None
    prefix, _, target = words[3].partition(b",")[0].partition(b"_")
    digits = target.rstrip(b"af")
    if prefix not in (b"sm", b"compute") or not digits.isdigit() or len(digits) not in (2, 3):
        return None
    return "sm_" + target[: len(digits) + 1].decode()


def with_comments(data: bytes, name: str, options: Sequence[str]) -> bytes:
    lines = [_OPTIONS_COMMENT + json.dumps(options).encode()] if options else []
    lines.append(_NAME_COMMENT + name.encode("ascii", "replace"))
    return data.rstrip(b"\0") + b"\n".join(lines) + b"\n"


def _comment(data: bytes, start: bytes) -> bytes:
    at = data.rfind(start, -_LONGEST_COMMENTS)
    return b"" if at < 0 else data[at + len(start) :].partition(b"\n")[0]


def name_in(data: bytes) -> str:
    return _comment(data, _NAME_COMMENT).strip().decode(errors="replace")


def options_in(data: bytes) -> tuple[str, ...]:
    try:
        return tuple(map(str, json.loads(_comment(data, _OPTIONS_COMMENT))))
    except (ValueError, TypeError):  # no such comment, or one that someone has edited
        return ()


def without_options(data: bytes) -> bytes:
    options = _comment(data, _OPTIONS_COMMENT)
    return data.replace(_OPTIONS_COMMENT + options + b"\n", b"") if options else data


def needs_linking(ptx: bytes) -> bool:
    """Whether the PTX uses a symbol that neither the PTX nor the driver defines."""
    used = re.findall(rb"^\s*\.extern\s+\.(?:func|global|const)\s[^;]*;", ptx, re.MULTILINE)
    return any(not re.search(rb"\b(?:vprintf|malloc|free|__assertfail)\b", declaration) for declaration in used)
