"""Compile and link CUDA kernels at run time, and never do the same work twice.

The names in `__all__` and the module `ptxcache.pycuda` are the public interface. Every other
module is private.
"""

import sys
from typing import TYPE_CHECKING

from .base import forks as _forks  # noqa: F401
from .base.version import VERSION as _VERSION
from .errors import (
    CacheMissError,
    CompileError,
    DeviceError,
    Error,
    KernelNotFoundError,
    LinkError,
    ToolchainError,
    VerificationError,
)

# `run` and the launcher start often, and need little of the library. Python sets argv[0] to -m for a moment.
_IS_THE_COMMAND = (
    "ptxcache_command" in sys.modules
    or (sys.argv[:1] == ["-m"] and "ptxcache" in sys.orig_argv)
    or "".join(sys.argv[:1]).endswith("/ptxcache/catching/start.py")
)

if not _IS_THE_COMMAND:
    from .api.cache import Cache, use_bundle
    from .api.functions import (
        build,
        cached,
        compile_source,
        compile_to_ptx,
        get_function_from_module,
        link_modules,
        load_module,
    )
    from .runtime.artifact import Artifact
    from .runtime.module import Module
if TYPE_CHECKING:
    from . import pycuda as pycuda
    from .adapters import install, uninstall
    from .api.managing import EntryInfo, Stats
    from .warming.warm import WarmReport, warm

__version__ = _VERSION
__all__ = [
    "Artifact",
    "Cache",
    "CacheMissError",
    "CompileError",
    "DeviceError",
    "EntryInfo",
    "Error",
    "KernelNotFoundError",
    "LinkError",
    "Module",
    "Stats",
    "ToolchainError",
    "VerificationError",
    "WarmReport",
    "build",
    "cached",
    "compile_source",
    "compile_to_ptx",
    "get_function_from_module",
    "install",
    "link_modules",
    "load_module",
    "uninstall",
    "use_bundle",
    "warm",
]

# These public names are imported at first use, because a cache hit needs none of them. The values are their modules.
_LAZY_NAMES = {
    "EntryInfo": "api.managing",
    "Stats": "api.managing",
    "WarmReport": "warming.warm",
    "install": "adapters",
    "pycuda": "pycuda",
    "uninstall": "adapters",
    "warm": "warming.warm",
}


def __getattr__(name: str) -> object:
    if name not in (*__all__, "pycuda"):
        raise AttributeError(f"module 'ptxcache' has no attribute {name!r}")
    import importlib

    if name not in _LAZY_NAMES:  # in the command's process, as for an adapter from another package
        home = "api.cache" if name in ("Cache", "use_bundle") else "api.functions"
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    module = importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}")
    return module if name == "pycuda" else getattr(module, name)
