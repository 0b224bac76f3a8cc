"""`install("cupy")`.

CuPy still puts each source and its options together, and still loads the result. We turn its disk
cache off and stand in at the two places where it calls a compiler.
"""

from __future__ import annotations

import contextlib
import inspect
import os
from contextvars import ContextVar
from typing import Any

from ..api.functions import link_modules
from ..base.config import settings
from ..cache.public import Cache
from ..errors import CompileError, LinkError, ToolchainError
from ..runtime.artifact import Artifact
from .host_compile import HostCompile, Release, attempt, nvrtc_output
from .patches import Patches, has_hooks, import_framework

_HOOKS = {
    "_compile_with_cache_cuda": ("source", "options", "cache_in_memory", "jitify"),
    "_NVRTCProgram": ("src", "name", "headers", "include_names", "name_expressions", "method"),
    "compile_using_nvcc": ("source", "options", "arch", "filename", "code_type", "separate_compilation", "log_stream"),
    "_preprocess": (),
    "_get_nvrtc_version": (),
    "_is_cudadevrt_needed": ("options",),
    "_get_arch": (),
    "CompileException": ("msg", "source", "name", "options", "backend"),
}
_ONLY_CALLED = {"_get_arch", "CompileException"}
_ASSEMBLER_ERROR = "ptxas error"
# CuPy names each source after a random directory and its own key. We give them all one name.
_NAME = "cupy_kernel.cu"
_patches = Patches()


class _Loading:
    """One call of CuPy's `_compile_with_cache_cuda`."""

    def __init__(self, untouched: bool, in_memory: bool = False) -> None:
        self.untouched = untouched
        self.in_memory = in_memory  # what CuPy was asked for; it then gives NVRTC no temporary file's name
        self.linked = False


_loading: ContextVar[_Loading | None] = ContextVar("loading", default=None)


def _is_untouched() -> bool:
    loading = _loading.get()
    return loading is not None and loading.untouched


class _LeftToCuPy(Exception):
    """Ends a load that had CuPy's disk cache off, so that it can start again with that cache on."""


def _hand_back() -> None:
    if _loading.get() is not None:
        raise _LeftToCuPy


def _cached(call: HostCompile, release: Release = lambda: None) -> Artifact | None:
    """None if CuPy must compile. After a CompileError its disk cache stays off: it may hold an old success."""
    artifact = attempt(call, release)
    if artifact is None:
        _hand_back()
    return artifact


def _linked(artifact: Artifact, backend: str) -> bytes | None:
    """None leaves the link, and so the error, to CuPy."""
    try:
        return link_modules([artifact], libraries=["cudadevrt"], arch=artifact.arch, backend=backend).image
    except (LinkError, ToolchainError, ValueError):
        return None


