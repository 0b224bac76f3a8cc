"""Finds the layout attributes that NVRTC drops or misreads. Host and device would then disagree about the data.

NVRTC's front end is not in GNU mode, so it:
- drops an attribute after a type's closing brace, or gives it to the typedef instead of the type;
- ignores `[[gnu::...]]`, `[[no_unique_address]]` and `vector_size`;
- lets `aligned` lower an alignment, where gcc only lets it raise one.

The text is read once, token by token, and only the braces that are still open are remembered.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

from .preprocessed import Line, lines_of
from .texts import Text, without_comments

_TOKEN = re.compile(rb"""\w++|::|\[\s*\[|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]|\\.){1,12}+'|\S""")
_ATTRIBUTE_STARTS = {"__attribute__", "__attribute", "__align__", "__builtin_align__"}
_MAY_HAVE_ATTRIBUTES = re.compile(rb"__attribute|align__|\[\s*\[")
# A macro that holds an attribute or a closing brace, or an attribute that may be a macro's argument.
_NEEDS_EXPANDING = re.compile(
    rb"(?m)^[ \t]*+(?:#|%:).*?(?:__attribute|align__|\[\s*\[|\})|[(,]\s*+__(?:attribute|align__|builtin_align__)"
)
_IGNORED = {"vector_size", "no_unique_address", "ms_struct", "transparent_union", "scalar_storage_order"}
_SHAPING = {"aligned", "packed", "mode", *_IGNORED}
_TYPE_KEYWORDS = {"struct", "class", "union", "enum"}
# A statement with one of these declares no data member.
_NOT_DATA = {"static", "typedef", "using", "template", "friend", "operator"}
_SCALARS = {"char": 1, "short": 2, "int": 4, "float": 4, "long": 8, "longlong": 8, "double": 8, "size_t": 8}
_SCALARS |= {"int16_t": 2, "int32_t": 4, "int64_t": 8}
_VECTOR_LANES = {"": 1, "1": 1, "2": 2, "3": 1, "4": 4}  # how many of its elements a vector is aligned to
_ALIGNMENTS = {
    f"{sign}{name}{count}": min(16, size * lanes)
    for name, size in _SCALARS.items()
    for sign in ("", "u")
    for count, lanes in _VECTOR_LANES.items()
}
_POINTER = 8
_MOST_REPORTED = 10


class _Token(NamedTuple):
    text: str
    line: Line


class _Attribute(NamedTuple):
    names: set[str]  # only the names that affect data layout
    alignment: int | None  # set if the attribute gives the alignment as a plain number
    in_brackets: bool
    line: Line


@dataclass
class _Statement:
    """What has been seen since the last brace or semicolon."""

    opens_type: bool = False  # a brace now would start the body of a type
    has_base: bool = False
    is_data: bool = True
    in_declarator: bool = True  # before any array bound or initial value
    needs: int = 1  # the alignment of the declared type, if that is a built-in type
    aligned: _Attribute | None = None


@dataclass
class _Body:
    head: _Statement = field(default_factory=_Statement)
    needs: int = 1  # the largest alignment among its data members


def _tokens(lines: Iterable[Line]) -> Iterator[_Token]:
    """The tokens of the lines, without preprocessor directives."""
    in_directive = False
    for line in lines:
        in_directive = in_directive or line.text.lstrip().startswith((b"#", b"%:"))
        if not in_directive:
            for match in _TOKEN.finditer(line.text):
                if match[0] != b"\\":
                    yield _Token(match[0].decode("latin-1"), line)
        in_directive = in_directive and line.text.endswith(b"\\\n")


def _read_attribute(first: _Token, rest: Iterator[_Token]) -> _Attribute:
    """Parse the attribute that starts with `first`, consuming its other tokens from `rest`."""
    in_brackets = first.text.startswith("[")
    opening, closing = "[]" if in_brackets else "()"
    depth = 2 if in_brackets else 0
    names = {"aligned"} if first.text.endswith("align__") else set()
    arguments: list[str] = []  # the first few words after `aligned`
    for token in rest:
        depth += (token.text == opening) - (token.text == closing)
        if depth <= 0:
            break
        if token.text.strip("_") in _SHAPING:
            names.add(token.text.strip("_"))
        elif "aligned" in names and token.text not in "()" and len(arguments) < 2:
            arguments.append(token.text)
    is_plain_number = len(arguments) == 1 and arguments[0].isdecimal()
    return _Attribute(names, int(arguments[0]) if is_plain_number else None, in_brackets, first.line)


