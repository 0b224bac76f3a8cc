"""Keys, and the readable description that is stored beside each."""

# No `from __future__ import annotations` here: with it, a TypedDict adds milliseconds to every import.
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NotRequired, TypedDict

# A description's `output` is a compile's `Kind`, or one of these.
ASSEMBLY = "assembly"  # one PTX input of a link, assembled alone
LINK = "link"
BYTES = "bytes"  # a call of `cached`
TEXT = "text"  # what a command's preprocessor made, which leads to the command's entry
FILES = "files"  # what another JIT has written to its own cache
BUILD = "build"  # a whole call of `build`
# Among a description's options, this one has a digest of the whole command and its directory.
WHOLE_COMMAND = "(command)"
ANY_TARGET = "any"  # the `arch` of a result that is for no GPU in particular
DEFAULT_NAME = "kernel.cu"
VERBATIM_MARK = "(verbatim)"  # ends a description's options if the compile was verbatim (see `Choice`)
# What a key is made of: each field's tag and its values.
Fields = dict[str, Sequence[str]]


class Description(TypedDict):
    """A key's fields in a form that people can read and compare."""

    name: str
    arch: str
    output: str
    source: str  # the start of the digest of the source, or of a link's inputs
    options: list[str]
    # For a compile:
    kernels: NotRequired[list[str]]  # the kernel names in the source text; they are not part of the key
    relocatable: NotRequired[bool]
    headers: NotRequired[dict[str, str]]  # each in-memory header's name and digest
    expressions: NotRequired[list[str]]
    # For a link or a build: each input's name, kind and digest.
    inputs: NotRequired[list[list[str]]]
    more: NotRequired[dict[str, list[str]]]  # every other field of the key


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def tagged(**fields: Iterable[str]) -> bytes:
    """Serialise the fields for hashing.

    Each value is prefixed with its field's name and its length, so that different requests never give the same bytes.
    """
    text = "".join([f"{tag}:{len(value)}:{value}" for tag, values in fields.items() for value in values])
    return text.encode("utf-8", "surrogatepass")


def key_of(**fields: Iterable[str]) -> str:
    """Hash the fields into a key. An empty field adds nothing, so a new field changes only the keys that use it."""
    return sha256(tagged(**fields)).hexdigest()


def other_fields(fields: Fields) -> dict[str, list[str]]:
    """The value of `Description.more`: the key fields that have no dedicated field in a description."""
    return {tag: list(values) for tag, values in fields.items() if values}
