"""`install("cupy")`.

CuPy still puts each source and its options together, and still loads the result. We turn its disk
cache off, and wrap the two functions in which it calls a compiler.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from contextvars import ContextVar
from typing import Any

from ..api.cache import Cache, lookup_for, read_only_lookup
from ..api.functions import link_modules
from ..base import log
from ..base.config import settings
from ..errors import CompileError, LinkError, ToolchainError
from ..request.options import nvrtc_output
from ..runtime.artifact import Artifact, entry_of
from ..toolchain.discovery import find_tool
from ..toolchain.registry import BACKENDS
from ..toolchain.tools import release_of
from .host_compile import HostCompile, Release, attempt, may_lack_a_compiler
from .patches import Original, Patches, has_hooks, import_framework

_HOOKS = {
    "_compile_with_cache_cuda": ("source", "options", "cache_in_memory", "jitify"),
    "_NVRTCProgram": ("src", "name", "headers", "include_names", "name_expressions", "method"),
    "_NVRTCProgram.compile": ("options", "log_stream"),
    "compile_using_nvcc": ("source", "options", "arch", "filename", "code_type", "separate_compilation", "log_stream"),
    "_preprocess": (),
    "_get_nvrtc_version": (),
    "_is_cudadevrt_needed": ("options",),
    "_get_arch": (),
    "CompileException": ("msg", "source", "name", "options", "backend"),
}
_ASSEMBLER_ERROR = "ptxas error"
# CuPy names each source after a random directory and its own key. We give them all one name.
_NAME = "cupy_kernel.cu"
# CuPy gets this in place of the result of compiling an empty program, which it puts into its cache keys. The random
# part keeps those keys from matching another process's.
_NO_PREPROCESSING = f"// ptxcache {os.urandom(8).hex()}"
_COMPILER_CACHES = ("ccache", "sccache")

patches = Patches("cupy")
_signature = functools.cache(inspect.signature)


class _Loading:
    """One call of CuPy's `_compile_with_cache_cuda`."""

    def __init__(self, *, untouched: bool, in_memory: bool = False) -> None:
        self.untouched = untouched
        self.in_memory = in_memory  # CUPY_CACHE_IN_MEMORY: nothing is written, and NVRTC gets no temporary file's name
        self.is_seen = False  # whether the compile reached one of our wrappers
        self.linked = False


_loading: ContextVar[_Loading | None] = ContextVar("loading", default=None)


def _compiler() -> Any:
    return import_framework("cupy.cuda.compiler")


def _is_untouched() -> bool:
    loading = _loading.get()
    return loading is not None and loading.untouched


class _LeftToCuPy(Exception):
    """Ends a load that had CuPy's disk cache off, so that it can start again with that cache on."""


def _hand_back() -> None:
    if _loading.get() is not None:
        raise _LeftToCuPy


def _cached(call: HostCompile, release: Release | None = None) -> Artifact | None:
    """The cached result, or None if CuPy must compile.

    After a CompileError, CuPy's disk cache stays off, because it may hold a stale successful build.
    """
    loading = _loading.get()
    if loading is not None:
        loading.is_seen = True
    artifact = attempt(call, release, read_only_lookup(settings()) if loading and loading.in_memory else None)
    if artifact is None:
        _hand_back()
    return artifact


def _linked(artifact: Artifact, backend: str) -> bytes | None:
    """The artifact linked with cudadevrt, or None to leave the link, and any error, to CuPy."""
    lookup = lookup_for(None, settings())
    linker = None if lookup.frozen else find_tool(BACKENDS[backend].linker, lookup.context.memo)
    compiled_by = release_of(entry_of(artifact).record["parts"][0]["version"])
    # The driver may not load another CUDA's code.
    if linker is not None and linker.release[0] != compiled_by[0] and not entry_of(artifact).is_shipped:
        return None
    try:
        return link_modules([artifact], libraries=["cudadevrt"], arch=artifact.arch, backend=backend).image
    except (LinkError, ToolchainError, ValueError):
        return None


def _load(loading: _Loading, original: Original, /, *arguments: Any, **keywords: Any) -> Any:
    token = _loading.set(loading)
    try:
        return original(*arguments, **keywords)
    finally:
        _loading.reset(token)
        # Compiles that are left to CuPy need the real preprocessor output, or CuPy's disk cache would never hit.
        remembered = getattr(_compiler(), "_empty_file_preprocess_cache", {})
        for options, answer in list(remembered.items()):
            if answer is _NO_PREPROCESSING:
                remembered.pop(options, None)


def _compile_with_cache_cuda(original: Original, /, *arguments: Any, **keywords: Any) -> Any:
    call = _signature(original).bind(*arguments, **keywords)
    if call.arguments.get("jitify") or "-DCUPY_USE_JITIFY" in call.arguments["options"]:
        Cache().note_uncached(_NAME, "CuPy compiles it with Jitify")
    else:
        loading = _Loading(untouched=False, in_memory=bool(call.arguments.get("cache_in_memory")))
        call.arguments["cache_in_memory"] = True
        with contextlib.suppress(_LeftToCuPy):
            module = _load(loading, original, *call.args, **call.kwargs)
            if not loading.is_seen:
                patches.turn_off("this release starts its compiler in a place that ptxcache does not know")
            return module
    return _load(_Loading(untouched=True), original, *arguments, **keywords)


def _preprocess(original: Original, /, *arguments: Any, **keywords: Any) -> Any:
    """Skip the empty program that CuPy compiles for the key of its disk cache, while that cache is off."""
    return original(*arguments, **keywords) if _loading.get() is None or _is_untouched() else _NO_PREPROCESSING


