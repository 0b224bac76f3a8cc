"""Which compiler a request may use, and how that compiler is run."""

from __future__ import annotations

from enum import Enum


class Choice(Enum):
    """Each value is a (`backend`, `verbatim`) pair, as the API takes them and recordings store them.

    A verbatim compile gets the caller's source and options without any header, macro or fix of ours.
    """

    # nvcc compiles. nvlink links, or nvJitLink if nvlink is not installed.
    AUTO = ("auto", False)
    # Like AUTO, but without our random seed option, because PyCUDA passes none.
    PYCUDA = ("nvcc-first", False)
    # Only the named compiler, with our random seed option and, for NVRTC, our headers and checks.
    NVCC = ("nvcc", False)
    NVRTC = ("nvrtc", False)
    # Only the named compiler, verbatim. Adapters use these for their host framework's compiles.
    VERBATIM_NVCC = ("nvcc", True)
    VERBATIM_NVRTC = ("nvrtc", True)
    # A build's own g++ command, which only the launcher runs.
    CXX = ("cxx", False)

    def __init__(self, backend: str, verbatim: bool) -> None:
        self.backend = backend
        self.verbatim = verbatim
        self.compiler = {"nvrtc": "nvrtc", "cxx": "g++"}.get(backend, "nvcc")
        self.is_named = backend in ("nvcc", "nvrtc")

    @classmethod
    def of(cls, backend: str, *, verbatim: bool = False) -> Choice:
        """Look up a backend name that comes from an entry, a recording or a worker. Raises ValueError."""
        for choice in cls:
            if choice.value == (backend, verbatim):
                return choice
        raise ValueError(f"its backend, {backend!r}, is not one that this release knows")


# What a caller may give as `backend=`.
BACKEND_NAMES = {choice.backend: choice for choice in (Choice.AUTO, Choice.NVCC, Choice.NVRTC)}


def parse_backend(backend: object, what: str = "backend") -> Choice:
    if not isinstance(backend, str):
        raise TypeError(f"{what} must be a string, not {type(backend).__name__}")
    if backend.lower() not in BACKEND_NAMES:
        raise ValueError(f"{what} must be one of {', '.join(BACKEND_NAMES)}, not {backend!r}")
    return BACKEND_NAMES[backend.lower()]
