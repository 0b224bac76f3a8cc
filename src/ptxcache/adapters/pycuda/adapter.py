"""`install()` for PyCUDA.

Its classes are changed in place and not replaced, so modules that imported them earlier are covered.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ...errors import DeviceError
from ..patches import Patches
from . import compiler as pycuda_compiler
from .modules import DynamicModule

patches = Patches("pycuda")


def _compile_plain(
    source: str, options: list[str], keep: bool, nvcc: str, cache_dir: Any, target: str = "cubin"
) -> bytes:
    """Replaces PyCUDA's `compile_plain`, for code that imported `compile` from `pycuda.compiler` before `install`."""
    is_default = cache_dir and os.path.basename(cache_dir) == "compiler-cache-v1"
    cache_dir = None if is_default else cache_dir or False
    return pycuda_compiler.code_in(
        pycuda_compiler.compile_entry(source, nvcc, options, keep, None, cache_dir, (), target)
    )


def _replace(owner: object, name: str, ours: Callable[..., Any]) -> None:
    patches.wrap(owner, name, lambda original, /, *arguments, **keywords: ours(*arguments, **keywords))


def install() -> None:
    try:
        import pycuda.compiler as original
    except ImportError as error:
        raise DeviceError(f"install() needs PyCUDA ({error}): pip install pycuda numpy") from None
    _replace(original, "compile", pycuda_compiler.compile)
    _replace(original, "compile_plain", _compile_plain)
    for method in ("__init__", "add_stdlib", "link"):
        _replace(original.DynamicModule, method, vars(DynamicModule)[method])
