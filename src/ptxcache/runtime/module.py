"""A linked image, and the kernels in it."""

from __future__ import annotations

import os
import threading
from typing import Any

from ..base.files import PathLike, write_file
from ..base.keys import digest
from ..binary.kinds import Kind, kind_of
from ..errors import DeviceError, KernelNotFoundError
from ..request.arch import runs_on
from ..store.entry import MAGIC, BadEntry, Entry
from .context import current_context, keep_until_safe, pycuda_driver

_LISTED = 30


def find_symbol(name: str, symbols: dict[str, str], expressions: dict[str, str], what: str) -> str:
    """Resolve `name` to a symbol. It is tried as an exact symbol, then as a name expression, then as a C++ name."""
    if not isinstance(name, str):
        raise TypeError(f"a {what}'s name must be a string, not {name!r}")
    if name in symbols and f"{name}#2" not in symbols:
        return name
    wanted = name.replace(" ", "").lstrip("&")
    for expression, symbol in expressions.items():
        if expression.replace(" ", "").lstrip("&") == wanted and symbol in symbols and f"{symbol}#2" not in symbols:
            return symbol
    from ..binary.symbols import matching, readable_names

    found = matching(wanted, symbols)
    if len(found) == 1:
        return found[0]
    if found:
        choices = readable_names({symbol: symbols[symbol] for symbol in found})
        cure = ". Several modules have a `static` one; rename it" if len(set(choices)) < len(choices) else ""
        raise KernelNotFoundError(f"{name!r} could mean any of: {'; '.join(choices)}{cure}")
    names = readable_names(symbols)
    listed = ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED} more" if names[_LISTED:] else "")
    hint = " A template needs name_expressions." if "<" in name or not names else ""
    raise KernelNotFoundError(f"no {what} {name!r} in this module. Its {what}s: {listed or 'none'}.{hint}")


class Module:
    """A cubin. It is loaded on first use, once in each context, with globals of its own."""

    def __init__(self, entry: Entry, hit: bool, names: dict[str, str] | None = None) -> None:
        record = self._record = entry.record
        self.image: bytes = entry.data
        self.arch: str = record["arch"]
        self.log: str = record["log"]
        self.key: str = record["key"]
        self.hit = hit
        self._names: dict[str, str] = names or record["names"]
        self._loaded: dict[int, tuple[Any, Any]] = {}
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<ptxcache.Module for {self.arch}: {', '.join(self.kernels[:_LISTED])}>"

    def __reduce__(self) -> tuple[object, ...]:
        return open_module, (self._saved(), "the copy")

    @property
    def kernels(self) -> list[str]:
        """The kernels' names, as `get_function` takes them."""
        from ..binary.symbols import readable_names

        return readable_names(self._record["kernels"])

    def get_function(self, name: str) -> Any:
        """A fresh `pycuda.driver.Function`."""
        symbol = find_symbol(name, self._record["kernels"], self._names, "kernel")
        return self._load().get_function(symbol)

    def get_global(self, name: str) -> tuple[int, int]:
        """The address and size in bytes of a `__device__` or `__constant__` variable."""
        symbol = find_symbol(name, self._record["variables"], self._names, "variable")
        found: tuple[int, int] = self._load().get_global(symbol)
        return found

    def save(self, path: PathLike) -> None:
        """Write the image with its names and a checksum, for `load_module`."""
        write_file(os.path.abspath(path), self._saved())

    def _saved(self) -> bytes:
        record = self._record.copy()
        record["names"] = self._names
        record["parts"] = []
        record.pop("compressed", None)
        return Entry(record, self.image).for_sharing().encode()

    def _load(self) -> Any:
        driver = pycuda_driver()
        context, identity = current_context(driver)
        with self._lock:
            if identity not in self._loaded:
                self._loaded[identity] = context, load_image(driver, self.image, self.arch)
                keep_until_safe(*self._loaded[identity])
            return self._loaded[identity][1]


def load_image(driver: Any, image: bytes, arch: str) -> Any:
    try:
        return driver.module_from_buffer(image)
    except driver.Error as error:
        device = driver.Context.get_device()
        own = "sm_{}{}".format(*device.compute_capability())
        if not runs_on(arch, own):
            raise DeviceError(
                f"this module is built for {arch}, but the GPU ({device.name()}) is {own}; build it with arch='{own}'"
            ) from None
        raise DeviceError(
            f"the driver cannot load this {arch} module ({error}); is it older than the CUDA that built it?"
        ) from None


def kernels_of_module(module: Module) -> dict[str, str]:
    """Each kernel's symbol and demangled name, for the rest of ptxcache."""
    return module._record["kernels"]  # noqa: SLF001


def _entry_for_cubin(data: bytes) -> Entry:
    from ..binary.elf import Cubin
    from ..binary.symbols import kernels_of, variables_of

    arch = Cubin(data).arch
    return Entry(
        {
            "key": digest(data),
            "kind": Kind.CUBIN.value,
            "arch": arch,
            "log": "",
            "request": {"name": "", "arch": arch, "output": Kind.CUBIN, "source": "", "options": []},
            "parts": [],
            "names": {},
            "kernels": kernels_of(data, Kind.CUBIN),
            "variables": variables_of(data, Kind.CUBIN),
        },
        data,
    )


def open_module(data: bytes, what: str) -> Module:
    """A saved module, or a bare cubin."""
    try:
        saved = Entry.decode(data) if data.startswith(MAGIC) else None
    except BadEntry as problem:
        raise ValueError(f"cannot open {what}: {problem}") from None
    image = data if saved is None else saved.data
    kind = kind_of(image)
    is_saved_module = saved is not None and not saved.record["parts"]  # only `Module.save` writes no steps
    is_for_a_newer_gpu = kind == Kind.PTX and is_saved_module
    if kind != Kind.CUBIN and not is_for_a_newer_gpu:
        cure = "link it with link_modules" if kind else f"it starts with {image[:16]!r}"
        raise ValueError(f"{what} is not a saved module or a cubin; {cure}")
    try:
        return Module(saved or _entry_for_cubin(image), hit=True)
    except ValueError as error:
        raise ValueError(f"cannot open {what}: {error}") from None


def function_of_foreign(module: Any, name: str) -> Any:
    """Get a kernel from a PyCUDA module. C++ names work only for the modules that our PyCUDA drop-in made."""
    if not hasattr(module, "get_function"):
        raise TypeError(
            f"module must be a ptxcache.Module or a PyCUDA module, not {type(module).__name__}; call link_modules first"
        )
    if not isinstance(name, str):
        raise TypeError(f"a kernel's name must be a string, not {name!r}")
    if symbols := getattr(module, "ptxcache_kernels", None):
        name = find_symbol(name, symbols, {}, "kernel")
    try:
        return module.get_function(name)
    except pycuda_driver().LogicError as error:
        raise KernelNotFoundError(
            f'no kernel {name!r} in this PyCUDA module ({error}); it knows only exact symbols, so use extern "C"'
        ) from None
