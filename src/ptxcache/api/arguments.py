"""From a caller's arguments to requests."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ..base import log
from ..base.config import Settings, parse_backend
from ..request import options
from ..request.arch import FALLBACK_ARCH, Arch, parse_arch
from ..request.compile import CompileRequest, PathLike, Search, absolute, memory_headers
from ..request.options import Flags, Options
from ..request.source import clean, read_source
from ..runtime.device import detect_arch

Source = str | bytes | os.PathLike[str]
DEFAULT_NAME = "kernel.cu"
_NOWHERE = Search("", [], [])


def target(arch: Arch | None, from_options: str | None, now: Settings) -> tuple[str | None, bool]:
    """The target if anything names one, and whether it was the GPU that did."""
    if arch is not None and arch != "native":
        return parse_arch(arch), False
    if named := from_options or now.arch:
        return named, False
    return detect_arch(now), True


def backend_of(backend: str | None, now: Settings) -> str:
    return now.backend if backend is None else parse_backend(backend)


def expressions_of(names: str | Iterable[str]) -> tuple[str, ...]:
    found = (names,) if isinstance(names, str) else tuple(names)
    for name in found:
        if not isinstance(name, str):
            raise TypeError(f"name_expressions must be strings, not {name!r}")
        if not name.strip() or not name.isprintable():
            raise ValueError(f"name expression {name!r} must be C++ on one line, like 'fill<float>'")
    return tuple(sorted(set(found))) if found else ()


class Compilation:
    """The arguments that all the sources of one call share."""

    def __init__(
        self,
        now: Settings,
        words: Options = (),
        include_dirs: PathLike | Iterable[PathLike] = (),
        headers: Mapping[str, str] | None = None,
        arch: Arch | None = None,
        backend: str | None = None,
    ) -> None:
        self.flags: Flags = options.parse(words, now)
        one = include_dirs != () and isinstance(include_dirs, (str, os.PathLike))
        self.include_dirs: tuple[Any, ...] = (include_dirs,) if one else tuple(include_dirs)  # type: ignore[arg-type]
        self.headers = memory_headers(headers)
        self.backend = backend_of(backend, now)
        found, self.detected = target(arch, self.flags.arch, now)
        if found is None:
            log.warn_once(
                "target",
                f"no GPU found, so compiling for {FALLBACK_ARCH}; pass arch= or set PTXCACHE_ARCH to choose",
            )
        self.arch = found or FALLBACK_ARCH

    def request(
        self,
        source: Source,
        name: str,
        output: str,
        relocatable: bool | None,
        expressions: tuple[str, ...] = (),
    ) -> CompileRequest:
        flags, folder = self.flags, None
        if name is not DEFAULT_NAME:
            if not isinstance(name, str):
                raise TypeError(f"name must be a string, not {name!r}")
            if not name.isprintable() or os.path.basename(name) in ("", ".", "..") or len(name) > 250:
                raise ValueError(f"name must be a file name like 'kernel.cu', not {name!r}")
        if isinstance(source, (str, bytes)):
            text = clean(source, name)
            if text.endswith((b".cu", b".cuh")) and not any(mark in text for mark in (b"\n", b";", b"//")):
                raise ValueError(
                    f"source {source!r} looks like a file name; pass pathlib.Path({source!r}) to compile a file"
                )
        elif isinstance(source, os.PathLike):
            folder, base = os.path.split(path := absolute(source))
            text, name = read_source(path), base if name == DEFAULT_NAME else name
        else:
            raise TypeError(f"a source must be text or a Path, not {type(source).__name__}")
        searches = folder or self.include_dirs or flags.include_dirs or flags.system_dirs or flags.pre_includes
        search = Search.of(folder, self.include_dirs, flags) if searches else _NOWHERE
        if relocatable is None:
            relocatable = output in ("ptx", "ltoir") if flags.relocatable is None else flags.relocatable
        return CompileRequest(
            text,
            name,
            (*flags.options, *flags.codes) if output == "fatbin" else flags.options,
            self.headers,
            search,
            self.arch,
            output,
            bool(relocatable),
            expressions,
            self.backend,
            flags.host_compiler,
        )
