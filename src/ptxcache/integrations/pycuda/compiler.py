"""`pycuda.compiler.compile`: its arguments, defaults, warnings and errors."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable
from typing import Any

from ...api.arguments import DEFAULT_NAME, Compilation
from ...api.functions import fetch
from ...base.config import Settings, settings
from ...cache.compile_job import CompileJob
from ...cache.lookup import Cache
from ...errors import CompileError
from ...request.options import split
from ...store.entry import Entry
from ...toolchain.discovery import past_shim, which

_TARGETS = ("cubin", "ptx", "fatbin")


def default_flags() -> list[str]:
    flags = getattr(sys.modules.get("pycuda.compiler"), "DEFAULT_NVCC_FLAGS", None)
    return os.environ.get("PYCUDA_DEFAULT_NVCC_FLAGS", "").split() if flags is None else list(flags)


def _pycuda_headers() -> list[str]:
    package = sys.modules.get("pycuda")
    if package is not None:
        folders = package.__path__
    else:
        from importlib.util import find_spec

        folders = getattr(find_spec("pycuda"), "submodule_search_locations", None) or []
    return [os.path.join(folder, "cuda") for folder in folders][:1]


def cache_for(cache_dir: Any, now: Settings) -> Cache | bool | None:
    if "PYCUDA_DISABLE_CACHE" in os.environ or getattr(sys.modules.get("pycuda.driver"), "CUDA_DEBUGGING", False):
        return False
    if cache_dir is None:
        cache_dir = os.environ.get("PYCUDA_CACHE_DIR")
    if not cache_dir:
        return None if cache_dir is None else False
    place = "cache_dir", os.path.abspath(cache_dir)
    cache: Cache = now.derived.get(place) or now.derived.setdefault(place, Cache(cache_dir))
    return cache


def _keep_files(source: bytes, entry: Entry) -> None:
    import tempfile
    from pathlib import Path

    folder = Path(tempfile.mkdtemp())
    (folder / DEFAULT_NAME).write_bytes(source)
    (folder / f"kernel.{entry.meta['kind']}").write_bytes(entry.data)
    print(f"*** compiler output in {folder}")


def _warn_at_caller(message: str) -> None:
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("ptxcache.", "pycuda.compiler")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _as_pycuda_error(error: CompileError, command: list[str]) -> Exception:
    try:
        from pycuda.driver import CompileError as TheirError
    except ImportError:  # with no driver there is no such class to catch
        return error
    converted: Exception = TheirError(
        str(error).splitlines()[0].rstrip(":"), command, "", str(error).partition("\n")[2]
    )
    return converted


def compile_entry(
    source: str,
    nvcc: str,
    options: Iterable[str],
    keep: bool,
    arch: str | None,
    cache_dir: Any,
    include_dirs: Iterable[str],
    target: str,
) -> Entry:
    if target not in _TARGETS:
        raise AssertionError(f"target must be one of {', '.join(_TARGETS)}, not {target!r}")  # as in PyCUDA
    now, words = settings(), split(options)
    named = None if nvcc == "nvcc" else past_shim(which(os.fspath(nvcc)) or os.path.abspath(nvcc))
    call = Compilation(now, (*words, *(f"-I={folder}" for folder in include_dirs)), (), None, arch, named and "nvcc")
    if not call.flags.codes and any(word.startswith(("-code", "--gpu-code")) for word in words):
        call.arch = call.flags.arch or call.arch
    request = call.request(source, DEFAULT_NAME, target, bool(call.flags.relocatable))
    try:
        entry, hit = fetch(CompileJob(request, call.detected, named), cache_for(cache_dir, now), now)
    except CompileError as error:
        command = [os.fspath(nvcc), f"--{target}", *words, "-arch", call.arch, DEFAULT_NAME]
        raise _as_pycuda_error(error, command) from None
    if not hit and keep:
        _keep_files(request.source, entry)
    if not hit and (said := entry.meta["log"]):
        if "demoted" in said.lower() or "demoting" in said.lower():
            _warn_at_caller("nvcc said it demoted types in source code it compiled--this is likely not what you want.")
        _warn_at_caller(f"The CUDA compiler succeeded, but said the following:\n{said}")
    return entry


def compile_with_defaults(
    source: str,
    nvcc: str,
    options: Iterable[str] | None,
    keep: bool,
    no_extern_c: bool,
    arch: str | None,
    code: str | None,
    cache_dir: Any,
    include_dirs: Iterable[str] | None,
    target: str,
) -> Entry:
    words = list(default_flags() if options is None else split(options))
    if getattr(sys.modules.get("pycuda.driver"), "CUDA_DEBUGGING", False):
        words, keep = [*words, "-g", "-G"], True
    if code is not None:
        words += ["-code", code]
    text = str(source).removeprefix("\ufeff")
    text = text if no_extern_c else f'extern "C" {{\n{text}\n}}\n'
    folders = [*map(os.fspath, include_dirs or ()), *_pycuda_headers()]
    return compile_entry(text, nvcc, words, keep, arch, cache_dir, folders, target)


def compile(
    source: str,
    nvcc: str = "nvcc",
    options: Iterable[str] | None = None,
    keep: bool = False,
    no_extern_c: bool = False,
    arch: str | None = None,
    code: str | None = None,
    cache_dir: Any = None,
    include_dirs: Iterable[str] | None = None,
    target: str = "cubin",
) -> bytes:
    """Compile to a cubin, PTX or a fatbin, as `pycuda.compiler.compile` does."""
    return compile_with_defaults(
        source, nvcc, options, keep, no_extern_c, arch, code, cache_dir, include_dirs, target
    ).data
