"""A request to compile one source."""

# No `from __future__ import annotations` here: with it, a TypedDict adds milliseconds to every import.
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any, NotRequired, TypedDict

from ..base.files import stays_inside
from .keys import Description, digest, tagged
from .search import INCLUDE_DIR, NO_ROOT, SOURCE_DIR, SYSTEM_DIR, Search
from .source import as_bytes, as_text, clean, kernel_names

DEFAULT_NAME = "kernel.cu"


# An include directory of the toolkit's that a framework named: how many roots come before it, its kind and its path.
# In a recording the path is empty, and stands for the compiler's own directories.
ToolkitDir = tuple[int, str, str]


class RequestFields(TypedDict):
    """A request as JSON, for workers and recordings. The source travels beside it."""

    name: str
    options: list[str]
    headers: dict[str, str]
    search: tuple[str, list[str], list[tuple[int, str]]]
    arch: str
    output: str
    relocatable: bool
    expressions: list[str]
    backend: str
    host_compiler: str | None
    verbatim: NotRequired[bool]
    toolkit_dirs: NotRequired[list[ToolkitDir]]


@lru_cache(maxsize=256)  # a program's kernels mostly differ in their sources alone
def _tagged_fields(
    name: str, arch: str, output: str, relocatable: bool, options: tuple[str, ...], expressions: tuple[str, ...]
) -> bytes:
    return tagged(compile1=(name, arch, output, str(relocatable)), option=options, expression=expressions)


def memory_headers(headers: Mapping[str, str] | None) -> dict[str, bytes]:
    if headers is None:
        return {}
    if not isinstance(headers, Mapping):
        raise TypeError(f"headers must map include names to text, not be a {type(headers).__name__}")
    for name, text in headers.items():
        if not isinstance(name, str) or not isinstance(text, (str, bytes)):
            raise TypeError(f"headers must map include names to text; {name!r} has a {type(text).__name__}")
        if not stays_inside(name) or os.path.basename(name) in ("", "."):
            raise ValueError(f"header name {name!r} must be a relative file name with no '..'")
    return {name: clean(headers[name], f"header {name}") for name in sorted(headers)}


class CompileRequest:
    """Never changed once made; `replace` makes another."""

    def __init__(
        self,
        source: bytes,
        name: str,
        options: tuple[str, ...],
        headers: dict[str, bytes],
        search: Search,
        arch: str,
        output: str,
        relocatable: bool,
        expressions: tuple[str, ...] = (),
        backend: str = "auto",
        host_compiler: str | None = None,
        verbatim: bool = False,
        toolkit_dirs: tuple[ToolkitDir, ...] = (),
    ) -> None:
        self.source = source
        self.name = name
        self.options = options
        self.headers = headers
        self.search = search
        self.arch = arch
        self.output = output
        self.relocatable = relocatable
        self.expressions = expressions
        self.backend = backend
        self.host_compiler = host_compiler
        # The compiler is run as a framework would run it, with nothing of ours added.
        self.verbatim = verbatim
        # These belong to this machine, like the compiler, so they are no roots, and a hit does not need them.
        self.toolkit_dirs = toolkit_dirs

    def replace(self, **changes: Any) -> "CompileRequest":
        return CompileRequest(**(vars(self) | changes))

    def key(self) -> str:
        fields = _tagged_fields(self.name, self.arch, self.output, self.relocatable, self.options, self.expressions)
        if self.headers or self.search.pre_includes:
            headers = [part for name, text in self.headers.items() for part in (name, digest(text))]
            fields += tagged(header=headers, pre_include=self._pre_includes())
        if self.verbatim:
            fields += tagged(verbatim=[self.backend])
        return sha256(sha256(self.source).digest() + fields).hexdigest()

    def _pre_includes(self) -> list[str]:
        return [name if root == NO_ROOT else "/" + name for root, name in self.search.pre_includes]

    def shown_path(self) -> str:
        """What the compiler calls the source in its messages and in `__FILE__`."""
        return os.path.join(*self.search.directories(SOURCE_DIR), os.path.basename(self.name))

    def toolkit_folders(self) -> tuple[str, ...]:
        return tuple(folder for _, _, folder in self.toolkit_dirs if folder)

    def roots_behind_toolkit(self) -> int:
        """How many of the user's include directories the framework put after the toolkit's."""
        if not self.toolkit_dirs:
            return 0
        return self.search.kinds[self.toolkit_dirs[0][0] :].count(INCLUDE_DIR)

    def include_path(self, own_toolkit: Sequence[str]) -> list[tuple[str, str]]:
        """The kind and path of each include directory, in order, with the toolkit's in their places."""
        path = list(zip(self.search.kinds, self.search.roots, strict=True))
        for place, kind, folder in reversed(self.toolkit_dirs):
            path[place:place] = [(kind, each) for each in ([folder] if folder else own_toolkit)]
        return [(kind, folder) for kind, folder in path if kind in (INCLUDE_DIR, SYSTEM_DIR)]

    def describe(self) -> Description:
        options = [*self.options, *(f"-include={name.lstrip('/')}" for name in self._pre_includes())]
        if self.verbatim:
            options.append("(verbatim)")
        return {
            "name": self.name,
            "arch": self.arch,
            "output": self.output,
            "kernels": kernel_names(self.source),
            "relocatable": self.relocatable,
            "source": digest(self.source)[:16],
            "options": options,
            "headers": {name: digest(text)[:16] for name, text in self.headers.items()},
            "expressions": list(self.expressions),
        }

    def fields(self) -> RequestFields:
        return {
            "name": self.name,
            "options": list(self.options),
            "headers": {name: as_text(text) for name, text in self.headers.items()},
            "search": (self.search.kinds, self.search.roots, self.search.pre_includes),
            "arch": self.arch,
            "output": self.output,
            "relocatable": self.relocatable,
            "expressions": list(self.expressions),
            "backend": self.backend,
            "host_compiler": self.host_compiler,
            "verbatim": self.verbatim,
            "toolkit_dirs": list(self.toolkit_dirs),
        }

    @classmethod
    def from_fields(cls, fields: RequestFields, source: bytes) -> "CompileRequest":
        kinds, roots, pre_includes = fields["search"]
        return cls(
            source,
            fields["name"],
            tuple(fields["options"]),
            memory_headers(fields["headers"]),
            Search(kinds, list(roots), [(root, name) for root, name in pre_includes]),
            fields["arch"],
            fields["output"],
            fields["relocatable"],
            tuple(fields["expressions"]),
            fields["backend"],
            fields["host_compiler"],
            fields.get("verbatim", False),
            tuple((place, kind, folder) for place, kind, folder in fields.get("toolkit_dirs", ())),
        )

    def as_first_release_read_it(self) -> "CompileRequest":
        """The request under whose key 0.1.0 stored this compile. It took any file that is not UTF-8 for Latin-1."""

        def transcoded(data: bytes) -> bytes:
            is_utf8 = as_bytes(data.decode(errors="ignore")) == data
            return data if is_utf8 else data.decode("latin-1").encode()

        headers = {name: transcoded(text) for name, text in self.headers.items()}
        return self.replace(source=transcoded(self.source), headers=headers)
