"""Which compiler a request may use, and how that compiler is run."""

from __future__ import annotations

from enum import Enum


class Choice(Enum):
    """A value is the pair of `backend` and `verbatim`, as calls take them and recordings store them."""

    # nvcc. nvJitLink may link where nvlink is absent.
    AUTO = ("auto", False)
    # As PyCUDA would: the same, with nothing added.
    PYCUDA = ("nvcc-first", False)
    # That compiler alone, with ptxcache's seed and, for NVRTC, its headers and checks.
    NVCC = ("nvcc", False)
    NVRTC = ("nvrtc", False)
    # That compiler alone, run as an adapter's framework would run it, with nothing added.
    HOSTS_NVCC = ("nvcc", True)
    HOSTS_NVRTC = ("nvrtc", True)
    # A build's own g++ command, which only the launcher runs.
    CXX = ("cxx", False)

    def __init__(self, backend: str, verbatim: bool) -> None:
        self.backend = backend
        self.verbatim = verbatim
        self.is_named = backend in ("nvcc", "nvrtc")

    @classmethod
    def of(cls, backend: str, *, verbatim: bool = False) -> Choice:
        """For a name from a record, a recording or a worker. Raises ValueError."""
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
