"""Runs a framework's compile through the cache.

The compile runs in our worker, with the framework's source and options. The options are parsed and rewritten, so the
compiler's arguments and working directory are not literally the framework's.

A compile that we cannot reproduce is handed back to the framework. So is a source that does not compile, so that the
user gets the framework's own exception and message.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ..api.arguments import SharedArguments, expressions_of
from ..api.cache import SHIPPED, Cache, lookup_for
from ..base import log
from ..base.config import settings
from ..base.programs import which
from ..binary.kinds import Kind
from ..cache.lookup import Lookup
from ..errors import CacheMissError, CompileError, ToolchainError, VerificationError
from ..jobs.compile import CompileJob
from ..request.choice import Choice
from ..runtime.artifact import Artifact
from ..toolchain.discovery import find_tool
from ..toolchain.nvcc import named_nvcc
from ..toolchain.nvrtc.loaded import loaded_nvrtc
from ..toolchain.tools import release_of
from .patches import expect_failure

# A function that loads the framework's NVRTC and returns its release, like "13.0".
Release = Callable[[], str]


class HostCompile(NamedTuple):
    """A compile that the host framework is about to run."""

    compiler: str  # "nvrtc" or "nvcc"
    source: str
    options: list[str]  # as the framework would give them to that compiler, with the target
    output: str
    name: str
    name_expressions: tuple[str, ...] = ()
    nvcc: str | None = None  # the nvcc that the framework would run; if it does not exist, ours is used

    # False if the framework names its source after a temporary file, so that NVRTC does not search the working
    # directory.
    sees_working_dir: bool = True

    def job(self, library: str | None = None) -> CompileJob:
        """The job for this compile. `library` is the path of the framework's NVRTC."""
        arguments = SharedArguments(settings(), self.options, choice=Choice.of(self.compiler, verbatim=True))
        arguments.sees_working_dir = self.sees_working_dir
        request = arguments.request(self.source, self.name, Kind(self.output), expressions_of(self.name_expressions))
        nvcc = self.nvcc and which(self.nvcc)
        return CompileJob(request, arguments.detected, named_nvcc(nvcc) if nvcc else library)

    def run(self, release: Release | None = None, lookup: Lookup | None = None) -> Artifact:
        lookup = lookup or lookup_for(None, settings())
        # A frozen process accepts entries from any release, and may have no compiler to ask.
        if release is None or self.compiler != "nvrtc" or lookup.frozen:
            return Artifact(*lookup.fetch(self.job()))
        try:
            theirs = release()
        except Exception:  # the framework has no NVRTC, but a bundle from `use_bundle` may have this kernel
            if not lookup.shipped:
                raise
            return Artifact(*lookup.fetch(self.job()))
        library = loaded_nvrtc(theirs)
        if ours := find_tool("nvrtc", lookup.context.memo, program=library):
            _require_release(ours.version, theirs)
        entry, hit = lookup.fetch(self.job(library))
        if not entry.is_shipped:  # if ptxcache cannot find an NVRTC, an entry from any release can hit
            _require_release(entry.record["parts"][0]["version"], theirs)
        return Artifact(entry, hit)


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


def _require_release(ours: str, theirs: str) -> None:
    if release_of(ours)[:2] != release_of(theirs):
        raise ToolchainError(
            f"the framework uses NVRTC {theirs}, but ptxcache found {ours}; put its folder first on LD_LIBRARY_PATH"
        )


def attempt(call: HostCompile, release: Release | None = None, lookup: Lookup | None = None) -> Artifact | None:
    """The result, or None if it cannot be cached. Raises CompileError if the source does not compile."""
    try:
        return call.run(release, lookup)
    except CompileError as error:
        expect_failure(" ".join(str(error).split()[-40:]))
        raise
    except (CacheMissError, VerificationError):
        expect_failure()
        raise
    except (ValueError, ToolchainError) as error:
        why = str(error).partition("\n")[0]
        Cache().note_uncached(call.name, why)
        if isinstance(error, ToolchainError) and not settings().frozen:  # this will affect every kernel, so warn
            log.warn_once(("uncached", call.compiler), f"the framework's kernels are not cached: {why}")
        return None


def cached(call: HostCompile, release: Release | None = None) -> Artifact | None:
    """The result, or None if the framework must compile by itself."""
    try:
        artifact = attempt(call, release)
    except CompileError:
        artifact = None
    for observer in _observers.get():
        observer(call, artifact)
    return artifact


def may_lack_a_compiler() -> bool:
    """Whether this process may run without a compiler, because the cache is frozen or `use_bundle` was called."""
    return settings().frozen or bool(SHIPPED)
