"""What a piece of source text asks of the include path. It may see too much, never too little."""

from __future__ import annotations

import os
import re

from ..base.fingerprints import Signature, content_digest, read_regular, settled, signature
from ..request.source import decode, needs_cleaning

_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"', re.DOTALL)
_GAP = rb"(?:[ \t]|/\*.*?\*/)*"
_NAME = rb'(?:"([^"\n]+)"|<([^>\n]+)>)'
_INCLUDE = re.compile(rb"#" + _GAP + rb"(include_next|include|import)\b" + _GAP + _NAME + rb"?")
# Libraries wrap the operator in macros with names like _CCCL_HAS_INCLUDE.
_PROBE = re.compile(rb"(?:has_include|HAS_INCLUDE)\w*\s*\(\s*" + _NAME + rb"?")
_LIKE_A_HEADER = re.compile(rb'"([\w./+-]+)"|<([\w./+-]+)>')
_LINE = re.compile(rb'#[ \t]*(?:line[ \t]+)?\d+[ \t]+"([^"\n]+)"')
_VOLATILE = re.compile(rb"\b__(?:DATE|TIME|TIMESTAMP)__\b")
_EMBEDS = re.compile(rb"\.incbin\b|#\s*embed\b")


def without_comments(text: bytes) -> bytes:
    return _COMMENT_OR_STRING.sub(lambda match: match[0] if match[0][:1] == b'"' else b" ", text)


def _named(match: re.Match[bytes], group: int) -> tuple[str, bool]:
    return os.fsdecode(match[group] or match[group + 1]), bool(match[group])


def header_like(text: bytes) -> list[tuple[str, bool]]:
    """Every token that a macro could hand to #include or __has_include, as (name, quoted)."""
    return [_named(match, 1) for match in _LIKE_A_HEADER.finditer(text)]


class Scan:
    def __init__(self, text: bytes) -> None:
        self.digest = content_digest(text)
        self.dirty = needs_cleaning(text)
        text = (decode(text).encode() if self.dirty else text).replace(b"\\\n", b"")
        self.includes: list[tuple[str, bool]] = []  # (name, quoted)
        self.probes: list[tuple[str, bool]] = []
        self.computed = False  # an include whose file we cannot tell from its line
        self.computed_probe = False
        for match in _INCLUDE.finditer(text):
            if match[2] or match[3]:
                self.includes.append(_named(match, 2))
            before = text[text.rfind(b"\n", 0, match.start()) + 1 : match.start()].strip()
            if (match[1] == b"include_next" or not (match[2] or match[3])) and before[-2:] in (b"", b"*/"):
                self.computed = True
        for match in _PROBE.finditer(text) if b"has_include" in text or b"HAS_INCLUDE" in text else ():
            if match[1] or match[2]:
                self.probes.append(_named(match, 1))
            else:
                self.computed_probe = True
        self.line_names = {os.fsdecode(name) for name in _LINE.findall(text)}  # compilers list these as if read
        suspect = any(word in text for word in (b"__DATE__", b"__TIME", b"incbin", b"embed"))
        code = without_comments(text) if suspect else b""
        self.volatile = bool(_VOLATILE.search(code))
        self.embeds = bool(_EMBEDS.search(code))


_scans: dict[str, tuple[Signature, Scan]] = {}


def scan_file(path: str) -> tuple[Signature, Scan] | None:
    """A file's signature and scan, or None if there is no such regular file."""
    sign = signature(path)
    if sign is None:
        return None
    known = _scans.get(path)
    if known is None or known[0] != sign:
        trusted = settled(sign)
        text = read_regular(path)
        if text is None:
            return None
        known = sign, Scan(text)
        if trusted:
            _scans[path] = known
    return known
