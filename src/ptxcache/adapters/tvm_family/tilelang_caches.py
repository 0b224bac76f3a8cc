"""Puts receipts into TileLang's kernel cache and its saved autotune results, and checks them."""

from __future__ import annotations

import functools
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ...api.cache import Cache
from ...base.scratch import scratch_folder
from ..host_compile import observed
from ..patches import Original, Patches
from .receipts import Receipt, first_valid_key

# What we need of `tilelang`, as `has_hooks` takes it.
HOOKS = {
    "cache.kernel_cache.KernelCache._generate_key": (),
    "cache.kernel_cache.KernelCache._get_namespace_root": (),
    "cache.kernel_cache.KernelCache._load_kernel_from_disk": (),
    "cache.kernel_cache.KernelCache._save_kernel_to_disk": ("key", "kernel"),
    "cache.kernel_cache.KernelCache._save_kernel_source_code_to_disk": ("kernel", "cache_path"),
    "autotuner.tuner.AutoTuner.generate_cache_key": (),
    "autotuner.tuner.AutoTuner._save_result_to_disk": ("key", "result"),
    "autotuner.param.AutotuneResult.load_from_disk": ("path",),
    "autotuner.param.AutotuneResult._save_kernel_to_disk": ("cache_path", "kernel"),
}
_ATTRIBUTE = "_ptxcache_receipt"  # the attribute that holds a kernel's receipt
_being_made: ContextVar[Receipt | None] = ContextVar("being_made", default=None)


def _receipt_of(kernel: Any) -> Receipt | None:
    return getattr(kernel, _ATTRIBUTE, None)


def _can_be_checked(kernel: Any) -> bool:
    receipt = _receipt_of(kernel)
    return receipt is not None and not receipt.has_gap


def _roots() -> list[str] | None:
    """The directories that TileLang's cache reads, or None for a release that has only one."""
    from tilelang import env

    return list(env.get_cache_read_dirs()) if hasattr(env, "get_cache_read_dirs") else None


def _kernel_places(cache: Any, key: str) -> list[str]:
    roots = _roots()
    if roots is None:
        return [cache._get_cache_path(key)]  # noqa: SLF001
    return [os.path.join(cache._get_namespace_root(root), cache.cache_root_dir, key) for root in roots]  # noqa: SLF001


def _tuning_places(tuner: Any, key: str) -> list[str]:
    roots = _roots()
    folders = [tuner.cache_dir] if roots is None else map(tuner._get_cache_dir, roots)  # noqa: SLF001
    return [os.path.join(folder, key) for folder in folders]


@contextmanager
def _new_receipt() -> Iterator[Receipt]:
    """A receipt for all that is compiled in the block."""
    receipt = Receipt()
    token = _being_made.set(receipt)
    try:
        with observed(receipt.add_compile):
            yield receipt
    finally:
        _being_made.reset(token)


def _make_kernel(original: Original, kernel: Any, *arguments: Any, **keywords: Any) -> None:
    with _new_receipt() as receipt:
        original(kernel, *arguments, **keywords)
    if not keywords.get("from_database"):
        if not receipt.compiles:
            receipt.add_nvcc_version()
        setattr(kernel, _ATTRIBUTE, receipt)


def _make_group(original: Original, *arguments: Any, **keywords: Any) -> Any:
    """The autotuner can compile several configurations as one source."""
    with _new_receipt() as receipt:
        results = original(*arguments, **keywords)
    for _, _, kernel, _ in results:
        if kernel is not None:
            setattr(kernel, _ATTRIBUTE, receipt)
    return results


def _kernel_key(original: Original, cache: Any, *arguments: Any, **keywords: Any) -> str:
    memory = cache._memory_cache  # noqa: SLF001
    key = original(cache, *arguments, **keywords)
    return first_valid_key(key, functools.partial(_kernel_places, cache), lambda key: _receipt_of(memory.get(key)))


def _tuning_key(original: Original, tuner: Any, *arguments: Any, **keywords: Any) -> str | None:
    def in_memory(key: str) -> Receipt | None:
        return _receipt_of(getattr(tuner._memory_cache.get(key), "kernel", None))  # noqa: SLF001

    key = original(tuner, *arguments, **keywords)
    return None if key is None else first_valid_key(key, functools.partial(_tuning_places, tuner), in_memory)


