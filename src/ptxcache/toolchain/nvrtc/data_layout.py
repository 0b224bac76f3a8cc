"""Where NVRTC lays a type out differently from nvcc. Its front end is not in GNU mode, so it:

- drops an attribute after a type's closing brace, or gives it to the typedef instead of the type;
- ignores `[[gnu::...]]`, `[[no_unique_address]]` and `vector_size`;
- lets `aligned` lower an alignment, where gcc only lets it raise one;
- packs bit-fields and aligned members in its own way;
- makes a plain enum signed, which shows in a bit-field.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ..backend import Severity
from ..results import Difference
from .tokens import PACK, Token

_IGNORED = {"vector_size", "no_unique_address", "ms_struct", "transparent_union", "scalar_storage_order"}
_SHAPING = {"aligned", "packed", "mode", *_IGNORED}
_RECORDS = ("struct", "class", "union")
_NOT_TYPES = {"const", "volatile", "mutable", "unsigned", "signed", "static", "inline", "constexpr", "return", "void"}
_NOT_TYPES |= {"__device__", "__host__", "__forceinline__", "__inline__", "operator", *_RECORDS}
_SCALARS = {"bool": 1, "char": 1, "short": 2, "half": 2, "__half": 2, "__nv_bfloat16": 2, "int": 4, "float": 4}
_SCALARS |= {"long": 8, "longlong": 8, "double": 8, "size_t": 8, "uint": 4, "half2": 4, "__half2": 4, "*": 8}
# The alignment of any type that has no attribute of the user's: that of float4.
_LARGEST_USUAL = 16


class _Attribute(NamedTuple):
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


def _split(tokens: list[Token]) -> tuple[list[Token], list[_Attribute]]:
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
            attributes.append(_Attribute(len(rest), tokens[at], names, int(number[1]) if number else None, in_brackets))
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


class _Source:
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

    def _declares_type(self, head: int, brace: int) -> bool:
        words = self.words[head:brace]
        keywords = [at for at, word in enumerate(words) if word in (*_RECORDS, "enum")]
        after = words[keywords[-1] :] if keywords else ["("]
        has_base = ":" in after and "(" not in after[: after.index(":")]
        return has_base or ("(" not in after and "=" not in after)

    def in_type(self, position: int) -> bool:
        start = self.inside[position] if position < len(self.inside) else None
        return start in self.opened_at and self.opened_at[start].is_type

    def _aligned_tokens(self, attribute: _Attribute) -> range:
        """The tokens of the struct or the member that an attribute is on. None for a variable or a typedef."""
        start = end = attribute.position
        while end < len(self.words) and self.words[end] not in "{;":
            end += 1
        if self.words[start - 1] in _RECORDS and end in self.opened_at:
            return range(start + 1, self.opened_at[end].end)
        while start and self.words[start - 1] not in "{};":
            start -= 1
        return range(start, end) if self.in_type(attribute.position) else range(0)

    def lowers_alignment(self, attribute: _Attribute) -> Severity | None:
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
            is_type = word.isidentifier() and (following.isidentifier() or following == "<")
            is_base = (
                self.words[at - 1] in (":", ",", "public") and following in ("{", ",") and self.inside[at] != start
            )
            if word in _NOT_TYPES or not (is_type or is_base or word in _SCALARS):
                continue
            natural = _natural_alignment(word)
            is_plain_member = self.inside[at] == start and self._is_data_member(at)
            if natural is not None and natural > attribute.alignment and is_plain_member:
                return Severity.LAYOUT
            if is_plain_member or is_base or (self.inside[at] != start and self.in_type(at)):
                may_need = max(may_need, natural or self.largest)
        return Severity.MEANING if may_need > attribute.alignment else None

    def _is_data_member(self, at: int) -> bool:
        """Whether the token is in a declaration with no parentheses, and so is no part of a function."""
        start = end = at
        while start and self.words[start - 1] not in "{};":
            start -= 1
        while end < len(self.words) and self.words[end] not in "{};[=":
            end += 1
        declaration = self.words[start:end]
        is_function = "(" in declaration and declaration[declaration.index("(") + 1 :][:1] != ["*"]
        return (
            not is_function
            and not {"static", "typedef", "using"} & set(declaration)
            and "[" not in self.words[start:at]
        )

    def bit_fields(self) -> list[int]:
        colons = [at for at, word in enumerate(self.words[:-2]) if word == ":" and self.in_type(at)]
        labels = ("public", "private", "protected", ")")
        return [
            at for at in colons if self.words[at - 1] not in labels and self.words[at + 2] in (";", ",", "+", "*", "-")
        ]

    def plain_enums(self) -> set[str]:
        """The names of the enums that have no fixed underlying type."""
        names = set()
        for body in self.opened_at.values():
            head = self.words[body.head : body.start]
            if "enum" in head and not {":", "class", "struct"} & set(head):
                names |= {head[-1], *self.words[body.end + 1 : body.end + 2]}
        return names


def _place(token: Token) -> str:
    return f"{token.file}({token.line})"


def _of_attribute(source: _Source, attribute: _Attribute, is_preprocessed: bool) -> tuple[Severity, str] | None:
    name = min(attribute.names)
    position = attribute.position
    if name == "alignas":
        return None
    if attribute.names & _IGNORED:
        return Severity.LAYOUT, f"NVRTC ignores `{min(attribute.names & _IGNORED)}`; lay the data out without it"
    if attribute.in_brackets:
        return Severity.LAYOUT, f"NVRTC ignores [[gnu::{name}]]; write __attribute__(({name})) after `struct`"
    if position - 1 in source.closed_at and source.closed_at[position - 1].is_type:
        cure = "move it to just after `struct`, `union` or `enum`"
        return Severity.LAYOUT, f"NVRTC drops `{name}` after the closing brace; {cure}"
    only_aligns = "aligned" in attribute.names and "packed" not in attribute.names
    if only_aligns and (severity := source.lowers_alignment(attribute)):
        verb = "lowers" if severity is Severity.LAYOUT else "may lower"
        return severity, f"`aligned` {verb} the alignment, which nvcc would not; ask for at least the members' own"
    before = source.words[position - 1] if position else ""
    if not is_preprocessed and (before in ("(", ",") or (before.isupper() and len(before) > 1)):
        return Severity.MEANING, f"a macro may put `{name}` where NVRTC drops it"
    return None


def differences(tokens: list[Token], is_preprocessed: bool) -> list[Difference]:
    source = _Source(tokens)
    found: list[Difference] = []
    for attribute in source.attributes:
        if difference := _of_attribute(source, attribute, is_preprocessed):
            found.append((difference[0], f"{_place(attribute.token)}: {difference[1]}"))
    bit_fields = source.bit_fields()
    if PACK in source.words or any("packed" in attribute.names for attribute in source.attributes):
        aligned = [
            a.token for a in source.attributes if a.names & {"aligned", "alignas"} and source.in_type(a.position)
        ]
        for token in [*(source.tokens[at] for at in bit_fields), *aligned][:1]:
            found.append((Severity.MEANING, f"{_place(token)}: NVRTC packs bit-fields and aligned members differently"))
    enums = source.plain_enums()
    for at in bit_fields:
        if source.words[at - 2] in enums or source.words[at - 2] == "}":
            text = "a bit-field of a plain enum is signed under NVRTC; give the enum an underlying type"
            found.append((Severity.MEANING, f"{_place(source.tokens[at])}: {text}"))
    return found[:10]
