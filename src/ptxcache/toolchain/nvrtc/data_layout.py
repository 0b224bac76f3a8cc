"""Where NVRTC lays a type out differently from nvcc. Its front end is not in GNU mode, so it:

- drops an attribute after a type's closing brace, or gives it to the typedef instead of the type;
- ignores `[[gnu::...]]`, `[[no_unique_address]]` and `vector_size`;
- lets `aligned` lower an alignment, where gcc only lets it raise one;
- takes the strictest of a type's several alignments, where gcc takes the last;
- packs bit-fields and aligned members in its own way, and packs members that gcc leaves alone for their constructors;
- has another rule for when a derived class may use the padding at the end of its base;
- makes a plain enum signed, which shows in a bit-field.
"""

from __future__ import annotations

from ..backend import Severity
from ..results import Difference
from .declarations import IGNORED, RECORDS, Attribute, PlainData, Source
from .tokens import PACK, Token


def _place(token: Token) -> str:
    return f"{token.file}({token.line})"


def _of_attribute(source: Source, attribute: Attribute, is_preprocessed: bool) -> tuple[Severity, str] | None:
    name = min(attribute.names)
    position = attribute.position
    if name == "alignas":
        return None
    if attribute.names & IGNORED:
        return Severity.LAYOUT, f"NVRTC ignores `{min(attribute.names & IGNORED)}`; lay the data out without it"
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


def _of_packed_members(source: Source) -> list[Difference]:
    packed = [a for a in source.attributes if "packed" in a.names and source.words[a.position - 1] in RECORDS]
    if not packed:
        return []
    plain_data = PlainData(source)
    for attribute in packed:
        start = source.next_of("{;", attribute.position)
        if start in source.opened_at and not plain_data.has_plain_members(source.opened_at[start]):
            text = "nvcc does not pack a member whose type has a constructor, and NVRTC does"
            return [(Severity.MEANING, f"{_place(attribute.token)}: {text}")]
    return []


def _of_several_alignments(source: Source) -> list[Difference]:
    seen = set()
    for attribute in source.attributes:
        if attribute.names & {"aligned", "alignas"} and source.words[attribute.position - 1] in RECORDS:
            if attribute.position in seen:
                text = "of a type's several alignments nvcc takes the last, and NVRTC the strictest; give it one"
                return [(Severity.MEANING, f"{_place(attribute.token)}: {text}")]
            seen.add(attribute.position)
    return []


def _of_tail_padding(source: Source) -> list[Difference]:
    if not any(map(source.has_base, source.opened_at.values())):
        return []
    for at, word in enumerate(source.words):
        if word in ("default", "delete") and source.words[at - 1] == "=" and source.in_type(at):
            text = f"with `= {word}` in a base class, NVRTC may place a derived class's members elsewhere"
            return [(Severity.MEANING, f"{_place(source.tokens[at])}: {text}")]
    return []


def differences(tokens: list[Token], is_preprocessed: bool) -> list[Difference]:
    source = Source(tokens)
    found: list[Difference] = []
    for attribute in source.attributes:
        if difference := _of_attribute(source, attribute, is_preprocessed):
            found.append((difference[0], f"{_place(attribute.token)}: {difference[1]}"))
    found += _of_packed_members(source) + _of_several_alignments(source) + _of_tail_padding(source)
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
