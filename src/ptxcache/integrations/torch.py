"""`install("torch")`: extensions build through the nvcc launcher, and `torch.cuda._compile_kernel` is cached."""

from __future__ import annotations

import sys

from ..base import log
from .nvcc.cuda_home import launcher_for
from .nvrtc_ctypes import serve_ctypes
from .patches import Patches, Theirs, import_framework

_EXTENSIONS = "torch.utils.cpp_extension"

patches = Patches("torch")


def _join_cuda_home(theirs: Theirs, *parts: str) -> str:
    """Every way of building asks this for nvcc. A user's PYTORCH_NVCC still comes first."""
    path: str = theirs(*parts)
    return launcher_for(path) if parts == ("bin", "nvcc") else path


def _hook_extensions() -> None:
    patches.wrap(sys.modules[_EXTENSIONS], "_join_cuda_home", _join_cuda_home)


def install() -> bool:
    if import_framework("torch").version.hip:
        log.warn("torch is left alone: it is built for ROCm")
        return False
    utils = import_framework("torch.cuda._utils")
    if hasattr(utils, "_nvrtc_compile"):  # from 2.8 on
        serve_ctypes(patches, utils, "_nvrtc_compile")
    patches.after_import(_EXTENSIONS, _hook_extensions)
    return True
