"""What an entry leaves behind when it leaves the machine: its source text and the values of its macros."""

from __future__ import annotations

import re
from collections.abc import Sequence
from hashlib import sha256

from ..base.keys import Description

_DEFINES = r"(?:-D|-define-macro|-defsym)[ ,=]*"
# A definition can lie inside another option, as in `-Xcompiler=-DA=1,-DB=2`. All that follows its first `=` is hidden.
_DEFINITION = re.compile(rf"(.*?{_DEFINES}[^=]*=)(.+)", re.DOTALL)
_SECOND_WORD = re.compile(r"([^=]*=)(.+)", re.DOTALL)
_HIDDEN = re.compile(r"#[0-9a-f]{12}")


def hide_values(words: Sequence[str]) -> list[str]:
    """The options, with a digest in place of each macro's value. Hiding them again changes nothing."""
    hidden = []
    for before, word in zip(["", *words], words, strict=False):
        pattern = _SECOND_WORD if re.search(f"{_DEFINES}$", before) else _DEFINITION
        match = pattern.fullmatch(word)
        if match is None or _HIDDEN.fullmatch(match[2]):
            hidden.append(word)
        else:
            hidden.append(f"{match[1]}#{sha256(ascii(match[2]).encode()).hexdigest()[:12]}")
    return hidden


def without_macro_values(request: Description) -> Description:
    hidden = request.copy()
    if "options" in request:  # a module that was saved from a bare cubin has none
        hidden["options"] = hide_values(request["options"])
    if "more" in request:
        hidden["more"] = {name: hide_values(words) for name, words in request["more"].items()}
    return hidden


def with_values_from(known: Description, request: Description) -> Description:
    """`request`, with those of its hidden values restored that `known` has too. The two can then be compared."""

    def restored(words: list[str], known_words: list[str]) -> list[str]:
        originals = dict(zip(hide_values(known_words), known_words, strict=True))
        return [originals.get(word, word) for word in words]

    result = request.copy()
    result["options"] = restored(request["options"], known["options"])
    known_more = known.get("more", {})
    result["more"] = {
        name: restored(words, known_more.get(name, [])) for name, words in request.get("more", {}).items()
    }
    return result
