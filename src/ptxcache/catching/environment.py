"""The variables that make every process of a tree send its compiles to the cache."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping

from ..base import log
from ..base.config import CATCH, CATCH_NAMED
from ..base.native import CannotBuild, add_word, libc_release, native_library, preload
from ..errors import ToolchainError
from .starting import launcher_command


def catching(environment: Mapping[str, str], compilers: Collection[str], named: Collection[str] = ()) -> dict[str, str]:
    """`environment`, with `compilers` caught too. For those that are `named`, a frozen miss is an error."""
    result = dict(environment)
    try:
        if not libc_release() or sys.maxsize < 1 << 32:
            raise CannotBuild("that needs the loader of a 64-bit glibc")
        python, *_, script, folders = launcher_command()
        preload(result, native_library("catch"))
    except (CannotBuild, ToolchainError) as error:
        log.warn_once("catching", f"{' and '.join(compilers)} will not be cached: {error}")
        return result
    result |= {"PTXCACHE_RUN_PYTHON": python, "PTXCACHE_RUN_SCRIPT": script, "PTXCACHE_RUN_FOLDERS": folders}
    for compiler in compilers:
        add_word(result, CATCH, compiler, " ")
        if compiler in named:
            add_word(result, CATCH_NAMED, compiler, " ")
    return result
