"""What a piece of source text asks of the include path. A scan may see too much, never too little."""

from __future__ import annotations

import os
import re

from ..base.fingerprints import FileFindings, Signature, content_digest
from ..base.lazy import lazy_property
from ..request.source import is_marked_or_wide, to_utf8

# A header's name, and whether it is in quotes.
Name = tuple[str, bool]

_COMMENT_OR_LITERAL = re.compile(
    rb"//[^\n]*+"
    rb"|/\*.*?(?:\*/|\Z)"
    rb'|R"([^(\s"]{0,16})\(.*?(?:\)\1"|\Z)'
    rb'|"(?:[^"\\\n]++|\\.)*+"'
    # After a digit, an apostrophe separates digits.
    rb"|'(?:(?<![0-9a-fA-F]')|(?<=u8'))(?:[^'\\\n]|\\.){1,12}+'",
    re.DOTALL,
)
_GAP = rb"(?:[ \t]|/\*.*?\*/)*"
_NAME = rb'(?:"([^"\n]+)"|<([^>\n]+)>)'
_INCLUDE = re.compile(rb"#" + _GAP + rb"(include_next|include|import)\b" + _GAP + _NAME + rb"?")
# Libraries wrap the operator in macros with names like _CCCL_HAS_INCLUDE.
_PROBE = re.compile(rb"(?:has_include|HAS_INCLUDE)\w*\s*\(\s*" + _NAME + rb"?")
_LIKE_A_HEADER = re.compile(rb'"([\w./+-]++)"|<([\w./+-]++)>')
_LINE = re.compile(rb'#[ \t]*(?:line[ \t]+)?\d+[ \t]+"([^"\n]+)"')
_CLOCK = re.compile(rb"\b__(?:DATE|TIME|TIMESTAMP)__\b")
_FILE_NAME = re.compile(rb"\b(?:__FILE__|__BASE_FILE__)\b")
_FILE_NAME_FUNCTION = re.compile(rb"\b(?:__builtin_FILE|source_location)\b")
_ABOUT_A_MESSAGE = re.compile(rb"(?i)print|assert|abort|throw|error|fail|fatal|log|warn|check|panic|except|<<\s*$")
_LONGEST_STATEMENT = 400
_EMBED = re.compile(rb"\.incbin\b|#\s*embed\b|-apply-controls\b")


def without_comments(text: bytes) -> bytes:
    """Each comment becomes a space. Its line breaks stay, as continuations, so lines keep their numbers."""

    def replacement(match: re.Match[bytes]) -> bytes:
        if not match[0].startswith(b"/"):
            return match[0]
        return b" " + b"\\\n" * match[0].count(b"\n")

    return _COMMENT_OR_LITERAL.sub(replacement, text)


def _named(quoted: bytes | None, angled: bytes | None) -> Name:
    return os.fsdecode(quoted or angled or b""), bool(quoted)


class Scan:
    def __init__(self, data: bytes) -> None:
        self.saved = data  # as it is on disk; `data` is as a compiler can read it
        self.digest = content_digest(data)
        self.needs_recoding = is_marked_or_wide(data)
        if self.needs_recoding:
            try:
                data = to_utf8(data).replace(b"\r\n", b"\n")
            except UnicodeError:  # not text after all, which is for the compiler to say
                self.needs_recoding = False
        self.data = data
        self._text = text = data.replace(b"\\\n", b"")
        self.includes: list[Name] = []
        self.probes: list[Name] = []  # of __has_include
        self.has_macro_include = False  # an #include whose file cannot be told from its line
        self.has_macro_probe = False
        for match in _INCLUDE.finditer(text):
            named = bool(match[2] or match[3])
            if named:
                self.includes.append(_named(match[2], match[3]))
            if match[1] == b"include_next" or not named:
                line_start = text.rfind(b"\n", 0, match.start()) + 1
                before = text[line_start : match.start()].strip()
                self.has_macro_include |= not before or before.endswith(b"*/")
        if b"has_include" in text or b"HAS_INCLUDE" in text:
            for match in _PROBE.finditer(text):
                if match[1] or match[2]:
                    self.probes.append(_named(match[1], match[2]))
                else:
                    self.has_macro_probe = True

    @lazy_property
    def code(self) -> bytes:
        """The text with continued lines joined and comments taken out."""
        return without_comments(self._text).replace(b"\\\n", b"")

    @lazy_property
    def uses_clock(self) -> bool:
        return (b"__DATE__" in self._text or b"__TIME" in self._text) and bool(_CLOCK.search(self.code))

    @lazy_property
    def embeds_a_file(self) -> bool:
        may_embed = any(word in self._text for word in (b"incbin", b"embed", b"apply-controls"))
        return may_embed and bool(_EMBED.search(self.code))

    def _is_only_for_a_message(self, use: re.Match[bytes]) -> bool:
        before = self.code[max(0, use.start() - _LONGEST_STATEMENT) : use.start()]
        statement = re.split(rb"[;{}]|\n\s*(?=#)", before)[-1]
        is_measured = re.search(rb"(?:sizeof|\*)[\s(]*$", statement) or re.match(rb"\s*\[", self.code[use.end() :][:9])
        return not is_measured and bool(_ABOUT_A_MESSAGE.search(statement))

    @lazy_property
    def computes_with_file_name(self) -> bool:
        """Whether `__FILE__` stands anywhere but in a message."""
        uses = _FILE_NAME.finditer(self.code) if b"FILE__" in self._text else ()
        return not all(map(self._is_only_for_a_message, uses))

    @lazy_property
    def asks_for_file_name(self) -> bool:
        """Whether it calls a function that gives the file's name, other than for a message."""
        return not all(map(self._is_only_for_a_message, _FILE_NAME_FUNCTION.finditer(self.code)))

    @lazy_property
    def line_directive_names(self) -> set[str]:
        """The files that #line names. Some compilers list them as if they had been read."""
        return {os.fsdecode(name) for name in _LINE.findall(self._text)}

    @lazy_property
    def macro_names(self) -> set[Name]:
        """Every token that a macro could hand to #include or __has_include."""

        def unless_plain(match: re.Match[bytes]) -> bytes:
            return match[0] if match[1] == b"include_next" else b""

        rest = _INCLUDE.sub(unless_plain, self._text)
        return {_named(quoted, angled) for quoted, angled in set(_LIKE_A_HEADER.findall(rest))}


_scans = FileFindings(Scan)


def scan_file(path: str, sign: Signature) -> Scan | None:
    """The scan of a file that has signature `sign`; None if it is not a regular file that can be read."""
    return _scans.of(path, sign)
