"""The functions that users call."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..base import log
from ..base.config import Settings, settings
from ..base.files import PathLike, absolute
from ..base.keys import DEFAULT_NAME
from ..binary.kinds import Kind
from ..jobs.build import BuildJob
from ..jobs.compile import CompileJob
from ..jobs.link import LinkJob, merged_names
from ..request.arch import Arch
from ..request.choice import Choice
from ..request.link import LinkExtras, LinkRequest, fit_target
from ..request.options import Options
from ..runtime.artifact import Artifact, entry_of
from ..runtime.module import Module, function_of_foreign, open_module
from ..toolchain.nvcc import named_nvcc
from .arguments import SharedArguments, Source, choice_of, expressions_of, target
from .cache import Cache, lookup_for
from .link_arguments import Linkable, link_extras, link_input, read_named_file, remember_ptx

_OUTPUTS = (Kind.PTX, Kind.CUBIN, Kind.LTOIR, Kind.FATBIN)


def compile_to_ptx(
    source: Source,
    *,
    options: Options = (),
    include_dirs: Iterable[PathLike] = (),
    headers: Mapping[str, str] | None = None,
    arch: Arch | None = None,
    name: str = DEFAULT_NAME,
    backend: str | None = None,
    cache: Cache | bool | None = None,
) -> bytes:
    """Compile CUDA source (text or a Path) to relocatable PTX. `headers` maps include names to text."""
    now = settings()
    call = SharedArguments(now, options, include_dirs, headers, arch, choice=choice_of(backend, now))
    request = call.request(source, name, Kind.PTX)
    entry, _ = lookup_for(cache, now).fetch(CompileJob(request, call.detected))
    return remember_ptx(entry)


def compile_source(
    source: Source,
    *,
    output: str = "cubin",
    relocatable: bool | None = None,
    name_expressions: Iterable[str] = (),
    options: Options = (),
    include_dirs: Iterable[PathLike] = (),
    headers: Mapping[str, str] | None = None,
    arch: Arch | None = None,
    name: str = DEFAULT_NAME,
    backend: str | None = None,
    cache: Cache | bool | None = None,
    verbatim: bool = False,
    nvcc: PathLike | None = None,
) -> Artifact:
    """Compile CUDA source to `ptx`, `cubin`, `ltoir` or `fatbin`. PTX and LTO-IR are relocatable by default.

    `verbatim` is for adapters: the named `backend` then gets the source and options with none of our headers or fixes.
    `nvcc` names the nvcc to use in place of the one on PATH.
    """
    if output not in _OUTPUTS:
        raise ValueError(f"output must be one of {', '.join(_OUTPUTS)}, not {output!r}")
    now = settings()
    call = SharedArguments(now, options, include_dirs, headers, arch, choice=choice_of(backend, now, verbatim=verbatim))
    request = call.request(source, name, Kind(output), expressions_of(name_expressions), relocatable=relocatable)
    program = None if nvcc is None else named_nvcc(os.fspath(nvcc))
    return Artifact(*lookup_for(cache, now).fetch(CompileJob(request, call.detected, program)))


def link_modules(
    ptx_modules: Iterable[Linkable],
    *,
    options: Options = (),
    libraries: Iterable[PathLike] = (),
    arch: Arch | None = None,
    backend: str | None = None,
    cache: Cache | bool | None = None,
) -> Module:
    """Link PTX, relocatable cubins, LTO-IR and Artifacts into one module. Needs no GPU."""
    single = (bytes, bytearray, memoryview, str, Artifact, os.PathLike)
    if isinstance(ptx_modules, single) or not isinstance(ptx_modules, Iterable):
        raise TypeError(f"link_modules takes a list of modules, not one {type(ptx_modules).__name__}; write [ptx]")
    items = list(ptx_modules)
    if not items:
        raise ValueError("link_modules needs at least one module, but the list is empty")
    now = settings()
    return link(items, link_extras(options, libraries), arch, choice_of(backend, now), cache, now)


def link(
    items: list[Linkable],
    extras: LinkExtras,
    arch: Arch | None,
    choice: Choice,
    cache: Cache | bool | None,
    now: Settings,
) -> Module:
    inputs = [link_input(item, index) for index, item in enumerate(items)] + extras.files
    found, detected = target(arch, extras.arch, now)
    fitted = fit_target(found, inputs, chosen=arch is not None or extras.arch is not None)
    request = LinkRequest(inputs, extras.options, extras.libraries, fitted, choice)
    names = merged_names([entry_of(item) for item in items if isinstance(item, Artifact)])
    entry, hit = lookup_for(cache, now).fetch(LinkJob(request, detected))
    return Module(entry, hit, names)


def _expressions_by_source(
    given: Iterable[str] | Mapping[int, Iterable[str]], source_count: int
) -> dict[int, tuple[str, ...]]:
    if not isinstance(given, Mapping):
        expressions = expressions_of(given)
        if expressions and source_count > 1:
            raise TypeError("with several sources, name_expressions must map a source's index to its expressions")
        return {0: expressions}
    for index in given:
        if type(index) is not int or not 0 <= index < source_count:
            raise ValueError(
                f"name_expressions has key {index!r}, but the sources are numbered 0 to {source_count - 1}"
            )
    return {index: expressions_of(names) for index, names in given.items()}


def plan_build(
    call: SharedArguments,
    sources: list[Source],
    name: str,
    lto: bool | None,
    name_expressions: Iterable[str] | Mapping[int, Iterable[str]],
    extras: LinkExtras,
) -> CompileJob | BuildJob:
    """The job behind a call of `build`. One source with nothing to link to it is a plain compile."""
    expressions = {} if name_expressions == () else _expressions_by_source(name_expressions, len(sources))
    flags = call.flags
    if flags.libraries:
        more = link_extras([f"-L{folder}" for folder in flags.library_dirs], flags.libraries)
        libraries = tuple(dict.fromkeys(extras.libraries + more.libraries))
        extras = LinkExtras(extras.options, extras.files + more.files, libraries)
    if lto is None:
        lto = (len(sources) > 1 or flags.lto) and "-G" not in flags.options  # debug code cannot be optimised
    if len(sources) == 1 and not (lto or flags.relocatable or extras.options or extras.files or extras.libraries):
        request = call.request(sources[0], name, Kind.CUBIN, expressions.get(0, ()), relocatable=False)
        return CompileJob(request, call.detected)
    output = Kind.LTOIR if lto else Kind.PTX
    requests = [
        call.request(source, name, output, expressions.get(i, ()), relocatable=True) for i, source in enumerate(sources)
    ]
    return BuildJob(requests, extras, call.detected)


def build(
    sources: Source | Iterable[Source],
    *,
    lto: bool | None = None,
    name_expressions: Iterable[str] | Mapping[int, Iterable[str]] = (),
    link_options: Options = (),
    libraries: Iterable[PathLike] = (),
    options: Options = (),
    include_dirs: Iterable[PathLike] = (),
    headers: Mapping[str, str] | None = None,
    arch: Arch | None = None,
    name: str = DEFAULT_NAME,
    backend: str | None = None,
    cache: Cache | bool | None = None,
) -> Module:
    """Compile one source or several, in parallel, and link them. Several get LTO unless `lto=False`."""
    several = type(sources) is list or (not isinstance(sources, (str, bytes)) and isinstance(sources, Iterable))
    items: list[Any] = list(sources) if several else [sources]  # type: ignore[arg-type]
    if not items:
        raise ValueError("build needs at least one source, but the list is empty")
    now = settings()
    extras = link_extras(link_options, libraries, "link_options")
    call = SharedArguments(
        now, options, include_dirs, headers, extras.arch if arch is None else arch, choice=choice_of(backend, now)
    )
    job = plan_build(call, items, name, lto, name_expressions, extras)
    entry, hit = lookup_for(cache, now).fetch(job)
    return Module(entry, hit or entry.is_made_of_hits)


def cached(
    key: str | bytes, make: Callable[[], bytes], *, name: PathLike | None = None, files: Iterable[PathLike] = ()
) -> bytes:
    """The bytes that `make()` gives, made once for this key and these files' contents. `name` is only for people."""
    from ..jobs.any_bytes import BytesJob

    if not isinstance(key, (str, bytes)):
        raise TypeError(f"key must be text or bytes, not {type(key).__name__}")
    if not callable(make):
        raise TypeError(f"make must be a function that returns bytes, not {type(make).__name__}; try lambda: ...")
    if name is None:
        name = getattr(make, "__name__", "").strip("<>") or "cached"
    if not isinstance(name, (str, os.PathLike)):
        raise TypeError(f"name must be a string, not {name!r}")
    listed = [files] if isinstance(files, (str, bytes, os.PathLike)) else files
    if not isinstance(listed, Iterable):
        raise TypeError(f"files must be a list of paths, not {files!r}")
    paths = [absolute(path) for path in listed]
    if isinstance(files, (set, frozenset)):  # its order differs from process to process
        paths.sort()
    job = BytesJob(key.encode(errors="surrogatepass") if isinstance(key, str) else key, make, os.fspath(name), paths)
    if settings().recordings:
        log.warn_once(
            "cached", "`ptxcache.cached` is not recorded; to warm it, run the program and then `ptxcache export`"
        )
    return lookup_for(None, settings()).fetch(job)[0].data


def load_module(path_or_bytes: PathLike | bytes) -> Module:
    """Open what `Module.save` wrote, or any cubin. Needs no compiler."""
    if isinstance(path_or_bytes, (bytes, bytearray, memoryview)):
        return open_module(bytes(path_or_bytes), "the data")
    if isinstance(path_or_bytes, Artifact):
        return open_module(entry_of(path_or_bytes).encode(), "the artifact")
    if not isinstance(path_or_bytes, (str, os.PathLike)):
        raise TypeError(f"load_module takes a path or bytes, not {type(path_or_bytes).__name__}")
    return open_module(read_named_file(path_or_bytes), os.fspath(path_or_bytes))


def get_function_from_module(module: Any, function_name: str) -> Any:
    """A fresh `pycuda.driver.Function`, by symbol, name expression or C++ name. Also takes a PyCUDA module."""
    if isinstance(module, Module):
        return module.get_function(function_name)
    return function_of_foreign(module, function_name)
