"""`install("torch")`: extensions build through the nvcc launcher, and `torch.cuda._compile_kernel` is cached."""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any

from ..binary.kinds import Kind
from .host_compile import HostCompile, cached
from .nvcc.cuda_home import launcher_for
from .patches import Patches, has_hooks, import_framework

_EXTENSIONS = "torch.utils.cpp_extension"
_NVRTC_ARGUMENTS = ("kernel_source", "kernel_name", "compute_capability", "cuda_include_dirs", "nvcc_options")
_patches = Patches()


def _hook_extensions() -> None:
    """Every way of building asks `_join_cuda_home` for nvcc. A user's PYTORCH_NVCC still comes first."""
    extensions: Any = sys.modules[_EXTENSIONS]
    if not has_hooks(extensions, {"_join_cuda_home": ()}):
        return
    join = extensions._join_cuda_home  # noqa: SLF001

    def join_cuda_home(*parts: str) -> str:
        path: str = join(*parts)
        return launcher_for(path) if parts == ("bin", "nvcc") else path

    _patches.set(extensions, "_join_cuda_home", join_cuda_home)


def _nvrtc_call(given: dict[str, Any], compatible_flags: list[str]) -> HostCompile:
    """The compile that `_nvrtc_compile` makes. It calls NVRTC through ctypes, so there is no later place to look."""
    import torch
    from torch.utils.cpp_extension import include_paths

    capability = given.get("compute_capability") or "{}{}".format(*torch.cuda.get_device_capability())
    folders = [*include_paths("cuda"), *(given.get("cuda_include_dirs") or ())]
    options = [f"--gpu-architecture=sm_{capability}", *(f"-I{folder}" for folder in folders)]
    options += [*(given.get("nvcc_options") or ()), *compatible_flags]
    kernel = given["kernel_name"]
    return HostCompile("nvrtc", given["kernel_source"], options, Kind.CUBIN, f"{kernel}.cu", (kernel,))


def _hook_nvrtc(utils: Any) -> None:
    import torch

    theirs = utils._nvrtc_compile  # noqa: SLF001

    @functools.wraps(theirs)
    def nvrtc_compile(*arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(theirs).bind(*arguments, **keywords).arguments
        call = _nvrtc_call(given, utils._get_gpu_rtc_compatible_flags())  # noqa: SLF001
        artifact = cached(call, lambda: torch.version.cuda and torch.version.cuda.partition(".")[0])
        if artifact is None:
            return theirs(*arguments, **keywords)
        return artifact.data, artifact.names[given["kernel_name"]]

    _patches.set(utils, "_nvrtc_compile", nvrtc_compile)


def install() -> bool:
    if import_framework("torch").version.hip:
        return False
    utils = import_framework("torch.cuda._utils")
    if has_hooks(utils, {"_nvrtc_compile": _NVRTC_ARGUMENTS, "_get_gpu_rtc_compatible_flags": ()}):
        _hook_nvrtc(utils)
    _patches.after_import(_EXTENSIONS, _hook_extensions)
    return True


def uninstall() -> None:
    _patches.undo()
