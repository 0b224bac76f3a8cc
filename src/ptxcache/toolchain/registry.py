"""The backends, and which of them a `Choice` allows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..request.choice import Choice
from .cxx import GXX, CxxToolchain
from .nvcc import NvccBackend
from .nvrtc import NvrtcBackend

if TYPE_CHECKING:
    from .backend import Backend, Toolchain

NVCC: Backend = NvccBackend()
NVRTC: Backend = NvrtcBackend()
_ROWS = (NVCC, NVRTC)

BACKENDS = {backend.name: backend for backend in _ROWS}
BACKEND_OF_TOOL = {tool: backend for backend in _ROWS for tool in (backend.compiler, backend.linker)}
TOOLCHAIN_OF_TOOL: dict[str, Toolchain] = {**BACKEND_OF_TOOL, GXX: CxxToolchain()}
TOOLCHAINS = {toolchain.name: toolchain for toolchain in TOOLCHAIN_OF_TOOL.values()}


def compiler_for(choice: Choice) -> Backend:
    return BACKENDS[choice.backend] if choice.is_named else NVCC


def linkers_of(choice: Choice) -> list[Backend]:
    """The backends that may link for `choice`, in order of preference."""
    return [BACKENDS[choice.backend]] if choice.is_named else list(_ROWS)


def choice_of_tool(tool: str) -> Choice:
    """The choice that leads to this compiler or linker alone."""
    return Choice.of(BACKEND_OF_TOOL[tool].name)
