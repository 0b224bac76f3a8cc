"""The variables that make every process of a tree send its compiles to the cache."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping

from ..base import log
from ..base.config import CATCH, CATCH_NAMED
from ..base.native import CannotBuild, add_word, libc_release, native_library, preload
from ..errors import ToolchainError
from .starting import launcher_command


def _catch_programs(environment: dict[str, str]) -> None:
    environment["PTXCACHE_RUN_LAUNCHER"] = "\n".join([*launcher_command(), "caught"])
    preload(environment, native_library("exec"))


def _catch_libraries(environment: dict[str, str]) -> None:
    if not libc_release() or sys.maxsize < 1 << 32:
        raise CannotBuild("that needs the loader of a 64-bit glibc")
    environment["PTXCACHE_RUN_HELPER"] = "\n".join([*launcher_command(), "helper"])
    preload(environment, native_library("nvrtc"))


def catching(environment: Mapping[str, str], compilers: Collection[str], named: Collection[str] = ()) -> dict[str, str]:
    """`environment`, with `compilers` caught too. For those that are `named`, a frozen miss is an error."""
    result = dict(environment)
    for group, catch in ((("nvcc", "cxx"), _catch_programs), (("nvrtc",), _catch_libraries)):
        wanted = [compiler for compiler in group if compiler in compilers]
        try:
            if wanted:
                catch(result)
        except (CannotBuild, ToolchainError) as error:
            log.warn_once(group, f"{' and '.join(wanted)} will not be cached: {error}")
            continue
        for compiler in wanted:
            add_word(result, CATCH, compiler, " ")
            if compiler in named:
                add_word(result, CATCH_NAMED, compiler, " ")
    return result
