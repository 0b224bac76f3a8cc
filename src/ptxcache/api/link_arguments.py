"""From a caller's arguments to the parts of a link."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable

from ..base.files import PathLike, read_file
from ..binary.kinds import Kind
from ..errors import LinkError
from ..jobs.entries import input_of
from ..request.link import LinkExtras, LinkInput, find_library
from ..request.options import Flags, Options, split
from ..runtime.artifact import Artifact, entry_of
from ..store.entry import Entry

Linkable = bytes | bytearray | memoryview | str | Artifact | os.PathLike[str]

_LARGEST_REMEMBERED = 1 << 20
_NO_EXTRAS = LinkExtras()
# What `compile_to_ptx` returned last. If those very bytes come back to be linked, they need not be hashed again.
_recent_ptx: deque[Entry] = deque(maxlen=32)


def remember_ptx(entry: Entry) -> bytes:
    """The entry's PTX. A small entry is also added to `_recent_ptx`."""
    if len(entry.data) < _LARGEST_REMEMBERED:
        _recent_ptx.appendleft(entry)
    return entry.data


def read_named_file(path: PathLike) -> bytes:
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{os.fspath(path)} is not a regular file")
    return read_file(os.fspath(path))


def link_input(item: Linkable, index: int) -> LinkInput:
    if isinstance(item, bytes):
        for entry in _recent_ptx.copy():
            if entry.data is item:
                return input_of(entry)
        return LinkInput.of(item, None, index)
    if isinstance(item, Artifact):
        entry = entry_of(item)
        # Only the entry's record has LTO-IR's options and family target.
        if item.kind == Kind.LTOIR and item.data is entry.data:
            return input_of(entry)
        return LinkInput.of(item.data, entry.record["request"]["name"], index)
    if isinstance(item, str):
        return LinkInput.of(item.encode("utf-8", "replace"), None, index)
    if isinstance(item, (bytearray, memoryview)):
        return LinkInput.of(bytes(item), None, index)
    if isinstance(item, os.PathLike):
        return LinkInput.of(read_named_file(item), os.path.basename(item), index)
    raise TypeError(f"module {index} must be PTX, a cubin, LTO-IR or an Artifact, not {type(item).__name__}")


def link_extras(options: Options, libraries: PathLike | Iterable[PathLike], what: str = "options") -> LinkExtras:
    if options == () and libraries == ():
        return _NO_EXTRAS
    flags = Flags(split(options, what))
    if isinstance(libraries, (str, os.PathLike)):
        libraries = [libraries]
    files: list[LinkInput] = []
    toolkit_libraries = []
    for library in (*libraries, *flags.libraries):
        if not isinstance(library, (str, os.PathLike)):
            raise TypeError(f"libraries must be names or paths, not {library!r}")
        text = os.fspath(library)
        is_path = not isinstance(library, str) or os.path.dirname(text) or os.path.splitext(text)[1]
        path = text if is_path else find_library(text, flags.library_dirs)
        if path is None:
            toolkit_libraries.append(text)
        elif os.path.isfile(path):
            files.append(LinkInput.of(read_file(path), os.path.basename(path)))
        else:
            raise LinkError(f"library {path} does not exist")
    return LinkExtras(flags.options, files, tuple(dict.fromkeys(toolkit_libraries)), flags.arch)
