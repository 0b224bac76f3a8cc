"""From a caller's arguments to compile requests."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache

from ..base import log
from ..base.config import NO_TOOLKIT, Settings
from ..base.files import PathLike, absolute, list_folder
from ..base.keys import DEFAULT_NAME
from ..base.text import clean, read_source
from ..binary.kinds import Kind
from ..request import options
from ..request.arch import FALLBACK_ARCH, Arch, parse_arch, virtual
from ..request.choice import Choice, parse_backend
from ..request.compile import CompileRequest, ToolkitDir, memory_headers
from ..request.options import Options
from ..request.search import NOWHERE, Search
from ..runtime.device import detect_arch

Source = str | bytes | os.PathLike[str]


@lru_cache(maxsize=1)
def _from_environment(now: Settings) -> tuple[str | None, Choice]:
    """The target and the backend that the variables name."""
    arch = None if now.arch in (None, "native") else parse_arch(now.arch, "PTXCACHE_ARCH")
    return arch, parse_backend(now.backend, "PTXCACHE_BACKEND")


def target(arch: Arch | None, from_options: str | None, now: Settings) -> tuple[str | None, bool]:
    """The target, or None if there is none, and whether it comes from detecting the GPU."""
    if arch is not None and arch != "native":
        return parse_arch(arch), False
    if named := from_options or _from_environment(now)[0]:
        return named, False
    return detect_arch(), True


def choice_of(backend: str | None, now: Settings, *, verbatim: bool = False) -> Choice:
    """What a call's `backend` and `verbatim` mean."""
    choice = _from_environment(now)[1] if backend is None else parse_backend(backend)
    if not verbatim:
        return choice
    if backend is None or not choice.is_named:
        raise ValueError("verbatim=True needs the compiler's name: backend='nvcc' or 'nvrtc'")
    return Choice.of(choice.backend, verbatim=True)


def expressions_of(names: str | Iterable[str]) -> tuple[str, ...]:
    found = (names,) if isinstance(names, str) else tuple(names)
    for name in found:
        if not isinstance(name, str):
            raise TypeError(f"name_expressions must be strings, not {name!r}")
        if not name.strip() or not name.isprintable():
            raise ValueError(f"name expression {name!r} must be C++ on one line, like 'fill<float>'")
    return tuple(sorted(set(found))) if found else ()


def _check_name(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}")
    if not name.isprintable() or os.path.basename(name) in ("", ".", "..") or len(name) > 250:
        raise ValueError(f"name must be a file name like 'kernel.cu', not {name!r}")


@lru_cache(maxsize=256)
def _is_toolkit(directory: str) -> bool:
    """Whether an include directory has the runtime's library beside it, as a CUDA toolkit's own does."""
    if os.path.basename(directory.rstrip("/")) == "cccl":
        directory = os.path.dirname(directory.rstrip("/"))
    libraries = [name for folder in ("lib", "lib64") for name in list_folder(f"{directory}/../{folder}")]
    has_libcudart = any(name.startswith("libcudart") for name in libraries)
    has_runtime = has_libcudart and os.path.isfile(f"{directory}/cuda_runtime.h")
    return has_runtime or directory.startswith(NO_TOOLKIT)


def split_off_toolkit(search: Search) -> tuple[Search, tuple[ToolkitDir, ...]]:
    """Set apart the toolkit's include directories, which frameworks pass, so that a hit needs no toolkit."""
    kinds = ""
    roots: list[str] = []
    toolkit = []
    # Pre-includes' directories come first, so their numbers stay as they are.
    for kind, root in zip(search.kinds, search.roots, strict=True):
        if kind in "Is" and _is_toolkit(root):
            toolkit.append((len(roots), kind, root))
        else:
            kinds += kind
            roots.append(root)
    return Search(kinds, roots, search.pre_includes), tuple(toolkit)