class _Hooks:
    """Our stand-ins, each under the name of what it stands in for in `cupy.cuda.compiler`."""

    def __init__(self, compiler: Any) -> None:
        self.theirs = {name: getattr(compiler, name) for name in _HOOKS}
        self.signature = inspect.signature(compiler._compile_with_cache_cuda)  # noqa: SLF001

    def _compile_with_cache_cuda(self, *arguments: Any, **keywords: Any) -> Any:
        call = self.signature.bind(*arguments, **keywords)
        uses_jitify = bool(call.arguments.get("jitify")) or "-DCUPY_USE_JITIFY" in call.arguments["options"]
        if uses_jitify:
            Cache().note_uncached(_NAME, "CuPy compiles it with Jitify")
        else:
            loading = _Loading(untouched=False, in_memory=bool(call.arguments.get("cache_in_memory")))
            call.arguments["cache_in_memory"] = True
            with contextlib.suppress(_LeftToCuPy):
                return self._load(loading, *call.args, **call.kwargs)
        return self._load(_Loading(untouched=True), *arguments, **keywords)

    def _load(self, loading: _Loading, *arguments: Any, **keywords: Any) -> Any:
        token = _loading.set(loading)
        try:
            return self.theirs["_compile_with_cache_cuda"](*arguments, **keywords)
        finally:
            _loading.reset(token)

    def _preprocess(self, *arguments: Any, **keywords: Any) -> Any:
        """CuPy compiles an empty program for the key of its own cache. With None, it remembers no answer."""
        return self.theirs["_preprocess"](*arguments, **keywords) if _is_untouched() else None

    def _get_nvrtc_version(self) -> Any:
        """CuPy asks in order to limit the target. A frozen run gives the newest of its CUDA, and loads no NVRTC."""
        if _is_untouched() or not settings().frozen:
            return self.theirs["_get_nvrtc_version"]()
        from cupy.cuda import driver

        return driver.get_build_version() // 1000, 9

    def _is_cudadevrt_needed(self, options: tuple[str, ...]) -> bool:
        loading = _loading.get()
        return not (loading and loading.linked) and bool(self.theirs["_is_cudadevrt_needed"](options))

    def _NVRTCProgram(self, src: str, *arguments: Any, **keywords: Any) -> Any:
        if _is_untouched():
            return self.theirs["_NVRTCProgram"](src, *arguments, **keywords)
        return _Program(self, src, *arguments, **keywords)

    def compile_using_nvcc(
        self,
        source: str,
        options: tuple[str, ...] = (),
        arch: str | None = None,
        filename: str = "kern.cu",
        code_type: str = "cubin",
        separate_compilation: bool = False,
        log_stream: Any = None,
    ) -> Any:
        from cupy.cuda import get_nvcc_path

        arch = arch or self.theirs["_get_arch"]()
        nvcc, *nvcc_options = (get_nvcc_path() or "nvcc").split()
        words = [*nvcc_options, f"-gencode=arch=compute_{arch},code=sm_{arch}", *options]
        call = HostCompile("nvcc", source, words, code_type, _NAME, nvcc=nvcc)
        try:
            artifact = None if _is_untouched() else _cached(call)
        except CompileError:
            artifact = None
        if artifact and (code := _linked(artifact, "nvcc") if separate_compilation else artifact.data):
            if log_stream is not None:
                log_stream.write(artifact.log)
            return code
        theirs = self.theirs["compile_using_nvcc"]
        return theirs(source, options, arch, filename, code_type, separate_compilation, log_stream)


class _Program:
    """Stands in for CuPy's `_NVRTCProgram`."""

    def __init__(
        self,
        hooks: _Hooks,
        source: str,
        name: str = "",
        headers: tuple[str, ...] = (),
        include_names: tuple[str, ...] = (),
        name_expressions: list[str] | None = None,
        method: str = "ptx",
    ) -> None:
        self.theirs = hooks.theirs
        self.source = source
        self.name = name or _NAME
        self.has_headers = bool(headers)
        self.expressions = tuple(name_expressions or ())
        self.output = "ltoir" if method == "lto" else method
        self.arguments = source, self.name, headers, include_names, name_expressions, method

    def _artifact(self, options: list[str]) -> Artifact | None:
        if self.has_headers or nvrtc_output(options) != self.output:
            Cache().note_uncached(_NAME, "CuPy compiles it in a way that ptxcache does not know")
            _hand_back()
            return None
        call = HostCompile("nvrtc", self.source, options, self.output, _NAME, self.expressions)
        loading = _loading.get()
        call = call._replace(sees_working_dir=loading.in_memory if loading else not os.path.dirname(self.name))
        return _cached(call, lambda: "{}.{}".format(*self.theirs["_get_nvrtc_version"]()))

    def compile(self, options: tuple[str, ...] = (), log_stream: Any = None) -> Any:
        try:
            artifact = self._artifact(list(options))
        except CompileError as error:
            # Tuners try many kernels that are too large for the GPU. A second compile would only fail again.
            if _ASSEMBLER_ERROR in error.log:
                theirs = self.theirs["CompileException"]
                raise theirs(f"{error.log}\n", self.source, self.name, options, "nvrtc") from None
            artifact = None
        if artifact is None:
            return self.theirs["_NVRTCProgram"](*self.arguments).compile(options, log_stream)
        if log_stream is not None:
            log_stream.write(artifact.log)
        code = artifact.data
        loading = _loading.get()
        needs_link = self.output == "cubin" and self.theirs["_is_cudadevrt_needed"](options)
        if loading and needs_link and (linked := _linked(artifact, "nvrtc")):
            code, loading.linked = linked, True
        return code, artifact.names if self.expressions else None


def install() -> bool:
    compiler = import_framework("cupy.cuda.compiler")
    if not has_hooks(compiler, _HOOKS):
        return False
    if compiler.runtime.is_hip:
        Cache().note_uncached("CuPy", "it is built for ROCm")
        return False
    hooks = _Hooks(compiler)
    for name in _HOOKS.keys() - _ONLY_CALLED:
        _patches.set_everywhere("cupy", hooks.theirs[name], name, getattr(hooks, name))
    return True


def uninstall() -> None:
    _patches.undo()
