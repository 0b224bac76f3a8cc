"""What a Triton kernel can read from Python while it is compiled.

Triton's key has a kernel's text and its bare globals, but not a value that is read as `module.NAME`. So we start at the
kernel, and follow every global and attribute whose name occurs in a function that we have reached. That finds too much
rather than too little.
"""

from __future__ import annotations

import dis
import enum
import inspect
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from .own_code import is_own

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, enum.Enum)
_BUILT_IN_METHODS = (type(object.__init__), type(str.join), type(type.__dict__["__name__"]))
_MOST_VALUES = 100_000
# Where properties, decorators and partial functions keep what they call.
_WRAPPED = ("fget", "func", "__func__", "__wrapped__", "args", "keywords")
_LOOKUPS = (
    "__getattr__",
    "__getattribute__",
    "__getitem__",
    "__call__",
    "__iter__",
    "__index__",
    "__bool__",
    "__len__",
)


class TooMuch(Exception):
    """The kernel can reach values that we cannot compare. The argument says which."""


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():  # as in `getattr(module, "NAME")`
            yield constant


def _imports_in(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports_in(constant)


def _contents_of_array(value: Any) -> str:
    """Or of another of NumPy's or PyTorch's objects, such as a dtype."""
    if not hasattr(type(value), "tolist"):
        return repr(value)
    if math.prod(value.shape) > _MOST_VALUES or str(getattr(value, "device", "cpu")) != "cpu":
        raise TooMuch("it can reach a large array, or one on the GPU")
    return repr((value.dtype, value.tolist()))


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
            raise TooMuch("it can reach too many values")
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
        if inspect.isbuiltin(value) or isinstance(value, _BUILT_IN_METHODS):
            return ()
        if _package_of(value) == "triton":
            return self._parts_of_tritons(way, value)
        if isinstance(value, FunctionType):
            self._names.update(_names_in(value.__code__))  # a package's property reads attributes too
            return self._parts_of_function(value) if is_own(value.__code__.co_filename) else ()
        if isinstance(value, ModuleType):
            return self._parts_of_module(value)
        if _package_of(value) in ("numpy", "torch") and not isinstance(value, type):
            self.values[way] = _contents_of_array(value)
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
        for name in _imports_in(code):
            if name in sys.modules:
                yield name, sys.modules[name]
            elif name.partition(".")[0] not in (*sys.stdlib_module_names, "triton"):
                raise TooMuch(f"{function.__name__} imports a module that is not loaded yet")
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
        return [(name, space[name]) for name in (*sorted(self._names), "__getattr__") if name in space]

    def _attributes(self, value: object) -> list[tuple[object, object]]:
        """None of the program's code is run. For a property, its function is followed."""
        found: list[tuple[object, object]] = []
        names = [name for name in sorted(self._names) if not name.startswith("__")]
        for name in (*names, *_WRAPPED, *_LOOKUPS):
            with suppress(AttributeError):
                attribute = inspect.getattr_static(value, name)
                if isinstance(attribute, MemberDescriptorType) and not isinstance(value, type):  # a slot
                    attribute = attribute.__get__(value)
                found.append((name, attribute))
        return found
