"""The functions that users call."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ..base.config import Settings, settings
from ..cache.build_job import BuildJob
from ..cache.compile_job import CompileJob, LinkJob
from ..cache.lookup import Cache, resolve
from ..request.arch import Arch
from ..request.compile import LinkRequest, PathLike
from ..request.options import Options
from ..runtime.artifact import Artifact
from ..runtime.module import Module, function_of_foreign, open_module
from ..store.entry import Entry
from .arguments import DEFAULT_NAME, Compilation, Source, backend_of, expressions_of, target
from .link_arguments import Linkable, Linkage, fit_target, hand_out, link_input, merged_names

_OUTPUTS = ("ptx", "cubin", "ltoir")


def fetch(job: CompileJob | LinkJob | BuildJob, cache: Cache | bool | None, now: Settings) -> tuple[Entry, bool]:
    """A call's way into the cache, past the recorder."""
    entry, hit = resolve(cache, now)._fetch(job)
    if now.record:
        from ..cache.recorder import record

        record(now.record, job, entry)
    return entry, hit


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
    call = Compilation(now, options, include_dirs, headers, arch, backend)
    return hand_out(fetch(CompileJob(call.request(source, name, "ptx", None), call.detected), cache, now)[0])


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
) -> Artifact:
    """Compile CUDA source to `ptx`, `cubin` or `ltoir`. All but a cubin are relocatable by default."""
    if output not in _OUTPUTS:
        raise ValueError(f"output must be one of {', '.join(_OUTPUTS)}, not {output!r}")
    now = settings()
    call = Compilation(now, options, include_dirs, headers, arch, backend)
    request = call.request(source, name, output, relocatable, expressions_of(name_expressions))
    return Artifact(*fetch(CompileJob(request, call.detected), cache, now))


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
    linkage = Linkage.of(options, libraries)
    inputs = [link_input(item, index) for index, item in enumerate(items)] + linkage.files
    found, detected = target(arch, linkage.arch, now)
    fitted = fit_target(found, inputs, chosen=arch is not None or linkage.arch is not None)
    request = LinkRequest(inputs, linkage.options, linkage.named, fitted, backend_of(backend, now))
    names = merged_names([item._entry for item in items if isinstance(item, Artifact)])
    return Module(*fetch(LinkJob(request, detected), cache, now), names)


def plan_build(
    call: Compilation,
    sources: list[Source],
    name: str,
    lto: bool | None,
    name_expressions: Iterable[str] | Mapping[int, Iterable[str]],
    linkage: Linkage,
) -> CompileJob | BuildJob:
    if name_expressions == ():
        expressions = {}
    elif isinstance(name_expressions, Mapping):
        for index in name_expressions:
            if type(index) is not int or not 0 <= index < len(sources):
                raise ValueError(
                    f"name_expressions has key {index!r}, but the sources are numbered 0 to {len(sources) - 1}"
                )
        expressions = {index: expressions_of(names) for index, names in name_expressions.items()}
    else:
        expressions = {0: expressions_of(name_expressions)}
        if expressions[0] and len(sources) > 1:
            raise TypeError("with several sources, name_expressions must map a source's index to its expressions")
    flags = call.flags
    if flags.libraries:
        extra = Linkage.of([f"-L{folder}" for folder in flags.library_dirs], flags.libraries)
        linkage = Linkage(
            linkage.options, linkage.files + extra.files, tuple(dict.fromkeys(linkage.named + extra.named))
        )
    if lto is None:
        lto = (len(sources) > 1 or flags.lto) and "-G" not in flags.options  # debug code cannot be optimised
    if len(sources) == 1 and not (lto or flags.relocatable or linkage.options or linkage.files or linkage.named):
        return CompileJob(call.request(sources[0], name, "cubin", False, expressions.get(0, ())), call.detected)
    output = "ltoir" if lto else "ptx"
    requests = [call.request(source, name, output, True, expressions.get(i, ())) for i, source in enumerate(sources)]
    return BuildJob(requests, linkage, call.detected)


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
    linkage = Linkage.of(link_options, libraries, "link_options")
    call = Compilation(now, options, include_dirs, headers, linkage.arch if arch is None else arch, backend)
    job = plan_build(call, items, name, lto, name_expressions, linkage)
    entry, hit = fetch(job, cache, now)
    return Module(entry, hit or (isinstance(job, BuildJob) and job.steps_hit))


def load_module(path_or_bytes: PathLike | bytes) -> Module:
    """Open what `Module.save` wrote, or any cubin. Needs no compiler."""
    if isinstance(path_or_bytes, (bytes, bytearray, memoryview)):
        return open_module(bytes(path_or_bytes), "the data")
    if isinstance(path_or_bytes, Artifact):
        return open_module(path_or_bytes._entry.encode(), "the artifact")
    if not isinstance(path_or_bytes, (str, os.PathLike)):
        raise TypeError(f"load_module takes a path or bytes, not {type(path_or_bytes).__name__}")
    if os.path.exists(path_or_bytes) and not os.path.isfile(path_or_bytes):
        raise ValueError(f"{os.fspath(path_or_bytes)} is not a regular file")
    with open(path_or_bytes, "rb") as file:
        return open_module(file.read(), os.fspath(path_or_bytes))


def get_function_from_module(module: Any, function_name: str) -> Any:
    """A fresh `pycuda.driver.Function`, by symbol, name expression or C++ name. Also takes a PyCUDA module."""
    if isinstance(module, Module):
        return module.get_function(function_name)
    return function_of_foreign(module, function_name)
