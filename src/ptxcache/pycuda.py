"""`pycuda.compiler`, with the cache behind it. docs/pycuda.md lists the differences."""

from typing import Any

from .adapters.pycuda.compiler import compile
from .adapters.pycuda.modules import DynamicModule, DynamicSourceModule, SourceModule

__all__ = ["DynamicModule", "DynamicSourceModule", "SourceModule", "compile"]


def __getattr__(name: str) -> Any:
    if name != "DEFAULT_NVCC_FLAGS":
        raise AttributeError(f"module 'ptxcache.pycuda' has no attribute {name!r}")
    import pycuda.compiler

    return pycuda.compiler.DEFAULT_NVCC_FLAGS  # PyCUDA's own list, so that a change shows in both
