"""The cache folders that we know, and carrying them from inside the program that uses them."""

from __future__ import annotations

import getpass
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial

from ...base import log
from ...base.config import as_variable, list_in
from ...base.threads import at_exit
from ..registry import FOLDERS
from ..startup import ptxcache_imports
from .carrier import Carrier, Folder, Program
from .machine import gpus_and_driver
from .own_code import digest_of, loaded_files

# The folders that this process or its parents carry. A child leaves them to its parent.
CARRIED = "PTXCACHE_RUN_CARRIED"
# Triton's kernels go through its cache manager, which knows what each depends on.
_OF_INDUCTOR = r"triton|triton_cache|precompiled_headers|precompiled_cache"


def _named_or(variable: str, default: Callable[[], str]) -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get(variable) or default()))


def _in_user_cache(name: str) -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", name)


def _inductor() -> Folder:
    path = _named_or("TORCHINDUCTOR_CACHE_DIR", lambda: f"{tempfile.gettempdir()}/torchinductor_{getpass.getuser()}")
    return Folder("inductor", path, _OF_INDUCTOR)


def _warp() -> Folder:
    path = _named_or("WARP_CACHE_PATH", lambda: _in_user_cache("warp"))
    return Folder("warp", path, r".*_p\d+_t\d+", can_move=True)


def _cutedsl() -> Folder:
    default = f"{tempfile.gettempdir()}/{getpass.getuser()}/cutlass_python_cache"
    return Folder("cutedsl", _named_or("CUTE_DSL_CACHE_DIR", lambda: default))


def driver_folder() -> Folder:
    return Folder("driver", _named_or("CUDA_CACHE_PATH", lambda: "~/.nv/ComputeCache"), can_move=True, has_index=True)


def _vllm() -> Folder:
    root = _named_or("VLLM_CACHE_ROOT", lambda: _in_user_cache("vllm"))
    return Folder("vllm", f"{root}/torch_compile_cache", _OF_INDUCTOR)


def _sglang() -> Folder:
    # `nv` is the driver's folder. The others hold builds by nvcc, which we catch.
    skipped = rf"{_OF_INDUCTOR}|nv|jit|flashinfer|\.cache|deep_gemm|tilelang"
    return Folder("sglang", _named_or("SGLANG_CACHE_DIR", lambda: "~/.cache/sglang"), skipped)


_FOLDERS = {
    "inductor": _inductor,
    "warp": _warp,
    "cutedsl": _cutedsl,
    "driver": driver_folder,
    "vllm": _vllm,
    "sglang": _sglang,
}


def this_program() -> Program | None:
    """None for a console or a notebook, whose code lies in no file."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    if "ipykernel" in sys.modules or os.path.basename(script or "").startswith("ipython"):
        return None
    # With -m, this is so while Python imports the packages above the module.
    if sys.argv[:1] in (["-c"], ["-m"]):
        words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
        return Program(f"python {sys.argv[0]}", ascii(words), sys.argv[1:], os.getcwd(), loaded_files)
    if script is None or not os.path.isfile(script):
        return None
    script = os.path.abspath(script)
    return Program(os.path.basename(script), digest_of(script), sys.argv[1:], os.path.dirname(script), loaded_files)


def is_carried(folder: Folder) -> bool:
    paths = list_in(os.environ.get(CARRIED))
    # The driver's folder stays behind when the one around it is carried.
    return folder.path in paths or (not folder.has_index and any(folder.path.startswith(f"{each}/") for each in paths))


def carry(folder: Folder, each_round: Callable[[], object] = bool) -> Carrier | None:
    program = this_program()
    if program is None or is_carried(folder):
        return None
    os.environ[CARRIED] = as_variable([*list_in(os.environ.get(CARRIED)), folder.path])
    carrier = Carrier(folder, program)
    carrier.begin()
    carrier.keep_storing(each_round)
    at_exit(carrier.finish)
    return carrier


class FolderAdapter:
    """Carries a folder from the moment that its framework is imported."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.undo: list[Callable[[], None]] = []

    def _begin(self) -> None:
        try:
            if self.name == "jax":
                from .jax import carry_from_first_compile

                self.undo.append(carry_from_first_compile())
            elif self.name == "driver" and not gpus_and_driver()[1]:
                return
            elif carrier := carry(_FOLDERS[self.name]()):
                self.undo.append(carrier.finish)
        except Exception as error:  # it would be raised by the program's own import
            log.warn_once(("folder", self.name), f"{self.name}'s folder is not carried: {error!r}")

    def install(self) -> bool:
        begin = self._begin
        for module in FOLDERS[self.name]:
            self.undo.append(partial(ptxcache_imports.cancel, module, begin))
            ptxcache_imports.after_import(module, begin)
        return True

    def uninstall(self) -> None:
        while self.undo:
            self.undo.pop()()
