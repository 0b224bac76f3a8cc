"""A request to compile one source."""

# No `from __future__ import annotations` here: with it, a NamedTuple adds milliseconds to every import.
import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from types import MappingProxyType
from typing import Any, NamedTuple

from ..base.files import stays_inside
from ..base.fingerprints import read_regular
from ..base.keys import VERBATIM_MARK, Description, Fields, digest, other_fields, tagged
from ..base.text import as_bytes, as_text, clean
from ..binary.kinds import Kind
from .choice import Choice
from .search import INCLUDE_DIR, NO_ROOT, NOWHERE, SOURCE_DIR, SPELLED_DIR, SYSTEM_DIR, WORKING_DIR, Search

# A CUDA toolkit include directory that a framework passed: its position among the roots (see `Search`), its kind and
# its path. In a recording the path is empty, which stands for the compiler's own directories.
ToolkitDir = tuple[int, str, str]


# A request as JSON, for workers and recordings. The source is sent separately.
RequestFields = dict[str, Any]


class Command(NamedTuple):
    """The additional key fields of a caller's own compiler command, which the launcher runs."""

    saved_source: str = ""  # the digest of the file on disk, if its byte-order mark or line ends differ from `source`
    module_path: str = ""  # the output path of a relocatable object, which decides the object's module id

    def key_words(self) -> tuple[str, ...]:
        """These fields as words, which follow the options in the key."""
        named = {"bytes": self.saved_source, "object": self.module_path}
        return tuple(f"({name})={value}" for name, value in named.items() if value)


@lru_cache(maxsize=256)  # a program's kernels mostly differ in their sources alone
def _tagged(*fields: tuple[str, tuple[str, ...]]) -> bytes:
    return tagged(**dict(fields))


def has_prefix_map(options: Sequence[str]) -> bool:
    return "-prefix-map=" in "".join(options)


def kernel_names(source: bytes) -> list[str]:
    """The kernel names that a simple scan of the text finds. They are used only in messages."""
    marks = ["__global__", *re.findall(r"#\s*define\s+(\w+)\s.*__global__\s*$", as_text(source[:65536]), re.MULTILINE)]
    qualifiers = r"(?:\s+(?:void\b|static\b|inline\b|__\w+__\s*\((?:[^()]|\([^()]*\))*\)))+"
    pattern = rf"\b(?:{'|'.join(marks)}){qualifiers}\s+(\w+)\s*\("
    code = re.sub(rb"(?s)//[^\n]*|/\*.*?(?:\*/|\Z)", b" ", source)
    return list(dict.fromkeys(name.decode() for name in re.findall(pattern.encode(), code)))


@lru_cache(maxsize=1024)
def one_copy(text: bytes) -> bytes:
    """Requests are kept for looking ahead, and many have the same headers. This gives them the same object."""
    return text


header_digest = lru_cache(maxsize=1024)(digest)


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
    return {name: one_copy(clean(headers[name], f"header {name}")) for name in sorted(headers)}


def _frozen(value: Any) -> Any:
    """`value` with its lists turned into tuples, recursively."""
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple)) else value


def _leads_to(directory: str, path: str, root: str) -> bool:
    return os.path.normpath(os.path.join(directory, path)) == os.path.normpath(root)


_NOT_IN_JSON = ("source", "choice", "command", "keys_prefixes_as_given")


