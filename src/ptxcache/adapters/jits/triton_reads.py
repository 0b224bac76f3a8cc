"""What a Triton kernel can read from Python while it is compiled.

Triton's key has a kernel's text and its bare globals, but not a value that is read as `module.NAME`. So we start at the
kernel, and follow every global and attribute whose name occurs in a function that we have reached. That finds too much
rather than too little.
"""

from __future__ import annotations

import enum
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType

from .own_code import is_own

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, enum.Enum)
_MOST_VALUES = 100_000


class TooMuch(Exception):
    """The kernel can reach more values than are worth comparing."""


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():  # as in `getattr(module, "NAME")`
            yield constant


def _package_of(value: object) -> str:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    owner = value if isinstance(value, (type, FunctionType)) else type(value)
    return str(owner.__module__).partition(".")[0]


class Reads:
    def __init__(self, roots: Iterable[object]) -> None:
        """Raises TooMuch."""
        self.values: dict[str, str] = {}  # by the way to each
        self.files: set[str] = set()  # the program's own files among those that were reached
        self._names: set[str] = set()
        roots = list(roots)
        # A function that is found late can name an attribute of a module that was found early.
        count = -1
        while count != len(self._names):
            count = len(self._names)
            self._seen: dict[int, object] = {}
            self.values = {}
            for number, root in enumerate(roots):
                self._visit(str(number), root)
        self.values |= {f"${name}": os.environ[name] for name in self._names if name in os.environ}

    def _visit(self, way: str, value: object) -> None:
        if len(self.values) > _MOST_VALUES:
            raise TooMuch
        if isinstance(value, _PLAIN):
            self.values[way] = repr(value)
        elif id(value) in self._seen:
            self.values[way] = f"the same as number {list(self._seen).index(id(value))}"
        else:
            self._seen[id(value)] = value
            self.values[way] = type(value).__name__
            for step, part in self._parts_of(way, value):
                self._visit(f"{way}.{step}", part)

    def _parts_of(self, way: str, value: object) -> Iterable[tuple[object, object]]:
        if isinstance(value, (set, frozenset)):
            return enumerate(sorted(value, key=repr))
        if isinstance(value, (list, tuple)):
            return enumerate(value)
        if isinstance(value, dict):
            return enumerate(value.items())
        if isinstance(value, MethodType):
            return enumerate((value.__func__, value.__self__))
        if isinstance(value, (ModuleType, type, FunctionType)):
            self.values[way] = getattr(value, "__qualname__", value.__name__)
        if _package_of(value) == "triton":
            return self._parts_of_tritons(way, value)
        if isinstance(value, FunctionType):
            return self._parts_of_function(value) if is_own(value.__code__.co_filename) else ()
        if isinstance(value, ModuleType):
            return self._parts_of_module(value)
        if _package_of(value) in ("numpy", "torch") and not isinstance(value, type):  # such as a dtype or a scalar
            self.values[way] = repr(value) if getattr(value, "shape", ()) == () else repr(getattr(value, "shape", ""))
            return ()
        return self._attributes(value)

    def _parts_of_tritons(self, way: str, value: object) -> Iterable[tuple[object, object]]:
        """Triton's own code is in its key. But its objects wrap the program's functions and values."""
        if isinstance(value, (ModuleType, type, FunctionType)):
            return ()
        function = getattr(value, "fn", None)
        if isinstance(function, FunctionType):
            return () if _package_of(function) == "triton" else self._parts_of_function(function)
        if function is not None:  # an autotuner
            return [("fn", function)]
        if type(value).__name__ in ("constexpr", "tuple"):
            return [(name, part) for name, part in vars(value).items() if name in ("value", "values")]
        if type(value).__name__.endswith("type"):
            self.values[way] = str(value)
        return ()

    def _parts_of_function(self, function: FunctionType) -> Iterator[tuple[object, object]]:
        code = function.__code__
        if is_own(code.co_filename):
            self.files.add(code.co_filename)
        names = sorted(set(_names_in(code)))
        self._names.update(names)
        yield from ((name, function.__globals__[name]) for name in names if name in function.__globals__)
        yield "defaults", function.__defaults__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                yield name, cell.cell_contents

    def _parts_of_module(self, module: ModuleType) -> Iterable[tuple[object, object]]:
        if _package_of(module) in sys.stdlib_module_names:
            return ()
        space: Mapping[str, object] = vars(module)
        if isinstance(path := space.get("__file__"), str) and is_own(path):
            self.files.add(path)
            return self._attributes(module)
        return [(name, space[name]) for name in sorted(self._names) if name in space]  # loads no lazy module

    def _attributes(self, value: object) -> list[tuple[object, object]]:
        found: list[tuple[object, object]] = []
        for name in sorted(self._names):
            with suppress(Exception):
                if not name.startswith("__"):
                    found.append((name, getattr(value, name)))
        return found
