"""The adapters that come with ptxcache.

Each is a module with a `patches` object, and an `install()` that applies them.
"""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from ..base.files import list_folder, read_or_empty

# Other packages add theirs under this entry-point group.
ENTRY_POINTS = "ptxcache.adapters"


class Row(NamedTuple):
    module: str  # the adapter, below ptxcache.adapters
    framework: str  # `ptxcache run` installs the adapter once the program has imported this module
    # If importing `framework` does not imply a compile: the module that does. `ptxcache run` suggests the adapter only
    # to a program that has imported this module.
    compiles_in: str = ""


ADAPTERS = {
    "pycuda": Row("pycuda.adapter", "pycuda.compiler"),
    "cupy": Row("cupy", "cupy"),
    "kernel_tuner": Row("kernel_tuner", "kernel_tuner"),
    "torch": Row("torch", "torch", compiles_in="torch.utils.cpp_extension"),
    "tilelang": Row("tvm_family.tilelang", "tilelang"),
    "tvm": Row("tvm_family.tvm", "tvm"),
    "tirx": Row("tvm_family.tirx", "tvm_tirx"),
    "triton": Row("jits.triton", "triton", compiles_in="triton.compiler"),
}
# The cache folders that adapters/jits/folders.py knows. Each is carried once one of its modules has been imported.
FOLDERS = {
    "inductor": ("torch._inductor.compile_fx",),
    "jax": ("jax",),
    "warp": ("warp",),
    "cutedsl": ("cutlass.cute",),
    "driver": ("torch", "cupy", "jax", "warp", "pycuda.driver", "cuda.bindings.driver"),
    "vllm": ("vllm",),
    "sglang": ("sglang",),
}
# What `ptxcache run --with` can catch in any process, with no adapter.
COMPILERS = ("nvcc", "cxx", "nvrtc")


def other_adapters() -> list[str]:
    infos = (
        os.path.join(folder, name) for folder in sys.path for name in list_folder(folder) if name.endswith("-info")
    )
    if not any(ENTRY_POINTS.encode() in read_or_empty(f"{info}/entry_points.txt") for info in infos):
        return []  # importing the module below would double the time that `ptxcache run` takes
    from importlib.metadata import entry_points

    return sorted(entry_points(group=ENTRY_POINTS).names)


def check_name(name: str, also: tuple[str, ...] = ()) -> None:
    if not isinstance(name, str):
        raise TypeError(f"an adapter's name must be a string like 'pycuda', not {name!r}")
    if name not in (*ADAPTERS, *FOLDERS) and name not in (others := other_adapters()):
        raise ValueError(f"no adapter for {name!r}; there are {', '.join([*ADAPTERS, *FOLDERS, *others, *also])}")
