"""What a recording notes about the running program's own files: names and digests, and never their text."""

from __future__ import annotations

import os
import sys
import traceback
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, TypedDict

from ..base.fingerprints import read_regular
from ..base.places import Place, place_of
from ..base.reads import opened, written
from ..base.text import clean
from .literals import Literal, by_digest, literal_digest, literals_in
from .origins import Origins, Read, Text, given_in
from .packing import Packed, files_in

_PTXCACHE = os.path.join(os.path.dirname(os.path.dirname(os.path.realpath(__file__))), "")


class Literals(TypedDict):
    """The literals of a Python file that had a part in a kernel. A later line updates an earlier one."""

    python: str  # with `installed`, the file's `Place`
    installed: bool
    literals: dict[str, int]  # for each one's digest, how often the file has it


class Generated(TypedDict):
    generated: str  # the digest of a source or header that the program wrote, and that a checkout need not have


Note = Read | Literals | Generated


class _Module(NamedTuple):
    place: Place
    literals: Counter[Literal]
    strings: dict[str, Text]


def _place(path: str) -> Place | None:
    """The file itself may be a symbolic link, which keeps its own name."""
    return place_of(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))


def _kernel_file(path: str) -> tuple[Place, Text] | None:
    place = _place(path)
    # A framework may read its own headers to hash them. Skip those: the compiler's dependency list covers them.
    if place is None or (place.installed and "/include/" in place.path):
        return None
    data = read_regular(path)
    try:
        return None if data is None else (place, Text(clean(data, path)))
    except ValueError:  # it is not text
        return None


def _module(path: str) -> _Module | None:
    place = _place(path)
    if place is None or os.path.realpath(path).startswith(_PTXCACHE):
        return None
    code = read_regular(path) or b""
    has_kernels = b"__global__" in code or b"__device__" in code
    if not code or not (place.is_in_project() or has_kernels):  # parsing every library would take many seconds
        return None
    try:
        literals = literals_in(code)
    except ValueError:
        return None
    strings = {each: Text(each.encode(errors="replace")) for each in literals if isinstance(each, str)}
    return _Module(place, literals, strings)


def _file_of(module: object) -> object:
    """Reads `__file__` without waking a lazy module."""
    try:
        return object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None


def _main_script() -> str:
    """Python removes `__main__.__file__` before the exit handlers run, but the loader still has the path."""
    loader = getattr(sys.modules.get("__main__"), "__loader__", None)
    return str(getattr(loader, "path", ""))


def _python_files() -> list[str]:
    """The imported files, and the running ones: a file that `runpy` or `exec` runs is not imported."""
    imported = [_file_of(module) for module in list(sys.modules.values())]
    running = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]  # noqa: SLF001
    paths = [_main_script(), *imported, *running]
    return [path for path in paths if isinstance(path, str) and not path.endswith((".so", ".pyc", ">"))]


class Program:
    """This process's kernel files and Python files. Each is read once."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[Place, Text] | None] = {}
        self._modules: dict[str, _Module | None] = {}

    def _look_at_new_files(self) -> None:
        for path in list(opened):
            if path not in self._files:
                self._files[path] = _kernel_file(path)
        for path in _python_files():
            if path not in self._modules:
                self._modules[path] = _module(os.path.abspath(path))

    def notes(
        self, requests: list[Packed], contents: Mapping[str, bytes], noted: Mapping[Place, Mapping[str, int]]
    ) -> list[Note]:
        """The notes for one call's requests. `noted` has the literals that the recording already lists."""
        self._look_at_new_files()
        written_names = {os.path.basename(path) for path in list(written)}
        generated = {
            name
            for packed in requests
            for path, name in files_in(packed, contents).items()
            if os.path.basename(path) in written_names
        }
        files = dict(file for path, file in self._files.items() if file and path not in written)
        modules = {module.place: module for module in self._modules.values() if module}
        strings = [text for module in modules.values() for text in module.strings.values()]
        origins = Origins(given_in(requests, contents, generated), list(files.items()), strings)
        notes: list[Note] = [*origins.reads(), *(Generated(generated=name) for name in sorted(generated))]
        main = self._modules.get(_main_script())
        for place, module in modules.items():
            if place.installed:  # a library has hundreds of kernels, which all share some phrases with this one
                found: list[Literal] = [string for string, text in module.strings.items() if origins.has_most_of(text)]
            else:
                found = origins.literals_with_a_part(module.literals, module.strings)
            before = noted.get(place, {})
            news = {}
            if found:  # literals that were edited since an earlier run get a count of 0
                counts = by_digest(module.literals)
                names = [*before, *map(literal_digest, found)]
                news = {name: counts.get(name, 0) for name in names if counts.get(name, 0) != before.get(name)}
            # The main script is always named, because a replay recognises the checkout by it.
            if news or (module is main and place.is_in_project() and place not in noted):
                notes.append({"python": place.path, "installed": place.installed, "literals": news})
        return notes
