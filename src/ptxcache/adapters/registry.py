"""The adapters that come with ptxcache.

Each is a module with a `patches` object, and an `install()` that applies them.
"""

from __future__ import annotations

from typing import NamedTuple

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
}


# What `ptxcache run --with` can catch in any process, with no adapter.
COMPILERS = ("nvcc", "cxx", "nvrtc")


def other_adapters() -> list[str]:
    from importlib.metadata import entry_points

    return sorted(entry_points(group=ENTRY_POINTS).names)


def check_name(name: str, also: tuple[str, ...] = ()) -> None:
    if not isinstance(name, str):
        raise TypeError(f"an adapter's name must be a string like 'pycuda', not {name!r}")
    if name not in ADAPTERS and name not in (others := other_adapters()):
        raise ValueError(f"no adapter for {name!r}; there are {', '.join([*ADAPTERS, *others, *also])}")
