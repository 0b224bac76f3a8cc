"""`pycuda.compiler.compile`: its arguments, defaults, warnings and errors."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from ...api.arguments import SharedArguments, choice_of
from ...api.cache import Cache, lookup_for
from ...base.config import Settings, settings
from ...base.keys import DEFAULT_NAME
from ...binary.kinds import Kind
from ...binary.ptx import without_options
from ...errors import CompileError
from ...jobs.compile import CompileJob
from ...request.choice import Choice
from ...request.options import split
from ...store.entry import Entry
from ...toolchain.nvcc import named_nvcc
from ..patches import expect_failure

_TARGETS = (Kind.CUBIN, Kind.PTX, Kind.FATBIN)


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


def drop_in_choice(now: Settings) -> Choice:
    """PyCUDA compiles with nvcc, so we do too, unless PTXCACHE_BACKEND names a backend."""
    choice = choice_of(None, now)
    return choice if choice.is_named else Choice.PYCUDA


def code_in(entry: Entry) -> bytes:
    """The entry's code. PTX loses our options comment, because PyCUDA does not pass compile options on to a link."""
    return without_options(entry.data) if entry.record["kind"] == Kind.PTX else entry.data


@lru_cache(maxsize=16)
def _cache_at(directory: str, now: Settings) -> Cache:
    return Cache(directory)


def cache_for(cache_dir: Any, now: Settings) -> Cache | bool | None:
    if "PYCUDA_DISABLE_CACHE" in os.environ or getattr(sys.modules.get("pycuda.driver"), "CUDA_DEBUGGING", False):
        return False
    if cache_dir is None:
        cache_dir = os.environ.get("PYCUDA_CACHE_DIR")
    if not cache_dir:
        return None if cache_dir is None else False
    return _cache_at(os.path.abspath(os.path.expanduser(cache_dir)), now)


def _keep_files(source: bytes, entry: Entry) -> None:
    import tempfile
    from pathlib import Path

    folder = Path(tempfile.mkdtemp())
    (folder / DEFAULT_NAME).write_bytes(source)
    (folder / f"kernel.{entry.record['kind']}").write_bytes(entry.data)
    print(f"*** compiler output in {folder}")


def warn_at_caller(message: str) -> None:
    import inspect

    frame: Any = inspect.currentframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("ptxcache.", "pycuda.compiler")):
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)


def _as_pycuda_error(error: CompileError, command: list[str]) -> Exception:
    try:
        from pycuda.driver import CompileError as TheirError
    except ImportError:  # with no driver there is no such class to catch
        return error
    first_line, _, said = str(error).partition("\n")
    converted: Exception = TheirError(first_line.rstrip(":"), command, "", said)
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
    now = settings()
    words = split(options)
    named = None if nvcc == "nvcc" else named_nvcc(os.fspath(nvcc))
    everything = (*words, *(f"-I={folder}" for folder in include_dirs))
    choice = Choice.NVCC if named else drop_in_choice(now)
    call = SharedArguments(now, everything, arch=arch, choice=choice)
    has_arch_option = any(word.startswith("-arch") for word in words)
    if target == Kind.FATBIN and arch is not None and call.flags.codes and not has_arch_option:
        # PyCUDA adds -arch. In a fatbin that is one more target, or the virtual architecture that -code builds on.
        call = SharedArguments(now, (f"-arch={call.arch}", *everything), arch=arch, choice=choice)
    if call.flags.one_code and any(word.startswith(("-code", "--gpu-code")) for word in words):
        call.arch = call.flags.one_code
    request = call.request(source, DEFAULT_NAME, Kind(target), relocatable=bool(call.flags.relocatable))
    try:
        entry, hit = lookup_for(cache_for(cache_dir, now), now).fetch(CompileJob(request, call.detected, named))
    except CompileError as error:
        expect_failure()
        command = [os.fspath(nvcc), f"--{target}", *words, "-arch", call.arch, DEFAULT_NAME]
        raise _as_pycuda_error(error, command) from None
    if not hit and keep:
        _keep_files(request.source, entry)
    if not hit and (said := entry.record["log"]):
        if "demoted" in said.lower() or "demoting" in said.lower():
            warn_at_caller("nvcc said it demoted types in source code it compiled--this is likely not what you want.")
        warn_at_caller(f"The CUDA compiler succeeded, but said the following:\n{said}")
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
    entry = compile_with_defaults(source, nvcc, options, keep, no_extern_c, arch, code, cache_dir, include_dirs, target)
    return code_in(entry)
