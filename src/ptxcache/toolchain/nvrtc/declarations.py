"""A rough reading of the types that a source declares: their bodies, members and attributes."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..backend import Severity
from .tokens import Token

IGNORED = {"vector_size", "no_unique_address", "ms_struct", "transparent_union", "scalar_storage_order"}
_SHAPING = {"aligned", "packed", "mode", *IGNORED}
RECORDS = ("struct", "class", "union")
_NOT_TYPES = {"const", "volatile", "mutable", "unsigned", "signed", "static", "inline", "constexpr", "return", "void"}
_NOT_TYPES |= {"__device__", "__host__", "__forceinline__", "__inline__", "operator", *RECORDS}
_SCALARS = {"bool": 1, "char": 1, "short": 2, "half": 2, "__half": 2, "__nv_bfloat16": 2, "int": 4, "float": 4}
_SCALARS |= {"long": 8, "longlong": 8, "double": 8, "size_t": 8, "uint": 4, "half2": 4, "__half2": 4, "*": 8, "&": 8}
_TYPE_OF = ("decltype", "typeof", "__typeof", "__typeof__")
# Types of the toolkit's that have constructors, among those whose alignment we know.
_WITH_CONSTRUCTORS = {"half", "__half", "half2", "__half2", "__nv_bfloat16"}
# A declaration with one of these can make its class something other than plain data.
_NOT_PLAIN = {"(", "=", "&", "<", "{", "private", "protected", "virtual"}
# The alignment of any type that has no attribute of the user's: that of float4.
_LARGEST_USUAL = 16


class Attribute(NamedTuple):
    position: int  # of the token that follows it, once attributes are taken out
    token: Token
    names: set[str]
    alignment: int | None  # if it is a plain number
    in_brackets: bool


class _Body(NamedTuple):
    head: int  # where its declaration starts
    start: int
    end: int
    is_type: bool


def _group_end(tokens: list[Token], start: int, opening: str, closing: str) -> int:
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at].text == opening) - (tokens[at].text == closing)
        if depth == 0:
            return at + 1
    return len(tokens)


def _split(tokens: list[Token]) -> tuple[list[Token], list[Attribute]]:
    """The tokens without the attributes, and those attributes that shape data."""
    rest: list[Token] = []
    attributes = []
    at = 0
    while at < len(tokens):
        text = tokens[at].text
        in_brackets = text == "[" and at + 1 < len(tokens) and tokens[at + 1].text == "["
        if in_brackets:
            end = _group_end(tokens, at, "[", "]")
        elif text in ("__attribute__", "__attribute", "__align__", "__builtin_align__", "alignas"):
            end = _group_end(tokens, at + 1, "(", ")")
        else:
            rest.append(tokens[at])
            at += 1
            continue
        words = [token.text for token in tokens[at:end]]
        if text == "alignas":
            names = {"alignas"}
        elif text.endswith("align__"):
            names = {"aligned"}
        else:
            names = {word.strip("_") for word in words} & _SHAPING
        number = re.search(r"align\w* \( (?:\( )?(\d+)[uUlL]* \)", " ".join(words))
        if names:
            attributes.append(Attribute(len(rest), tokens[at], names, int(number[1]) if number else None, in_brackets))
        at = end
    return rest, attributes


def _natural_alignment(name: str) -> int | None:
    if name in _SCALARS:
        return _SCALARS[name]
    if bits := re.fullmatch(r"u?int(\d+)_t", name):
        return int(bits[1]) // 8
    vector = re.fullmatch(r"u?([a-z]+)([1-4])", name)
    if vector and vector[1] in _SCALARS:
        lanes = {"1": 1, "2": 2, "3": 1, "4": 4}[vector[2]]
        return min(_LARGEST_USUAL, _SCALARS[vector[1]] * lanes)
    return 32 if name.endswith("_32a") else None


class Source:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens, self.attributes = _split(tokens)
        self.words = [token.text for token in self.tokens]
        self.largest = max([_LARGEST_USUAL, *(attribute.alignment or 0 for attribute in self.attributes)])
        self.closed_at: dict[int, _Body] = {}
        self.opened_at: dict[int, _Body] = {}
        self.inside: list[int | None] = []  # for each token, where the innermost body around it opens
        stack: list[tuple[int, int]] = []
        head = 0
        for at, word in enumerate(self.words):
            self.inside.append(stack[-1][1] if stack else None)
            if word == "{":
                stack.append((head, at))
            elif word == "}" and stack:
                start_of_head, start = stack.pop()
                body = _Body(start_of_head, start, at, self._declares_type(start_of_head, start))
                self.opened_at[start] = self.closed_at[at] = body
            if word in "{};":
                head = at + 1
        self.declarations = self._declarations()
        self.own_types = self._own_types()

    def _own_types(self) -> set[str]:
        """The names that the source may itself give to a type."""
        names = set()
        for at, word in enumerate(self.words[:-1]):
            if word in (*RECORDS, "using", "typename"):
                names.add(self.words[at + 1])
        for declaration in self.declarations:
            if "typedef" in declaration:
                names.add(declaration[-1])
        for body in self.closed_at.values():
            if "typedef" in self.words[body.head : body.start]:
                names.update(self.words[body.end + 1 : body.end + 2])
        return names

    def _declarations(self) -> list[list[str]]:
        """The runs of words that end in a semicolon. A brace starts a new run."""
        found = []
        run: list[str] = []
        for word in self.words:
            if word == ";" and run:
                found.append(run)
            if word in "{};":
                run = []
            else:
                run.append(word)
        return found

    def alignment_of(self, name: str) -> int | None:
        return None if name in self.own_types else _natural_alignment(name)

    def _declares_type(self, head: int, brace: int) -> bool:
        words = self.words[head:brace]
        keywords = [at for at, word in enumerate(words) if word in (*RECORDS, "enum")]
        after = words[keywords[-1] :] if keywords else ["("]
        has_base = ":" in after and "(" not in after[: after.index(":")]
        return has_base or ("(" not in after and "=" not in after)

    def in_type(self, position: int) -> bool:
        start = self.inside[position] if position < len(self.inside) else None
        return start in self.opened_at and self.opened_at[start].is_type

    def _start_of_statement(self, at: int) -> int:
        while at and self.words[at - 1] not in "{};":
            at -= 1
        return at

    def next_of(self, marks: str, at: int) -> int:
        """Where the first of these punctuation marks is, from `at` on; the end of the source if there is none."""
        while at < len(self.words) and self.words[at] not in marks:
            at += 1
        return at

    def _aligned_tokens(self, attribute: Attribute) -> range:
        """The tokens of the struct or the member that an attribute is on. Empty for a variable or a typedef."""
        position = attribute.position
        end = self.next_of("{;", position)
        if self.words[position - 1] in RECORDS and end in self.opened_at:
            return range(position + 1, self.opened_at[end].end)
        return range(self._start_of_statement(position), end) if self.in_type(position) else range(0)

    def lowers_alignment(self, attribute: Attribute) -> Severity | None:
        """LAYOUT if it surely asks for less than its members have; MEANING if it may."""
        span = self._aligned_tokens(attribute)
        if not span:
            return None
        if attribute.alignment is None:
            return Severity.MEANING
        start = self.inside[span[-1]]
        may_need = max([1, *(other.alignment or 0 for other in self.attributes if other.position in span)])
        for at in span:
            word, following = self.words[at], self.words[at + 1]
            if word == "virtual" or word in _TYPE_OF:
                may_need = max(may_need, _SCALARS["*"] if word == "virtual" else self.largest)
                continue
            is_type = word.isidentifier() and (following.isidentifier() or following == "<")
            is_base = (
                self.words[at - 1] in (":", ",", "public") and following in ("{", ",") and self.inside[at] != start
            )
            if word in _NOT_TYPES or not (is_type or is_base or word in _SCALARS):
                continue
            natural = self.alignment_of(word)
            is_plain_member = self.inside[at] == start and self.is_data_member(at)
            if natural is not None and natural > attribute.alignment and is_plain_member:
                return Severity.LAYOUT
            if is_plain_member or is_base or (self.inside[at] != start and self.in_type(at)):
                may_need = max(may_need, natural or self.largest)
        return Severity.MEANING if may_need > attribute.alignment else None

    def is_data_member(self, at: int) -> bool:
        """Whether the token is in a declaration with no parentheses, and so is no part of a function."""
        start = self._start_of_statement(at)
        declaration = self.words[start : self.next_of("{};[=", at)]
        is_function = "(" in declaration and declaration[declaration.index("(") + 1 :][:1] != ["*"]
        return (
            not is_function
            and not {"static", "typedef", "using"} & set(declaration)
            and not {"[", "="} & set(self.words[start:at])
        )

    def bit_fields(self) -> list[int]:
        colons = [at for at, word in enumerate(self.words[:-2]) if word == ":" and self.in_type(at)]
        labels = ("public", "private", "protected", ")")
        return [at for at in colons if self.words[at - 1] not in labels and self._ends_a_member(at)]

    def _ends_a_member(self, colon: int) -> bool:
        """Not so for the colon before a base class, or in a conditional expression."""
        ends_in_semicolon = self.words[self.next_of("{};", colon)] == ";"  # a type's body always has its brace
        return ends_in_semicolon and "?" not in self.words[self._start_of_statement(colon) : colon]

    def plain_enums(self) -> set[str]:
        """The names of the enums that have no fixed underlying type."""
        names = set()
        for body in self.opened_at.values():
            head = self.words[body.head : body.start]
            if "enum" in head and not {":", "class", "struct"} & set(head):
                names |= {head[-1], *self.words[body.end + 1 : body.end + 2]}
        for declaration in self.declarations:
            if {"typedef", "using"} & set(declaration) and names & set(declaration):
                names |= {word for word in declaration if word in self.own_types}
        return names

    def has_base(self, body: _Body) -> bool:
        head = self.words[body.head : body.start]
        keywords = [at for at, word in enumerate(head) if word in RECORDS]
        return body.is_type and "enum" not in head and bool(keywords) and ":" in head[keywords[-1] :]


class PlainData:
    """Tells the types that are sure to be plain data, as in C, from those that may not be."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.plain: set[str] = set()
        self.doubtful: set[str] = set()
        for declaration in source.declarations:
            if declaration[0] == "typedef" and all(map(self._is_plain_type, declaration[1:-1])):
                self.plain.add(declaration[-1])
        for body in source.closed_at.values():  # in order, so a member's type has been seen
            if body.is_type:
                head = source.words[body.head : body.start]
                names = {*head[-1:], *source.words[body.end + 1 : body.end + 2]}
                (self.plain if "enum" in head or self._is_plain(body) else self.doubtful).update(names)

    def _is_plain_type(self, name: str) -> bool:
        if name in _NOT_TYPES or name == "enum":
            return True
        if name in self.source.own_types or name in self.plain:
            return name in self.plain and name not in self.doubtful
        return name not in _WITH_CONSTRUCTORS and _natural_alignment(name) is not None

    def _is_plain(self, body: _Body) -> bool:
        has_more = _NOT_PLAIN & set(self.source.words[body.start + 1 : body.end])
        return not has_more and not self.source.has_base(body) and self.has_plain_members(body)

    def has_plain_members(self, body: _Body) -> bool:
        words = self.source.words
        for at in range(body.start + 1, body.end):
            is_type = words[at].isidentifier() and (words[at + 1].isidentifier() or words[at + 1] == "<")
            is_member = is_type and self.source.in_type(at) and self.source.is_data_member(at)
            if is_member and not self._is_plain_type(words[at]):
                return False
        return True