def _get_nvrtc_version(original: Original) -> Any:
    """CuPy uses NVRTC's version to cap the target.

    A frozen run, or one with no NVRTC, reports X.9 for CuPy's CUDA X.
    """
    if _is_untouched() or not may_lack_a_compiler():
        return original()
    if not settings().frozen:
        with contextlib.suppress(Exception):
            return original()
    from cupy.cuda import driver

    return driver.get_build_version() // 1000, 9


def _is_cudadevrt_needed(original: Original, options: tuple[str, ...]) -> bool:
    loading = _loading.get()
    return not (loading and loading.linked) and bool(original(options))


def _nvcc_command() -> list[str]:
    """The nvcc command that CuPy would run, without any ccache or sccache in front of it."""
    from cupy.cuda import get_nvcc_path

    words: list[str] = (get_nvcc_path() or "nvcc").split()
    return words[1:] if words[1:] and os.path.basename(words[0]) in _COMPILER_CACHES else words


def _compile_using_nvcc(
    original: Original,
    source: str,
    options: tuple[str, ...] = (),
    arch: str | None = None,
    filename: str = "kern.cu",
    code_type: str = "cubin",
    separate_compilation: bool = False,
    log_stream: Any = None,
) -> Any:
    arch = arch or _compiler()._get_arch()  # noqa: SLF001
    nvcc, *nvcc_options = _nvcc_command()
    words = [*nvcc_options, f"-gencode=arch=compute_{arch},code=sm_{arch}", *options]
    try:
        artifact = None if _is_untouched() else _cached(HostCompile("nvcc", source, words, code_type, _NAME, nvcc=nvcc))
    except CompileError:
        artifact = None
    if artifact and (code := _linked(artifact, "nvcc") if separate_compilation else artifact.data):
        if log_stream is not None:
            log_stream.write(artifact.log)
        return code
    return original(source, options, arch, filename, code_type, separate_compilation, log_stream)


def _init_program(original: Original, program: Any, /, *arguments: Any, **keywords: Any) -> None:
    """Defer `_NVRTCProgram.__init__` until CuPy has to compile. It loads NVRTC, which a frozen machine may lack."""
    call = _signature(original).bind(program, *arguments, **keywords)
    call.apply_defaults()
    program.ptr = None
    program.ptxcache_arguments = {name: value for name, value in call.arguments.items() if value is not program}
    program.ptxcache_init = original


def _compile_as_cupy_does(program: Any, original: Original, /, *arguments: Any, **keywords: Any) -> Any:
    if init := vars(program).pop("ptxcache_init", None):
        init(program, **program.ptxcache_arguments)
    return original(program, *arguments, **keywords)


def _nvrtc_release() -> str:
    return "{}.{}".format(*_compiler()._get_nvrtc_version())  # noqa: SLF001


def _nvrtc_artifact(given: dict[str, Any], options: list[str]) -> Artifact | None:
    output = "ltoir" if given["method"] == "lto" else given["method"]
    if given["headers"] or nvrtc_output(options) != output:
        Cache().note_uncached(_NAME, "CuPy compiles it in a way that ptxcache does not know")
        _hand_back()
        return None
    loading = _loading.get()
    sees_working_dir = loading.in_memory if loading else not os.path.dirname(given["name"])
    expressions = tuple(given["name_expressions"] or ())
    call = HostCompile("nvrtc", given["src"], options, output, _NAME, expressions, sees_working_dir=sees_working_dir)
    return _cached(call, _nvrtc_release)


def _compile_program(original: Original, program: Any, options: tuple[str, ...] = (), log_stream: Any = None) -> Any:
    given = getattr(program, "ptxcache_arguments", None)
    try:
        artifact = None if given is None or _is_untouched() else _nvrtc_artifact(given, list(options))
    except CompileError as error:
        # Tuners try many kernels that are too large for the GPU. A second compile would only fail again.
        if given is not None and _ASSEMBLER_ERROR in error.log:
            name = given["name"] or _NAME
            raise _compiler().CompileException(f"{error.log}\n", given["src"], name, options, "nvrtc") from None
        artifact = None
    if given is None or artifact is None:
        return original(program, options, log_stream)
    if log_stream is not None:
        log_stream.write(artifact.log)
    code = artifact.data
    loading = _loading.get()
    needs_link = artifact.kind == "cubin" and _compiler()._is_cudadevrt_needed(options)  # noqa: SLF001
    if loading and needs_link and not loading.in_memory and (linked := _linked(artifact, "nvrtc")):
        code, loading.linked = linked, True
    return code, artifact.names if given["name_expressions"] else None


def install() -> bool:
    compiler = _compiler()
    if not has_hooks(compiler, _HOOKS):
        return False
    if compiler.runtime.is_hip:
        log.warn("cupy is left alone: it is built for ROCm")
        return False
    patches.wrap_everywhere(compiler, "_compile_with_cache_cuda", _compile_with_cache_cuda)
    patches.wrap_everywhere(compiler, "_preprocess", _preprocess)
    patches.wrap_everywhere(compiler, "_get_nvrtc_version", _get_nvrtc_version)
    patches.wrap_everywhere(compiler, "_is_cudadevrt_needed", _is_cudadevrt_needed)
    patches.wrap_everywhere(compiler, "compile_using_nvcc", _compile_using_nvcc)
    program = compiler._NVRTCProgram  # noqa: SLF001
    # This patch does not use `wrap`, because it has to run the deferred `__init__` even when the adapter is off.
    patches.set(program, "compile", functools.partialmethod(_compile_as_cupy_does, program.compile))
    patches.wrap(program, "__init__", _init_program)
    patches.wrap(program, "compile", _compile_program)
    return True