class CompileRequest(NamedTuple):
    """Everything that is asked of one compile. Construct it with keyword arguments."""

    source: bytes
    name: str
    arch: str
    output: Kind
    choice: Choice
    relocatable: bool = False
    options: tuple[str, ...] = ()
    headers: Mapping[str, bytes] = MappingProxyType({})
    search: Search = NOWHERE
    expressions: tuple[str, ...] = ()
    host_compiler: str | None = None
    # Like the compiler, these directories belong to the machine. So they are not roots, and a hit does not need them.
    toolkit_dirs: tuple[ToolkitDir, ...] = ()
    command: Command | None = None  # only for the launcher
    # Only for a compile that was intercepted at NVRTC's C API: the caller's options, without paths and with `{}` in
    # place of the target.
    callers_options: tuple[str, ...] | None = None
    # For the same compiles: the caller's working directory, and how it spelled each root, by anchor. Paths in the
    # result depend on these, so a replay uses them wherever they still lead to the roots.
    directory: str = ""
    spelled: tuple[tuple[str, str], ...] = ()
    is_portable: bool = False  # the key leaves out the directories in the source's `#include` and `#line` paths
    keys_prefixes_as_given: bool = False  # the key has a -ffile-prefix-map as it is, even if it applies

    def replace(self, **changes: Any) -> "CompileRequest":
        return self._replace(**changes)

    def portable(self) -> "CompileRequest":
        """The request, with a key that is the same wherever the files that its source names are installed."""
        if b'"/' not in self.source and b"</" not in self.source:
            return self
        from .spelled_paths import has_spelled_paths, included_folders

        if not has_spelled_paths(self.source):
            return self
        return self.replace(is_portable=True, search=self.search.with_spelled_dirs(included_folders(self.source)))

    def with_paths_in_key(self) -> "CompileRequest":
        """Undoes `portable`."""
        return self.replace(is_portable=False, search=self.search.with_spelled_dirs([])) if self.is_portable else self

    def with_includes_following_roots(self) -> "CompileRequest":
        """After the roots have moved: the request with the absolute `#include` paths in its source updated to match."""
        from .spelled_paths import included_folders, with_included_folders

        roots = self.search.directories(SPELLED_DIR)
        fits = roots and len(roots) == len(included_folders(self.source))
        source = with_included_folders(self.source, roots) if fits else self.source
        return self.replace(source=source).with_paths_in_key().portable()

    def keyed_source(self) -> bytes:
        if not self.is_portable:
            return self.source
        from .spelled_paths import without_folders

        # No source has a NUL, so this cannot equal another request's source.
        return b"\0" + without_folders(self.source)

    def keyed_text(self) -> bytes:
        """All the user's text that is in the key."""
        return b"\n".join([self.keyed_source(), *map(as_bytes, self.options), *self.headers.values()])

    def hides_debug_information(self) -> bool:
        """Whether the result has debug information in LTO-IR, whose private compression hides the paths in it."""
        has_ltoir = self.output == Kind.LTOIR or any("lto" in option for option in self.options if option[:2] != "-D")
        return has_ltoir and not {"-G", "-lineinfo"}.isdisjoint(self.options)

    def _keyed_options(self) -> tuple[str, ...]:
        if self.command is not None:
            return f"({self.choice.backend})", *self.options, *self.command.key_words()
        if self.keys_prefixes_as_given or not has_prefix_map(self.options):
            return self.options
        from .spelled_paths import with_prefixes_applied

        paths = [*self.search.roots, *self.search.pre_include_paths()]
        return with_prefixes_applied(self.options, paths, self.search.directories(SYSTEM_DIR), self.source)

    def keyed_fields(self) -> Fields:
        """Everything besides the source that decides the result.

        Both the key and the description are made from this.
        """
        fields: Fields = {
            "compile1": (self.name, self.arch, self.output, str(self.relocatable)),
            "option": self._keyed_options(),
            "expression": self.expressions,
        }
        if self.headers or self.search.pre_includes:
            fields["header"] = tuple(
                part for name, text in self.headers.items() for part in (name, header_digest(text))
            )
            fields["pre_include"] = tuple(self._pre_includes())
        if self.choice.verbatim:
            fields["verbatim"] = (self.choice.backend,)
        if self.callers_options is not None:
            fields["callers"] = ("", *self.callers_options)
        return fields

    def key(self) -> str:
        return sha256(sha256(self.keyed_source()).digest() + _tagged(*self.keyed_fields().items())).hexdigest()

    def _pre_includes(self) -> list[str]:
        return [name if root == NO_ROOT else "/" + name for root, name in self.search.pre_includes]

    def working_directory(self) -> str:
        """For an intercepted compile: a directory from which the caller's paths lead to the roots, if any."""
        roots = self.search.anchors()
        spelled = {"w0": os.path.dirname(self.name)} | dict(self.spelled)
        relative = [(roots[at], path) for at, path in spelled.items() if at in roots and not os.path.isabs(path)]
        above = [root.removesuffix("/" + os.path.normpath(path)) for root, path in relative]
        for directory in filter(None, (self.directory, *above)):
            if all(_leads_to(directory, path, root) for root, path in relative):
                return directory
        return ""

    def callers_spellings(self) -> dict[str, str]:
        """For an intercepted compile: each root as the caller spelled it, if that leads to it, and else in full."""
        directory = self.working_directory()
        spellings = self.search.anchors()
        for anchor, path in ({"w0": os.path.dirname(self.name)} | dict(self.spelled)).items():
            if anchor in spellings and _leads_to(directory, path, spellings[anchor]):
                spellings[anchor] = path
        return spellings

    def shown_path(self) -> str:
        """What the compiler calls the source in its messages and in `__FILE__`."""
        if self.callers_options is not None:
            folder = self.callers_spellings().get("w0", os.path.dirname(self.name))
            is_as_named = folder == os.path.dirname(self.name) or not self.spelled  # older recordings have no spellings
            return self.name if is_as_named else os.path.join(folder, os.path.basename(self.name))
        return os.path.join(*self.search.directories(SOURCE_DIR), os.path.basename(self.name))

    def is_on_disk(self) -> bool:
        """Whether the source equals a file on disk that the compiler can `#include` by its path."""
        path = self.shown_path()
        if SOURCE_DIR not in self.search.kinds or self.headers or set(path) & set('"\\\n'):
            return False
        return (read_regular(path) or b"").removeprefix(b"\xef\xbb\xbf") == self.source

    def own_names(self) -> list[str]:
        """The file names of the source and its in-memory headers."""
        return [self.shown_path(), *self.headers]

    def spellings(self) -> dict[str, str]:
        """The folders whose paths could end up in the result, spelled as the compiler gets them.

        The keys are anchors (see watching/facts.py). `l0` is the folder in the first `#line` directive.
        """
        spellings = self.search.anchors()
        if WORKING_DIR in self.search.kinds:
            spellings["w0"] = os.path.dirname(self.shown_path())
        if self.callers_options is not None:
            spellings = self.callers_spellings() | {"c0": self.working_directory() or "/"}
        if self.is_portable:
            from .spelled_paths import line_folders

            folders = line_folders(self.source)
            spellings |= {f"l{folders.index(folder)}": folder for folder in set(folders)}
        return spellings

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
        fields = self.keyed_fields()
        name, arch, output, _ = map(str, fields.pop("compile1"))
        options = [*fields.pop("option"), *(f"-include={path.lstrip('/')}" for path in fields.pop("pre_include", ()))]
        if fields.pop("verbatim", None):
            options.append(VERBATIM_MARK)
        headers = fields.pop("header", ())
        return {
            "name": name,
            "arch": arch,
            "output": output,
            "kernels": kernel_names(self.source),
            "relocatable": self.relocatable,
            "source": digest(self.keyed_source())[:16],
            "options": options,
            "headers": {header: text[:16] for header, text in zip(headers[::2], headers[1::2], strict=True)},
            "expressions": list(fields.pop("expression")),
            "more": other_fields(fields),
        }

    def fields(self) -> RequestFields:
        fields = self._asdict()
        for name in _NOT_IN_JSON:
            del fields[name]
        return fields | {
            "backend": self.choice.backend,
            "verbatim": self.choice.verbatim,
            "headers": {name: as_text(text) for name, text in self.headers.items()},
            "search": (self.search.kinds, self.search.roots, self.search.pre_includes),
        }

    @classmethod
    def from_fields(cls, fields: RequestFields, source: bytes) -> "CompileRequest":
        """The inverse of `fields`.

        Unknown fields are ignored, and fields that an earlier release lacked get defaults.
        """
        known = {name: _frozen(fields[name]) for name in cls._fields if name in fields and name not in _NOT_IN_JSON}
        kinds, roots, pre_includes = known["search"]
        if known.get("callers_options") is None:
            headers = memory_headers(fields["headers"])
        else:  # an intercepted compile's are taken exactly as they are
            headers = {name: as_bytes(text) for name, text in fields["headers"].items()}
        known |= {
            "output": Kind(fields["output"]),
            "headers": headers,
            "search": Search(kinds, list(roots), list(pre_includes)),
        }
        return cls(source, choice=Choice.of(fields["backend"], verbatim=fields.get("verbatim", False)), **known)
