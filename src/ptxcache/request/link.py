"""A request to link, and what it is made of."""

# No `from __future__ import annotations` here: with it, a NamedTuple adds milliseconds to every import.
import os
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..base.keys import ASSEMBLY, LINK, Description, Fields, digest, key_of, other_fields
from ..binary.kinds import Kind, arch_of, kind_of
from ..binary.ptx import name_in
from ..errors import LinkError
from . import arch as archs
from .choice import Choice


class LinkInput:
    """PTX, a relocatable cubin, LTO-IR, a fatbin, an object or a library. The name is only for messages."""

    __slots__ = ("arch", "data", "digest", "kind", "name", "options")

    def __init__(
        self,
        data: bytes,
        kind: Kind,
        arch: str | None,
        name: str,
        known_digest: str = "",
        options: tuple[str, ...] = (),
    ) -> None:
        self.data = data
        self.kind = kind
        self.arch = arch
        self.name = name
        self.digest = known_digest or digest(data)
        # For LTO-IR, the options of its compile that the link needs. PTX carries its own in a comment.
        self.options = options

    @classmethod
    def verbatim(cls, data: bytes, name: str) -> "LinkInput":
        """An input of an intercepted nvJitLink call, without the checks that `of` makes.

        PTX is made to end in exactly one NUL, as NVRTC's output does, so that its digest matches that of the compile
        that made it.
        """
        kind = kind_of(data)
        if kind is None:
            raise ValueError(f"{name} is no compiled code that ptxcache knows")
        return cls(data.rstrip(b"\0") + b"\0" if kind is Kind.PTX else data, kind, arch_of(data, kind), name)

    @classmethod
    def of(cls, data: bytes, name: str | None, index: int = 0) -> "LinkInput":
        """Detect the kind of `data`, and check that it can be linked. `index` is its position in the caller's list."""
        data = data.removeprefix(b"\xef\xbb\xbf")
        kind = kind_of(data)
        if kind == Kind.PTX:
            data = data.rstrip(b"\0")
            name = name or name_in(data)
        name = name or f"module {index}"
        if kind is None or (kind == Kind.PTX and b"\0" in data):
            raise ValueError(f"{name} is not PTX, a relocatable cubin or LTO-IR: {_what_it_is(data)}")
        try:
            arch = arch_of(data, kind)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        if kind == Kind.CUBIN:
            from ..binary.elf import Cubin

            if not Cubin(data).relocatable:  # nvJitLink would report success and drop its kernels
                cure = "compile it with relocatable=True, or open it with load_module"
                raise LinkError(f"{name} is a finished cubin, which cannot be linked; {cure}")
        return cls(data, kind, arch, name)


def _what_it_is(data: bytes) -> str:
    if b"__global__" in data or b"__device__" in data:
        return "compile CUDA source with compile_to_ptx first"
    return f"it starts with {data[:24]!r}" if data else "it is empty"


class LinkExtras:
    """What a link takes besides its modules: options, library files, and the toolkit's libraries by name."""

    def __init__(
        self,
        options: tuple[str, ...] = (),
        files: Iterable[LinkInput] = (),
        libraries: tuple[str, ...] = (),
        arch: str | None = None,
    ) -> None:
        self.options = options
        self.files = list(files)
        self.libraries = libraries
        self.arch = arch  # if the options name one


class LinkRequest(NamedTuple):
    """Inputs to link or, with `relocatable`, one PTX to assemble."""

    inputs: list[LinkInput]
    options: tuple[str, ...]
    libraries: tuple[str, ...]  # toolkit libraries go by name, because a machine with no toolkit cannot hash them
    arch: str
    choice: Choice = Choice.AUTO
    relocatable: bool = False

    def replace(self, **changes: Any) -> "LinkRequest":
        return self._replace(**changes)

    def keyed_fields(self) -> Fields:
        """Everything that decides the result. Both the key and the description are made from this."""
        carriers = () if self.choice.verbatim else self.inputs  # a verbatim link inherits no options
        return {
            "link1": (self.arch, str(self.relocatable)),
            "input": [item.digest for item in self.inputs],
            "option": self.options,
            "library": self.libraries,
            "input_option": [f"{item.digest} {option}" for item in carriers for option in item.options],
            "verbatim": [self.choice.backend] if self.choice.verbatim else (),
        }

    def key(self) -> str:
        return key_of(**self.keyed_fields())

    def labels(self) -> list[str]:
        """The inputs' names, numbered where they would be alike."""
        names = [item.name for item in self.inputs]
        counts = Counter(names)
        return [name if counts[name] == 1 else f"module {index} ({name})" for index, name in enumerate(names)]

    def describe(self) -> Description:
        fields = self.keyed_fields()
        arch, _ = fields.pop("link1")
        labelled = zip(self.labels(), self.inputs, strict=True)
        return {
            "name": " + ".join(item.name for item in self.inputs),
            "arch": arch,
            "output": ASSEMBLY if self.relocatable else LINK,
            "source": key_of(input=fields.pop("input"))[:16],
            "inputs": [[label, item.kind.value, item.digest[:16]] for label, item in labelled],
            "options": [*fields.pop("option"), *(f"-l{name}" for name in fields.pop("library"))],
            "more": other_fields(fields),
        }


def find_library(name: str, directories: Iterable[str]) -> str | None:
    paths = [os.path.join(folder, file) for folder in directories for file in (f"lib{name}.a", f"{name}.lib")]
    return next(filter(os.path.isfile, paths), None)


def fit_target(arch: str | None, inputs: list[LinkInput], chosen: bool) -> str:
    """The link's target, checked against the inputs' targets.

    Unless the caller has `chosen` the target, it takes on the `a` or `f` suffix of the inputs.
    """
    known = [item.arch for item in inputs if item.arch]
    arch = arch or max(known, key=archs.number, default=archs.FALLBACK_ARCH)
    for item_arch in dict.fromkeys(known):
        if item_arch == arch:
            continue
        same_major = archs.number(item_arch) // 10 == archs.number(arch) // 10
        if not chosen and same_major and archs.suffix(arch) != "a" and archs.suffix(item_arch):
            arch = f"sm_{archs.number(arch)}{archs.suffix(item_arch)}"
        too_new = archs.number(item_arch) > archs.number(arch)
        if too_new or (archs.suffix(item_arch) == "a" and item_arch != arch):
            name = next(item.name for item in inputs if item.arch == item_arch)
            raise LinkError(
                f"{name} is compiled for {item_arch} and cannot be linked for {arch}; compile and link for one target"
            )
    return arch
