"""`install("torch")`: extensions build through the launcher, and `torch.cuda._compile_kernel` is cached."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..api.cache import SHIPPED
from ..base import log
from ..base.config import CATCH, RUN_BUNDLES, as_variable
from ..catching.cuda_home import launcher_for
from ..catching.environment import catching
from .nvrtc_calls import serve_ctypes
from .patches import Original, Patches, expect_failure, import_framework

_EXTENSIONS = "torch.utils.cpp_extension"

patches = Patches("torch")


def _join_cuda_home(original: Original, *parts: str) -> str:
    """Return our launcher when PyTorch asks for nvcc, as all its build paths do. A user's PYTORCH_NVCC still wins."""
    path: str = original(*parts)
    is_caught = "nvcc" in os.environ.get(CATCH, "").split()  # `ptxcache run` intercepts nvcc already
    return launcher_for(path) if parts == ("bin", "nvcc") and not is_caught else path


def _run(original: Original, command: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Wraps `subprocess.run`, so that the C++ compiles that ninja starts are intercepted."""
    if not isinstance(command, str) and os.path.basename(command[0]) == "ninja":
        keywords["env"] = catching(keywords.get("env") or os.environ, ["cxx"])
        keywords["env"][RUN_BUNDLES] = as_variable([bundle.location for bundle in SHIPPED])
    expect_failure()  # a failure of the command is not the adapter's fault
    return original(command, *arguments, **keywords)


def _hook_extensions() -> None:
    patches.wrap(sys.modules[_EXTENSIONS], "_join_cuda_home", _join_cuda_home)
    patches.wrap_as_seen_by(sys.modules[_EXTENSIONS], "subprocess.run", _run)


def install() -> bool:
    if import_framework("torch").version.hip:
        log.warn("torch is left alone: it is built for ROCm")
        return False
    utils = import_framework("torch.cuda._utils")
    if hasattr(utils, "_nvrtc_compile"):  # from 2.8 on
        serve_ctypes(patches, utils, "_nvrtc_compile")
    patches.after_import(_EXTENSIONS, _hook_extensions)
    return True
