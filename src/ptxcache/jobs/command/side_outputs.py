"""The files that a command writes besides its output and its dependency file, such as a `.dwo` or a `.gcno`.

An entry names each by its path from the output's folder or from the working directory.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from ...base.files import read_file, stays_inside
from .line import CompilerCommand

_PREFIXES = ("beside the output: ", "in the directory: ")


class NotRepeatable(Exception):
    """A hit could not write what the compiler wrote. The argument says why."""


def _folders(command: CompilerCommand) -> Iterator[tuple[str, str]]:
    return zip(_PREFIXES, (os.path.realpath(os.path.dirname(command.output)), os.getcwd()), strict=True)


def _real_place(path: str) -> str:
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def collect(command: CompilerCommand, written: list[str]) -> dict[str, bytes]:
    """`written` has the full paths that the compiler opened for writing. Raises NotRepeatable."""
    others = set(map(_real_place, written))
    for expected in filter(None, (command.output, command.depfile)):
        if _real_place(expected) not in others:
            raise NotRepeatable(f"it did not write `{expected}`")
        others.discard(_real_place(expected))
    outputs = {}
    for path in sorted(filter(os.path.isfile, others)):
        names = [(prefix, os.path.relpath(path, folder)) for prefix, folder in _folders(command)]
        inside = [prefix + name for prefix, name in names if stays_inside(name)]
        if not inside or command.is_understood:
            raise NotRepeatable(f"it wrote `{path}`, which a hit would not")
        outputs[inside[0]] = read_file(path)
    return outputs


def places(command: CompilerCommand, outputs: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
    """Where each of an entry's side outputs goes now."""
    for prefix, folder in _folders(command):
        for name, data in outputs.items():
            if name.startswith(prefix) and stays_inside(name.removeprefix(prefix)):
                yield os.path.join(folder, name.removeprefix(prefix)), data