def _at(attribute: _Attribute, problem: str) -> str:
    return f"{attribute.line.file}({attribute.line.number}): {problem}"


def _why_dropped(attribute: _Attribute, follows_type: bool) -> str | None:
    name = min(attribute.names)
    if attribute.names & _IGNORED:
        return f"NVRTC ignores `{min(attribute.names & _IGNORED)}`; lay the data out without it"
    if attribute.in_brackets:
        return f"NVRTC ignores [[gnu::{name}]]; write __attribute__(({name})) after `struct`"
    if follows_type:
        return f"NVRTC drops `{name}` after the closing brace; move it to just after `struct`, `union` or `enum`"
    return None


def _lowering(attribute: _Attribute | None, needs: int) -> Iterator[str]:
    if attribute is not None and "packed" not in attribute.names and (attribute.alignment or needs) < needs:
        problem = "`aligned` lowers the alignment, which nvcc would not; ask for at least the members' own"
        yield _at(attribute, problem)


def _note_word(statement: _Statement, word: str) -> None:
    if word in _TYPE_KEYWORDS:
        statement.opens_type = True
    elif word == ":":
        statement.has_base = statement.opens_type
    elif word in ("(", "=") and not statement.has_base:
        statement.opens_type = False

    if word in ("=", "[", "<"):
        statement.in_declarator = False
    elif statement.in_declarator and (word in _NOT_DATA or word == "("):
        statement.is_data = False
    elif statement.in_declarator and word in ("*", "&"):
        statement.needs = _POINTER
    elif statement.in_declarator and word in _ALIGNMENTS:
        statement.needs = _ALIGNMENTS[word]


def _problems(lines: Iterable[Line]) -> Iterator[str]:
    tokens = _tokens(lines)
    bodies = [_Body()]
    statement = _Statement()
    follows_type = False
    is_packed = False  # then an alignment may rightly be lower than the members' own
    for token in tokens:
        word = token.text
        if word in _ATTRIBUTE_STARTS or (word.startswith("[") and word != "["):
            attribute = _read_attribute(token, tokens)
            is_packed = is_packed or "packed" in attribute.names
            if attribute.names and (problem := _why_dropped(attribute, follows_type)):
                yield _at(attribute, problem)
            elif attribute.alignment is not None:
                statement.aligned = attribute
            continue

        follows_type = False
        if word == "{":
            bodies.append(_Body(statement))
        elif word == "}" and len(bodies) > 1:
            body = bodies.pop()
            follows_type = body.head.opens_type
            if follows_type and not is_packed:
                yield from _lowering(body.head.aligned, body.needs)
        elif word == ";" and bodies[-1].head.opens_type and statement.is_data:
            bodies[-1].needs = max(bodies[-1].needs, statement.needs)
            if not is_packed:
                yield from _lowering(statement.aligned, statement.needs)
        elif word == ";" and not bodies[-1].head.opens_type:
            is_packed = False

        if word in ("{", "}", ";"):
            statement = _Statement()
        else:
            _note_word(statement, word)


def _plain_lines(texts: Mapping[str, Text]) -> Iterator[Line]:
    return chain.from_iterable(lines_of(without_comments(text.data), name) for name, text in texts.items())


def dropped_attributes(texts: Mapping[str, Text], preprocess: Callable[[], Iterable[Line]]) -> list[str]:
    """A message, with file and line, for each attribute in the user's code that NVRTC drops or misreads."""
    if not any(_MAY_HAVE_ATTRIBUTES.search(text.code) for text in texts.values()):
        return []
    # The plain text settles most sources. Macros and #if need the preprocessor, which is slow with large headers.
    has_macros = any(_NEEDS_EXPANDING.search(text.code) for text in texts.values())
    if not has_macros and not any(_problems(_plain_lines(texts))):
        return []
    return list(islice(_problems(preprocess()), _MOST_REPORTED))
