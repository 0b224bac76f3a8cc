"""The backends, and what a caller's `backend=` means."""

from __future__ import annotations

from .backend import AUTO, NVCC_FIRST, Backend
from .nvcc import NvccBackend
from .nvrtc import NvrtcBackend

NVCC: Backend = NvccBackend()
NVRTC: Backend = NvrtcBackend()
# In the order in which `auto` tries them.
_ROWS = (NVCC, NVRTC)

BACKENDS = {backend.name: backend for backend in _ROWS}
BACKEND_OF_TOOL = {tool: backend for backend in _ROWS for tool in (backend.compiler, backend.linker)}
CHOICES = (AUTO, *BACKENDS)


def parse_backend(backend: object, what: str = "backend") -> str:
    if not isinstance(backend, str):
        raise TypeError(f"{what} must be a string, not {type(backend).__name__}")
    if backend.lower() not in CHOICES:
        raise ValueError(f"{what} must be one of {', '.join(CHOICES)}, not {backend!r}")
    return backend.lower()


def backends_for(choice: str) -> list[Backend]:
    """The backends that a request may use, in the order to try them."""
    return list(_ROWS) if choice in (AUTO, NVCC_FIRST) else [BACKENDS[choice]]


def title_of(tool: str) -> str:
    return BACKEND_OF_TOOL[tool].titles.get(tool, tool) if tool in BACKEND_OF_TOOL else tool
