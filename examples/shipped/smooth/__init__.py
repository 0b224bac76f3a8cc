"""Smooths CuPy arrays, with kernels that come compiled in the wheel."""

from pathlib import Path

import cupy
import numpy as np

import ptxcache

_KERNELS = Path(__file__).with_name("kernels.cu")
_BUNDLE = Path(__file__).with_name("kernels.zip")
_NAMES = {"float32": "smooth<float>", "float64": "smooth<double>"}

ptxcache.install("cupy")
if _BUNDLE.exists():  # a checkout has none
    ptxcache.use_bundle(_BUNDLE)

_module = cupy.RawModule(code=f'#line 1 "{_KERNELS}"\n{_KERNELS.read_text()}', name_expressions=list(_NAMES.values()))


def smooth(values: cupy.ndarray) -> cupy.ndarray:
    """For a contiguous array of float32 or float64."""
    result = cupy.empty_like(values)
    kernel = _module.get_function(_NAMES[values.dtype.name])
    kernel(((values.size + 255) // 256,), (256,), (values, result, np.int32(values.size)))
    return result
