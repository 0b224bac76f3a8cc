"""What a link is made of, from what callers hand in."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..binary.elf import Cubin, arch_of, kind_of, ptx_name
from ..errors import LinkError
from ..request import arch as archs
from ..request.compile import LinkInput, PathLike
from ..request.options import Flags, Options, split
from ..runtime.artifact import Artifact
from ..store.entry import Entry
from ..toolchain.discovery import find_library

Linkable = bytes | bytearray | memoryview | str | Artifact | os.PathLike[str]
_handed_out: dict[int, Entry] = {}
_REMEMBERED, _LARGEST_REMEMBERED = 32, 1 << 20


def hand_out(entry: Entry) -> bytes:
    """An entry's PTX. If these very bytes come back to be linked, they need not be read or hashed again."""
    if len(_handed_out) >= _REMEMBERED:
        _handed_out.clear()
    if len(entry.data) < _LARGEST_REMEMBERED:
        _handed_out[id(entry.data)] = entry
    return entry.data


def input_of(entry: Entry) -> LinkInput:
    meta = entry.meta
    return LinkInput(entry.data, meta["kind"], meta["arch"], meta["request"]["name"], meta["digest"])


def merged_names(entries: Iterable[Entry]) -> dict[str, str]:
    """The name expressions of a link's inputs, with their symbols."""
    names: dict[str, str] = {}
    for entry in entries:
        for expression, symbol in entry.meta["names"].items():
            if names.setdefault(expression, symbol) != symbol:
                raise LinkError(f"name expression {expression!r} means different things in two modules; rename one")
    return names


def link_input(item: Linkable, index: int, name: str | None = None) -> LinkInput:
    if (entry := _handed_out.pop(id(item), None)) is not None:
        return input_of(entry)
    if isinstance(item, bytes):
        data = item
    elif isinstance(item, Artifact):
        data, name = item.data, item._entry.meta["request"]["name"]
    elif isinstance(item, str):
        data = item.encode("utf-8", "replace")
    elif isinstance(item, (bytearray, memoryview)):
        data = bytes(item)
    elif isinstance(item, os.PathLike):
        name = os.path.basename(item)
        if os.path.exists(item) and not os.path.isfile(item):
            raise ValueError(f"{os.fspath(item)} is not a regular file")
        with open(item, "rb") as file:
            data = file.read()
    else:
        raise TypeError(f"module {index} must be PTX, a cubin, LTO-IR or an Artifact, not {type(item).__name__}")
    data = data.removeprefix(b"\xef\xbb\xbf")
    kind = kind_of(data)
    if kind == "ptx":
        data = data.rstrip(b"\0")
        name = name or ptx_name(data)
    name = name or f"module {index}"
    if kind is None or (kind == "ptx" and b"\0" in data):
        cure = "compile CUDA source with compile_to_ptx first" if b"__global__" in data or b"__device__" in data else ""
        start = f"it starts with {data[:24]!r}" if data else "it is empty"
        raise ValueError(f"{name} is not PTX, a relocatable cubin or LTO-IR: {cure or start}")
    try:
        arch = arch_of(data, kind)
        finished = kind == "cubin" and not Cubin(data).relocatable
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if finished:  # nvJitLink would report success and drop its kernels
        raise LinkError(
            f"{name} is a finished cubin, which cannot be linked; "
            f"compile it with relocatable=True, or open it with load_module"
        )
    return LinkInput(data, kind, arch, name)


class Linkage:
    """A link's options and libraries, with the paths resolved."""

    def __init__(
        self,
        options: tuple[str, ...],
        files: list[LinkInput],
        named: tuple[str, ...],
        arch: str | None = None,
    ) -> None:
        self.options, self.files, self.named, self.arch = options, files, named, arch

    @classmethod
    def of(cls, options: Options, libraries: PathLike | Iterable[PathLike], what: str = "options") -> Linkage:
        if options == () and libraries == ():
            return _NOTHING
        flags = Flags(split(options, what))
        if isinstance(libraries, (str, os.PathLike)):
            libraries = [libraries]
        files: list[LinkInput] = []
        named = []
        for library in (*libraries, *flags.libraries):
            if not isinstance(library, (str, os.PathLike)):
                raise TypeError(f"libraries must be names or paths, not {library!r}")
            text = os.fspath(library)
            is_path = library is not text or os.path.dirname(text) or os.path.splitext(text)[1]
            path = text if is_path else find_library(text, flags.library_dirs)
            if path is None:
                named.append(text)
            elif not os.path.isfile(path):
                raise LinkError(f"library {path} does not exist")
            else:
                with open(path, "rb") as file:
                    files.append(link_input(file.read(), len(files), os.path.basename(path)))
        return cls(flags.options, files, tuple(dict.fromkeys(named)), flags.arch)


_NOTHING = Linkage((), [], ())


def fit_target(arch: str | None, inputs: list[LinkInput], chosen: bool) -> str:
    """The link's target. One that the caller has not `chosen` adopts its inputs' suffix."""
    known = [item.arch for item in inputs if item.arch]
    arch = arch or max(known, key=archs.number, default=archs.FALLBACK_ARCH)
    for item_arch in dict.fromkeys(known):
        same_family = archs.number(item_arch) // 10 == archs.number(arch) // 10
        if not chosen and same_family and archs.suffix(arch) != "a" and archs.suffix(item_arch):
            arch = f"sm_{archs.number(arch)}{archs.suffix(item_arch)}"
        too_new = archs.number(item_arch) > archs.number(arch)
        if too_new or (archs.suffix(item_arch) == "a" and item_arch != arch):
            name = next(item.name for item in inputs if item.arch == item_arch)
            raise LinkError(
                f"{name} is compiled for {item_arch} and cannot be linked for {arch}; compile and link for one target"
            )
    return arch
