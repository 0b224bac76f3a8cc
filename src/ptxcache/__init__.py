"""Compile and link CUDA kernels at run time, and never do the same work twice.

The names in `__all__` and the module `ptxcache.pycuda` are the public interface. Every other
module is private.
"""

from typing import TYPE_CHECKING

from .api.functions import build, compile_source, compile_to_ptx, get_function_from_module, link_modules, load_module
from .base.version import VERSION as _VERSION
from .cache.public import Cache
from .errors import (
    CacheMissError,
    CompileError,
    DeviceError,
    Error,
    KernelNotFoundError,
    LinkError,
    ToolchainError,
)
from .runtime.artifact import Artifact
from .runtime.module import Module

if TYPE_CHECKING:
    from . import pycuda as pycuda
    from .integrations import install, uninstall
    from .warming.warm import warm

__version__ = _VERSION
__all__ = [
    "Artifact",
    "Cache",
    "CacheMissError",
    "CompileError",
    "DeviceError",
    "Error",
    "KernelNotFoundError",
    "LinkError",
    "Module",
    "ToolchainError",
    "build",
    "compile_source",
    "compile_to_ptx",
    "get_function_from_module",
    "install",
    "link_modules",
    "load_module",
    "uninstall",
    "warm",
]


def __getattr__(name: str) -> object:
    homes = {"install": "integrations", "uninstall": "integrations", "warm": "warming.warm", "pycuda": "pycuda"}
    if name not in homes:
        raise AttributeError(f"module 'ptxcache' has no attribute {name!r}")
    import importlib

    module = importlib.import_module(f"{__name__}.{homes[name]}")
    return module if name == "pycuda" else getattr(module, name)
