"""Plain descriptions of work, and their keys. Nothing in a key says where things live."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from ..base.quick import sha256
from .options import Flags
from .source import clean

Json = dict[str, Any]
PathLike = str | os.PathLike[str]


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def _tagged(**fields: Iterable[str]) -> bytes:
    text = "".join([f"{tag}:{len(value)}:{value}" for tag, values in fields.items() for value in values])
    return text.encode("utf-8", "surrogatepass")


def key_of(**fields: Iterable[str]) -> str:
    """SHA-256 of tagged, length-prefixed fields. An empty field leaves no trace."""
    return sha256(_tagged(**fields)).hexdigest()


@lru_cache(maxsize=256)  # a program's kernels mostly differ in their sources alone
def _tagged_request(
    name: str, arch: str, output: str, relocatable: bool, options: tuple[str, ...], expressions: tuple[str, ...]
) -> bytes:
    return _tagged(compile1=(name, arch, output, str(relocatable)), option=options, expression=expressions)


def absolute(path: PathLike) -> str:
    """Like abspath, but `..` stays: after a symlink it is not the lexical parent."""
    path = os.fspath(path)
    if not isinstance(path, str):
        raise TypeError(f"a path must be a string or a Path, not {path!r}")
    if "\0" in path:
        raise ValueError(f"path {path!r} has a NUL character")
    return os.path.abspath(path) if ".." not in path else os.path.join(os.getcwd(), path).rstrip("/")


def stays_inside(path: str) -> bool:
    """Whether `path`, joined to a folder, names something in that folder on any system."""
    parts = path.replace("\\", "/").split("/")
    return bool(parts[0]) and ".." not in parts and "\0" not in path and path[1:2] != ":"


class Search:
    """Where a compile looks for headers, in order.

    Each root has a kind: `q` the source's own directory, `p` the directory of a pre-included
    file, `I` an include directory, `s` a system one. A pre-include is (root, name), with root -1
    if it is searched for like a quoted include.
    """

    __slots__ = ("kinds", "pre_includes", "roots")

    def __init__(self, kinds: str, roots: list[str], pre_includes: list[tuple[int, str]]) -> None:
        self.kinds, self.roots, self.pre_includes = kinds, roots, pre_includes

    @classmethod
    def of(cls, source_dir: str | None, include_dirs: Iterable[PathLike], flags: Flags) -> Search:
        found = [] if source_dir is None else [("q", source_dir)]
        pre_includes = []
        for path in flags.pre_includes:
            if os.path.isabs(path) or os.path.isfile(path):
                directory, name = os.path.split(absolute(path))
                pre_includes.append((len(found), name))
                found.append(("p", directory))
            else:
                pre_includes.append((-1, path))
        found += [("I", absolute(path)) for path in (*include_dirs, *flags.include_dirs)]
        found += [("s", absolute(path)) for path in flags.system_dirs]
        return cls("".join([kind for kind, _ in found]), [root for _, root in found], pre_includes)

    def directories(self, kinds: str) -> list[str]:
        return [root for kind, root in zip(self.kinds, self.roots, strict=True) if kind in kinds]

    def pre_include_paths(self) -> list[str]:
        return [name if root < 0 else os.path.join(self.roots[root], name) for root, name in self.pre_includes]

    def moved(self, roots: list[str]) -> Search:
        return Search(self.kinds, roots, self.pre_includes)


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
    """One source to compile. Never changed once made; `replace` makes another."""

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
    ) -> None:
        self.source, self.name, self.options, self.headers = source, name, options, headers
        self.search, self.arch, self.output, self.relocatable = search, arch, output, relocatable
        self.expressions, self.backend, self.host_compiler = expressions, backend, host_compiler

    def replace(self, **changes: Any) -> CompileRequest:
        return CompileRequest(**(vars(self) | changes))

    def key(self) -> str:
        """The source's digest, and then the other fields as `key_of` writes them."""
        rest = _tagged_request(self.name, self.arch, self.output, self.relocatable, self.options, self.expressions)
        if self.headers or self.search.pre_includes:
            headers = [part for name, text in self.headers.items() for part in (name, digest(text))]
            rest += _tagged(header=headers, pre_include=self._pre_includes())
        return sha256(sha256(self.source).digest() + rest).hexdigest()

    def _pre_includes(self) -> list[str]:
        return [name if root < 0 else "/" + name for root, name in self.search.pre_includes]

    def describe(self) -> Json:
        """The key's fields in a form that people can read and compare."""
        return {
            "name": self.name,
            "arch": self.arch,
            "output": self.output,
            "relocatable": self.relocatable,
            "source": digest(self.source)[:16],
            "options": [*self.options, *(f"-include={name.lstrip('/')}" for name in self._pre_includes())],
            "headers": {name: digest(text)[:16] for name, text in self.headers.items()},
            "expressions": list(self.expressions),
        }

    def to_json(self) -> Json:
        return vars(self) | {
            "source": self.source.decode("utf-8", "replace"),
            "headers": {name: text.decode() for name, text in self.headers.items()},
            "search": [self.search.kinds, self.search.roots, self.search.pre_includes],
        }

    @classmethod
    def from_json(cls, fields: Json) -> CompileRequest:
        kinds, roots, pre_includes = fields["search"]
        converted: Json = {
            "source": clean(fields["source"], fields["name"]),
            "options": tuple(fields["options"]),
            "headers": memory_headers(fields["headers"]),
            "search": Search(kinds, list(roots), [(root, name) for root, name in pre_includes]),
            "expressions": tuple(fields["expressions"]),
        }
        return cls(**(fields | converted))


class LinkInput:
    """PTX, a relocatable cubin, LTO-IR or a library. The name is for messages, not for the key."""

    __slots__ = ("arch", "data", "digest", "kind", "name")

    def __init__(self, data: bytes, kind: str, arch: str | None, name: str, known_digest: str = "") -> None:
        self.data, self.kind, self.arch, self.name = data, kind, arch, name
        self.digest = known_digest or digest(data)


class LinkRequest:
    """Inputs to link or, with `relocatable`, one PTX to assemble.

    `libraries` are the toolkit's, by name: a machine with no toolkit cannot know their contents.
    """

    def __init__(
        self,
        inputs: list[LinkInput],
        options: tuple[str, ...],
        libraries: tuple[str, ...],
        arch: str,
        backend: str = "auto",
        relocatable: bool = False,
    ) -> None:
        self.inputs, self.options, self.libraries = inputs, options, libraries
        self.arch, self.backend, self.relocatable = arch, backend, relocatable

    def replace(self, **changes: Any) -> LinkRequest:
        return LinkRequest(**(vars(self) | changes))

    def key(self) -> str:
        return key_of(
            link1=(self.arch, str(self.relocatable)),
            input=[item.digest for item in self.inputs],
            option=self.options,
            library=self.libraries,
        )

    def labels(self) -> list[str]:
        """The inputs' names, numbered where they would be alike."""
        names = [item.name for item in self.inputs]
        return [name if names.count(name) == 1 else f"module {index} ({name})" for index, name in enumerate(names)]

    def describe(self) -> Json:
        return {
            "name": " + ".join(item.name for item in self.inputs),
            "arch": self.arch,
            "output": "assembly" if self.relocatable else "link",
            "source": key_of(input=[item.digest for item in self.inputs])[:16],
            "inputs": [[name, i.kind, i.digest[:16]] for name, i in zip(self.labels(), self.inputs, strict=True)],
            "options": [*self.options, *(f"-l{name}" for name in self.libraries)],
        }