def _load_kernel(original: Original, cache: Any, key: str, *arguments: Any, **keywords: Any) -> Any:
    kernel = original(cache, key, *arguments, **keywords)
    if kernel is not None:  # an autotune result that uses this kernel will need the receipt
        setattr(kernel, _ATTRIBUTE, Receipt.load(next(filter(os.path.lexists, _kernel_places(cache, key)), "")))
    return kernel


def _save_kernel(original: Original, cache: Any, key: str, kernel: Any, *arguments: Any, **keywords: Any) -> None:
    if _can_be_checked(kernel):
        original(cache, key, kernel, *arguments, **keywords)


def _load_tuning(original: Original, path: Path, *arguments: Any, **keywords: Any) -> Any:
    result = original(path, *arguments, **keywords)
    if result is not None:
        setattr(result.kernel, _ATTRIBUTE, Receipt.load(str(path)))
    return result


def _save_tuning(original: Original, tuner: Any, key: str, result: Any, *arguments: Any, **keywords: Any) -> None:
    if _can_be_checked(result.kernel):
        original(tuner, key, result, *arguments, **keywords)
    else:
        Cache().note_uncached("an autotune result", "ptxcache did not see its kernel being compiled")


def _add_receipt(kernel: Any, entry: str) -> None:
    if _can_be_checked(kernel):
        getattr(kernel, _ATTRIBUTE).save(entry)


def _stage_kernel(
    original: Original, cache: Any, kernel: Any, cache_path: str, *arguments: Any, **keywords: Any
) -> None:
    original(cache, kernel, cache_path, *arguments, **keywords)
    _add_receipt(kernel, cache_path)


def _stage_tuning(
    original: Original, result: Any, cache_path: Path, kernel: Any, *arguments: Any, **keywords: Any
) -> None:
    original(result, cache_path, kernel, *arguments, **keywords)
    _add_receipt(kernel, str(cache_path))


def _run_and_list_headers(original: Original, command: list[str], **keywords: Any) -> Any:
    """`subprocess.run`, for the `cython` execution backend.

    That backend builds host and device code in one nvcc command, which we do not cache. We only
    have nvcc list the headers that it read.
    """
    receipt = _being_made.get()
    if receipt is None or os.path.basename(command[0]) != "nvcc":
        return original(command, **keywords)
    Cache().note_uncached("nvcc --shared", "TileLang's cython backend builds a host library")
    with scratch_folder() as folder:
        listing = Path(folder, "headers.d")
        done = original([*command, "-MMD", "-MF", str(listing), "-MT", "library"], **keywords)
        if done.returncode == 0:
            paths = shlex.split(listing.read_text().partition(":")[2].replace("\\\n", " "))
            receipt.add_files(sorted({path for path in paths if path not in command}))
    return done


def hook_caches(patches: Patches) -> None:
    from tilelang.autotuner.param import AutotuneResult
    from tilelang.autotuner.tuner import AutoTuner
    from tilelang.cache.kernel_cache import KernelCache
    from tilelang.jit.adapter import libgen
    from tilelang.jit.kernel import JITKernel

    patches.wrap(JITKernel, "__init__", _make_kernel)
    patches.wrap(KernelCache, "_generate_key", _kernel_key)
    patches.wrap(KernelCache, "_load_kernel_from_disk", _load_kernel)
    patches.wrap(KernelCache, "_save_kernel_to_disk", _save_kernel)
    for owner in (KernelCache, *KernelCache.__subclasses__()):
        if "_save_kernel_source_code_to_disk" in vars(owner):
            patches.wrap(owner, "_save_kernel_source_code_to_disk", _stage_kernel)
    patches.wrap(AutoTuner, "generate_cache_key", _tuning_key)
    patches.wrap(AutoTuner, "_save_result_to_disk", _save_tuning)
    patches.wrap(AutotuneResult, "load_from_disk", _load_tuning)
    tuner = sys.modules[AutoTuner.__module__]
    if hasattr(tuner, "compile_grouped_unit_tvm_ffi"):
        patches.wrap(tuner, "compile_grouped_unit_tvm_ffi", _make_group)
    patches.wrap(AutotuneResult, "_save_kernel_to_disk", _stage_tuning)
    patches.wrap_as_seen_by(libgen, "subprocess.run", _run_and_list_headers)