class SharedArguments:
    """The arguments that all the sources of one call share."""

    def __init__(
        self,
        now: Settings,
        words: Options = (),
        include_dirs: PathLike | Iterable[PathLike] = (),
        headers: Mapping[str, str] | None = None,
        arch: Arch | None = None,
        *,
        choice: Choice,
    ) -> None:
        self.choice = choice
        self.sees_working_dir = True  # False for a framework that gives NVRTC a name in a temporary directory
        self.flags = options.parse(words, now, as_nvrtc_reads_them=choice is Choice.VERBATIM_NVRTC)
        self.include_dirs: tuple[PathLike, ...] = ()
        if include_dirs != ():
            self.include_dirs = (include_dirs,) if isinstance(include_dirs, (str, os.PathLike)) else tuple(include_dirs)
        self.headers = memory_headers(headers)
        named = self.flags.arch
        if choice.verbatim and named is None:  # a fatbin for several GPUs must not depend on the one that is here
            named = self.flags.oldest_code
        found, self.detected = target(arch, named, now)
        if found is None:
            cure = "pass arch= or set PTXCACHE_ARCH to choose"
            log.warn_once("target", f"no GPU found, so compiling for {FALLBACK_ARCH}; {cure}")
        self.arch = found or FALLBACK_ARCH

    def _options_for(self, output: Kind) -> tuple[str, ...]:
        flags = self.flags
        if output != Kind.FATBIN or not flags.codes:
            return flags.options
        # In a fatbin, -arch is one more target beside those of -gencode, or the one that -code builds on.
        named = flags.named_arch
        if named is None or (named == self.arch and flags.codes[0].startswith("-code=")):
            return (*flags.options, *flags.codes)
        has_code = any(code.startswith("-code=") for code in flags.codes)
        return (*flags.options, f"-arch={virtual(named) if has_code else named}", *flags.codes)

    def request(
        self,
        source: Source,
        name: str,
        output: Kind,
        expressions: tuple[str, ...] = (),
        *,
        relocatable: bool | None = None,
    ) -> CompileRequest:
        flags = self.flags
        folder = None
        if name is not DEFAULT_NAME:
            _check_name(name)
        if isinstance(source, (str, bytes)):
            text = clean(source, name)
            if text.endswith((b".cu", b".cuh")) and not any(mark in text for mark in (b"\n", b";", b"//")):
                cure = f"pass pathlib.Path({source!r}) to compile a file"
                raise ValueError(f"source {source!r} looks like a file name; {cure}")
        elif isinstance(source, os.PathLike):
            path = absolute(source)
            text = read_source(path)
            folder = os.path.dirname(path)
            if name == DEFAULT_NAME:
                name = os.path.basename(path)
        else:
            raise TypeError(f"a source must be text or a Path, not {type(source).__name__}")
        search = NOWHERE
        if folder or self.include_dirs or flags.include_dirs or flags.system_dirs or flags.pre_includes:
            search = Search.of(folder, self.include_dirs, flags)
        toolkit: tuple[ToolkitDir, ...] = ()
        if self.choice.verbatim:
            search, toolkit = split_off_toolkit(search)
            # NVRTC looks beside the program's name, which for a bare name is the working directory.
            if self.choice is Choice.VERBATIM_NVRTC and folder is None and self.sees_working_dir:
                search = search.with_working_dir(absolute(os.path.dirname(name) or os.curdir))
        if relocatable is None:
            by_default = output in (Kind.PTX, Kind.LTOIR) and not self.choice.verbatim
            relocatable = by_default if flags.relocatable is None else flags.relocatable
        return CompileRequest(
            source=text,
            name=name,
            arch=self.arch,
            output=output,
            choice=self.choice,
            relocatable=bool(relocatable),
            options=self._options_for(output),
            headers=self.headers,
            search=search,
            expressions=expressions,
            host_compiler=flags.host_compiler,
            toolkit_dirs=toolkit,
        ).portable()
