"""Lets TVM or a relative prepare its compile, and takes over where it would start the compiler.

Their compile callbacks get the bare kernel. The preamble and the flags are added later, in the very
function that starts nvcc or calls NVRTC, and they change with each release. A callback of ours would
have to copy them, so we let that function run, and answer its `Popen` or its NVRTC calls.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ...api.cache import Cache
from ...api.functions import compile_source
from ...base.config import NO_TOOLKIT
from ...base.threads import time_limit
from ...binary.kinds import Kind
from ...errors import CacheMissError
from ...jobs.older import earlier_tvm_arguments
from ...request.compile import CompileRequest
from ...request.options import tokens, words_of
from ...runtime.artifact import Artifact
from ..host_compile import HostCompile, Release, cached
from ..nvrtc_calls import serving
from ..patches import Original, Patches, expect_failure, has_hooks

_OUTPUTS = (Kind.PTX, Kind.CUBIN, Kind.FATBIN)
# While this variable holds a list, compiles are appended to the list instead of being run.
_asked: ContextVar[list[HostCompile] | None] = ContextVar("asked", default=None)


def compile_cached(call: HostCompile, release: Release | None = None) -> Artifact | None:
    if (asked := _asked.get()) is not None:
        asked.append(call)
        expect_failure()
        raise RuntimeError("ptxcache only wanted to see this compile")
    try:
        return cached(call, release)
    except CacheMissError:
        with contextlib.suppress(CacheMissError):
            earlier = earlier_tvm_arguments(call.compiler)
            return compile_source(call.source, options=call.options, output=call.output, name=call.name, **earlier)
        raise


def request_of(compile_one: Callable[[], object]) -> CompileRequest:
    """The request that `compile_one` would make."""
    asked: list[HostCompile] = []
    token = _asked.set(asked)
    try:
        compile_one()
    except RuntimeError:  # TVM's FFI would not preserve an exception class of our own
        if not asked:
            raise
    finally:
        _asked.reset(token)
    if not asked:
        raise ValueError("this module is compiled in a way that ptxcache cannot warm")
    (call,) = asked
    return call.job().request


def _parse_nvcc(command: list[str]) -> tuple[HostCompile, str] | None:
    """The compile and its output file, if the command makes device code of one source and nothing else."""
    options = list(tokens(command[1:]))
    names = [name for name, _ in options]
    sources = [name for name in names if name.endswith(".cu") and not name.startswith("-")]
    outputs = [output for output in _OUTPUTS if f"-{output}" in names]
    output_file = dict(options).get("-o")
    if len(sources) != 1 or len(outputs) != 1 or "-keep" in names or "-c" in names or not output_file:
        return None
    words = words_of(token for token in options if token[0] not in ("-o", *sources))
    source = Path(sources[0])
    return HostCompile("nvcc", source.read_text(), words, outputs[0], source.name, nvcc=command[0]), output_file


class _Process:
    """Imitates `Popen` for a compile that we cache. The compile runs in `communicate`, which is given the timeout."""

    def __init__(self, call: HostCompile, output_file: str, command: list[str], keywords: dict[str, Any]) -> None:
        self.call = call
        self.output_file = output_file
        self.command = command
        self.keywords = keywords
        self.returncode: int | None = None
        self.real: subprocess.Popen[bytes] | None = None  # only for a compile that is handed back

    def communicate(self, timeout: float | None = None) -> tuple[bytes, bytes | None]:
        if self.real is None and self.returncode is None:
            try:
                with time_limit(timeout):
                    artifact = compile_cached(self.call)
            except TimeoutError:
                expect_failure()
                self.returncode = -signal.SIGTERM
                raise subprocess.TimeoutExpired(self.command, timeout or 0) from None
            if artifact is not None:
                Path(self.output_file).write_bytes(artifact.data)
                self.returncode = 0
                return artifact.log.encode(), None
            self.real = subprocess.Popen(self.command, **self.keywords)
        if self.real is None:
            return b"", None
        said = self.real.communicate(timeout=timeout)
        self.returncode = self.real.returncode
        return said

    def kill(self) -> None:
        if self.real is not None:
            self.real.kill()


def _popen(original: Original, command: list[str], **keywords: Any) -> Any:
    if os.path.basename(command[0]) == "nvcc" and "-o" in command:
        parsed = _parse_nvcc(command)
        if parsed is not None:
            return _Process(*parsed, command, keywords)
        Cache().note_uncached("nvcc", "the command keeps its files, or is part of a link")
    return original(command, **keywords)


def _has_headers(home: str) -> bool:
    """Whether `home` has the toolkit's headers. It does not if nvcc is a wrapper script outside the toolkit."""
    return any(Path(home).glob("include/cuda_runtime.h")) or any(Path(home).glob("targets/*/include/cuda_runtime.h"))


def hook_nvcc(patches: Patches, module: Any, needs_headers: bool = False) -> None:
    def toolkit(original: Original) -> str:
        try:
            home = str(original())
        except (RuntimeError, OSError):
            return NO_TOOLKIT
        return NO_TOOLKIT if needs_headers and not _has_headers(home) else home

    patches.wrap_as_seen_by(module, "subprocess.Popen", _popen)
    patches.wrap(module, "find_cuda_path", toolkit)
    patches.guard(module, "compile_cuda")


def hook_both_compilers(patches: Patches, module: Any) -> bool:
    """Patch the `support.nvcc` module of TVM or TIRx.

    Their compile callbacks end up there, and so does a user's own.
    """
    if not has_hooks(module, {"_compile_cuda_nvrtc": (), "subprocess.Popen": (), "find_cuda_path": ()}):
        return False
    hook_nvcc(patches, module, needs_headers=True)
    patches.wrap(module, "_compile_cuda_nvrtc", serving(patches, compile_cached))
    return True


def cuda_modules(module: Any) -> list[Any]:
    """The CUDA modules among a TVM module and all that it imports."""
    found = [module] if module.kind == "cuda" else []
    return found + [inner for imported in module.imports for inner in cuda_modules(imported)]
