"""What an entry depends on, as it is stored. `record.py` writes it, and `check.py` checks it.

A file is given by an anchor and a name below it, so that nothing says where a checkout or a toolkit lies:

    q0 p0 I0 I1 s0 a0 w0   the request's roots, by their kind and order (see `Search`)
    t0 t1                  the compiler's own include and library directories
    h0 h1                  the folders that its programs are installed in
    compiler               the compiler itself
    PATH                   the first program of that name on PATH
    /                      the root of the file system
"""

# No `from __future__ import annotations` here: with it, a TypedDict adds milliseconds to every import.
import json
import zlib
from functools import lru_cache
from typing import Literal, TypedDict

# For each anchor, its path here and now.
Anchors = dict[str, str]
# How a file is compared: as text with any line ends, byte for byte, by a sample, by the names in it, by its real path,
# or by being there.
Comparison = Literal["text", "bytes", "program", "listing", "target", "file", "folder"]
# Its anchor, its name, how it is compared, its digest, and whether a dependency file lists it.
File = tuple[str, str, Comparison, str, bool]
# gcc takes equal files for one if their mtimes are in the same second, and NVRTC if they have one inode.
Sameness = Literal["mtime", "inode"]
_LARGEST = 256 << 20


class Files(TypedDict, total=False):
    files: list[File]
    absent: dict[str, dict[str, list[str]]]  # for each anchor and folder below it, the names that were not found
    # Only for the tools:
    variables: dict[str, str]  # each one's digest; empty if it was not set
    anchors: list[str]  # those that the compiler had
    # Only for the user's files:
    searched: list[str]  # the roots that were there
    # Groups of equal headers, as places in `files`, with the `sameness` of each. `#pragma once` depends on that.
    twins: list[tuple[list[int], Sameness, list[list[int]]]]
    toolkit_roots: list[str]  # as in `Facts`
    same_roots: list[list[str]]  # groups of roots that were one folder, which gcc searches only once


class Lists(TypedDict):
    """They are long, so an entry keeps them compressed in a section of their own."""

    own: Files  # the user's files
    tools: Files  # all the others
    # What a machine that does not compare tools still compares, if it has it: other libraries' files, by full path.
    system: Files


class Facts(TypedDict, total=False):
    """The part that is in the entry's record."""

    own: str  # the digest of each list that is not empty
    tools: str
    system: str
    toolkit_roots: list[str]  # the request's roots that were the compiler's own directories, and so count as tools
    # The folders whose paths are in the result, as `paths.py` labels them.
    named: dict[str, str]
    maybe_named: dict[str, str]  # the same, where only the preprocessor could tell, and has not been asked
    in_log: dict[str, str]  # the folders that the messages name, with their paths


def pack(lists: Lists) -> bytes:
    return zlib.compress(json.dumps(lists, separators=(",", ":")).encode(), 3)


@lru_cache(maxsize=32)
def unpack(packed: bytes) -> Lists:
    lists: Lists = json.loads(zlib.decompressobj().decompress(packed, _LARGEST))
    return lists
