"""What an entry depends on, as it is stored. `record.py` writes it, and `check.py` checks it.

A file is stored as an anchor (a symbolic name for a directory) and a path relative to it, so that an entry does not
depend on where a checkout or a toolkit is. The anchors are:

    q0 p0 I0 I1 s0 a0 w0   the request's roots, by their kind and order (see `Search`)
    t0 t1                  the compiler's own include and library directories
    h0 h1                  the folders that the compiler's programs are installed in
    compiler               the compiler itself
    host                   nvcc's host compiler, if the caller named one
    PATH                   the first program of that name on PATH
    /                      the root of the file system

Code tests an anchor's first letter for its kind: `anchor[0] in "th"` means one of the compiler's own folders. A table
of spellings, which is used to find paths in a result, can also have `l0` (a folder in a `#line` directive), and `c0`
and `c1` (a command's working directory and real source folder, as debug information gives them).
"""

# No `from __future__ import annotations` here: with it, a TypedDict adds milliseconds to every import.
import json
import zlib
from functools import lru_cache
from typing import Literal, TypedDict

# Maps each anchor to its current path on this machine.
Anchors = dict[str, str]
# How a file is compared. `text`: by content, ignoring line ends. `bytes`: byte for byte. `program`: by samples of the
# content. `listing`: by the names in the folder. `target`: by the real path. `place`: by that, and by the name and real
# folder through which it is reached. `status`: by size, mtime and whether it can be run. `file` and `folder`: by
# existence.
Comparison = Literal["text", "bytes", "program", "listing", "target", "place", "status", "file", "folder"]
# A file's anchor, relative path, comparison and digest, and whether the file belongs in a Make dependency file.
File = tuple[str, str, Comparison, str, bool]
# How `#pragma once` decides that two headers with equal contents are the same file: gcc requires mtimes in the same
# second, and NVRTC requires the same inode.
SameFileRule = Literal["mtime", "inode"]
_LARGEST = 256 << 20


class Files(TypedDict, total=False):
    files: list[File]
    absent: dict[str, dict[str, list[str]]]  # for each anchor and folder below it, the names that were not found
    # Only for the tools:
    variables: dict[str, str]  # the digest of each environment variable; empty if the variable was not set
    anchors: list[str]  # the compiler's anchors at compile time
    # Only for the user's files:
    searched: list[str]  # the roots that existed at compile time
    # Headers with equal contents, on which `#pragma once` depends. Each item has their indexes in `files`, the
    # compiler's rule, and the `same_file_groups` that the rule gave.
    twins: list[tuple[list[int], SameFileRule, list[list[int]]]]
    toolkit_roots: list[str]  # as in `Facts`
    same_roots: list[list[str]]  # groups of roots that were one folder, which gcc searches only once


class Lists(TypedDict):
    """An entry's dependency lists. They are long, so the entry keeps them compressed in a section of their own."""

    own: Files  # the user's files
    tools: Files  # all the others
    # Other libraries' files, by full path. A machine that does not compare tools still compares those that it has.
    system: Files


class Facts(TypedDict, total=False):
    """The summary of the dependencies that is stored in the entry's record."""

    own: str  # the digest of each list that is not empty
    tools: str
    system: str
    toolkit_roots: list[str]  # the request's roots that were the compiler's own directories, and so count as tools
    # The folders whose paths appear in the result, each with its `label` from paths.py.
    named: dict[str, str]
    maybe_named: dict[str, str]  # like `named`, but only a run of the preprocessor could tell, and none was made
    script: str  # the name of a wrapper script that may act on paths, so that all folders are `named`
    in_log: dict[str, str]  # the folders that appear in the compiler's messages, with their paths


def pack(lists: Lists) -> bytes:
    return zlib.compress(json.dumps(lists, separators=(",", ":")).encode(), 3)


@lru_cache(maxsize=32)
def unpack(packed: bytes) -> Lists:
    lists: Lists = json.loads(zlib.decompressobj().decompress(packed, _LARGEST))
    return lists
