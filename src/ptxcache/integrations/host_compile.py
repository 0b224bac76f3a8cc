"""One compile that a framework is about to make, made through ptxcache's public calls instead.

Whatever we cannot do exactly as the framework would is handed back to it. So is a source that does
not compile, so that the user gets the framework's own exception and text.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ..api.functions import compile_source
from ..cache.public import Cache
from ..errors import CompileError, ToolchainError
from ..runtime.artifact import Artifact


class HostCompile(NamedTuple):
    compiler: str  # "nvrtc" or "nvcc"
    source: str
    options: list[str]  # as the framework would give them to that compiler, with the target
    output: str
    name: str
    name_expressions: tuple[str, ...] = ()

    def run(self) -> Artifact:
        return compile_source(
            self.source,
            options=self.options,
            output=self.output,
            name=self.name,
            name_expressions=self.name_expressions,
            backend=self.compiler,
            verbatim=True,
        )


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


def _attempt(call: HostCompile, release: Callable[[], str | None]) -> Artifact | None:
    try:
        artifact = call.run()
    except CompileError:
        return None
    except (ValueError, ToolchainError) as error:
        Cache().note_uncached(call.name, str(error).partition("\n")[0])
        return None
    # A frozen process takes what it was given, and may have no compiler to ask.
    theirs = None if Cache().frozen else release()
    if theirs and not f"{artifact.compiler}.".startswith(f"{call.compiler} {theirs}."):
        why = f"the framework uses {call.compiler} {theirs}, but ptxcache found {artifact.compiler}"
        Cache().note_uncached(call.name, why)
        return None
    return artifact


def cached(call: HostCompile, release: Callable[[], str | None] = lambda: None) -> Artifact | None:
    """The result, or None if the framework must compile by itself. `release` gives its compiler's, like "13.0"."""
    artifact = _attempt(call, release)
    for observer in _observers.get():
        observer(call, artifact)
    return artifact


def nvrtc_output(options: list[str]) -> str:
    """What NVRTC makes of these options."""
    if "-dlto" in options or "--dlink-time-opt" in options:
        return "ltoir"
    is_real = any(word.startswith(("-arch=sm_", "--gpu-architecture=sm_", "sm_")) for word in options)
    return "cubin" if is_real else "ptx"
