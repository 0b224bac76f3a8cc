"""The cache folders that we know, and carrying them from inside the program that uses them."""

from __future__ import annotations

import getpass
import os
import sys
import tempfile
from collections.abc import Callable

from ...base.config import as_variable, list_in
from ...base.threads import at_exit
from .carrier import Carrier, Folder, Program
from .own_code import digest_of, loaded_files
from .run_files import folder_of_run

# The folders that this process or its parents carry, each after that process's id. A child leaves them to its parent.
CARRIED = "PTXCACHE_RUN_CARRIED"
_carried_here: set[str] = set()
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


KNOWN_FOLDERS = {
    "inductor": _inductor,
    "warp": _warp,
    "cutedsl": _cutedsl,
    "driver": driver_folder,
    "vllm": _vllm,
    "sglang": _sglang,
}


def this_program() -> Program | None:
    """None for a console or a notebook, whose code lies in no file."""
    # A process that multiprocessing has spawned has its parent's arguments before it has its main module.
    script = getattr(sys.modules["__main__"], "__file__", None) or "".join(sys.argv[:1])
    if "ipykernel" in sys.modules or os.path.basename(script).startswith("ipython"):
        return None
    # With -m, this is so while Python imports the packages above the module.
    if sys.argv[:1] in (["-c"], ["-m"]):
        words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
        return Program(f"python {sys.argv[0]}", ascii(words), sys.argv[1:], os.getcwd(), loaded_files)
    if not os.path.isfile(script):
        return None
    script = os.path.abspath(script)
    name = "/".join(script.split("/")[-2:]) if script.endswith("__main__.py") else os.path.basename(script)
    return Program(name, digest_of(script), sys.argv[1:], os.path.dirname(script), loaded_files)


def is_carried(folder: Folder) -> bool:
    pairs = [text.partition(" ") for text in list_in(os.environ.get(CARRIED))]
    # After an `exec`, the variable still has what this very process carried before.
    paths = [path for process, _, path in pairs if process != str(os.getpid()) or path in _carried_here]
    # The driver's folder stays behind when the one around it is carried.
    return folder.path in paths or (not folder.has_index and any(folder.path.startswith(f"{each}/") for each in paths))


def note_as_carried(folder: Folder) -> None:
    _carried_here.add(folder.path)
    os.environ[CARRIED] = as_variable([*list_in(os.environ.get(CARRIED)), f"{os.getpid()} {folder.path}"])


def carry(folder: Folder) -> Carrier | None:
    program = this_program()
    if program is None or is_carried(folder):
        return None
    folder_of_run()
    note_as_carried(folder)
    carrier = Carrier(folder, program)
    carrier.begin()
    carrier.keep_storing()
    at_exit(carrier.finish)
    return carrier
