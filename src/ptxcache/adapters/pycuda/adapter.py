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
    """Reached by whoever took `compile` out of `pycuda.compiler` before `install`."""
    is_default = cache_dir and os.path.basename(cache_dir) == "compiler-cache-v1"
    cache_dir = None if is_default else cache_dir or False
    return pycuda_compiler.code_in(
        pycuda_compiler.compile_entry(source, nvcc, options, keep, None, cache_dir, (), target)
    )


def _replace(owner: object, name: str, ours: Callable[..., Any]) -> None:
    patches.wrap(owner, name, lambda theirs, /, *arguments, **keywords: ours(*arguments, **keywords))


def install() -> None:
    try:
        import pycuda.compiler as theirs
    except ImportError as error:
        raise DeviceError(f"install() needs PyCUDA ({error}): pip install pycuda numpy") from None
    _replace(theirs, "compile", pycuda_compiler.compile)
    _replace(theirs, "compile_plain", _compile_plain)
    for method in ("__init__", "add_stdlib", "link"):
        _replace(theirs.DynamicModule, method, vars(DynamicModule)[method])
