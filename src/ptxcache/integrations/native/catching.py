"""The variables that make every process of a tree send its compiles to the cache."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping

from ...base import log
from ...base.config import CATCH, CATCH_NAMED
from ...errors import ToolchainError
from ..launcher.starting import launcher_command
from .build import CannotBuild, libc_release, native_library


def _add_word(environment: dict[str, str], name: str, word: str, separator: str) -> None:
    words = [each for each in environment.get(name, "").split(separator) if each]
    environment[name] = separator.join(dict.fromkeys([*words, word]))


def _preload(environment: dict[str, str], library: str) -> None:
    _add_word(environment, "LD_PRELOAD", library, ":")
    # A program that was built with AddressSanitizer would refuse to start behind another library.
    _add_word(environment, "ASAN_OPTIONS", "verify_asan_link_order=0", ":")


def _catch_programs(environment: dict[str, str]) -> None:
    environment["PTXCACHE_RUN_LAUNCHER"] = "\n".join([*launcher_command(), "caught"])
    _preload(environment, native_library("exec"))


def _catch_libraries(environment: dict[str, str]) -> None:
    if not libc_release() or sys.maxsize < 1 << 32:
        raise CannotBuild("that needs the loader of a 64-bit glibc")
    environment["PTXCACHE_RUN_HELPER"] = "\n".join([*launcher_command(), "helper"])
    _preload(environment, native_library("nvrtc"))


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
            _add_word(result, CATCH, compiler, " ")
            if compiler in named:
                _add_word(result, CATCH_NAMED, compiler, " ")
    return result
