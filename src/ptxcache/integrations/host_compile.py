"""One compile that a framework is about to make, made through the cache instead.

Whatever we cannot do exactly as the framework would is handed back to it. So is a source that does
not compile, so that the user gets the framework's own exception and text.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ..api.arguments import SharedArguments, expressions_of
from ..base.config import settings
from ..binary.kinds import Kind
from ..cache.compile_job import CompileJob
from ..cache.public import Cache, lookup_for
from ..errors import CompileError, ToolchainError
from ..request.choice import Choice
from ..runtime.artifact import Artifact
from ..toolchain.discovery import find_tool
from ..toolchain.nvcc import named_nvcc
from ..toolchain.programs import which

# Gives the release of the framework's NVRTC, like "13.0"; None if it is ours or is not known.
Release = Callable[[], str | None]


class HostCompile(NamedTuple):
    compiler: str  # "nvrtc" or "nvcc"
    source: str
    options: list[str]  # as the framework would give them to that compiler, with the target
    output: str
    name: str
    name_expressions: tuple[str, ...] = ()
    nvcc: str | None = None  # the one that the framework would start. Where that is missing, ours serves.

    # False if the framework names its source after a temporary file, so that NVRTC looks for no header here.
    sees_working_dir: bool = True

    def job(self) -> CompileJob:
        arguments = SharedArguments(settings(), self.options, choice=Choice.of(self.compiler, verbatim=True))
        arguments.sees_working_dir = self.sees_working_dir
        request = arguments.request(self.source, self.name, Kind(self.output), expressions_of(self.name_expressions))
        nvcc = self.nvcc and which(self.nvcc)
        return CompileJob(request, arguments.detected, nvcc and named_nvcc(nvcc))

    def run(self) -> Artifact:
        return Artifact(*lookup_for(None, settings()).fetch(self.job()))


Observer = Callable[[HostCompile, Artifact | None], None]
_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


@contextmanager
def observed(observer: Observer) -> Iterator[None]:
    """Tell `observer` of each compile in the block, with None for one that was handed back."""
    token = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(token)


def _require_release(ours: str, theirs: str | None) -> None:
    if theirs and not f"{ours}.".startswith(f"{theirs}."):
        raise ToolchainError(f"the framework uses NVRTC {theirs}, but ptxcache found {ours}")


def _run_as_the_framework_would(call: HostCompile, release: Release) -> Artifact:
    # A frozen process takes what it was given, and may have no compiler to ask.
    if call.compiler != "nvrtc" or settings().frozen:
        return call.run()
    theirs = release()
    if ours := find_tool("nvrtc", lookup_for(None, settings()).context.memo):
        _require_release(ours.version, theirs)
    artifact = call.run()
    _require_release(artifact.compiler.removeprefix("nvrtc "), theirs)  # with no NVRTC of ours, any release can hit
    return artifact


def attempt(call: HostCompile, release: Release = lambda: None) -> Artifact | None:
    """The result, or None if it cannot be cached. Raises CompileError if the source does not compile."""
    try:
        return _run_as_the_framework_would(call, release)
    except (ValueError, ToolchainError) as error:
        Cache().note_uncached(call.name, str(error).partition("\n")[0])
        return None


def cached(call: HostCompile, release: Release = lambda: None) -> Artifact | None:
    """The result, or None if the framework must compile by itself."""
    try:
        artifact = attempt(call, release)
    except CompileError:
        artifact = None
    for observer in _observers.get():
        observer(call, artifact)
    return artifact


def nvrtc_output(options: list[str]) -> str:
    """What NVRTC makes of these options."""
    if "-dlto" in options or "--dlink-time-opt" in options:
        return Kind.LTOIR
    is_real = any(word.startswith(("-arch=sm_", "--gpu-architecture=sm_", "sm_")) for word in options)
    return Kind.CUBIN if is_real else Kind.PTX
