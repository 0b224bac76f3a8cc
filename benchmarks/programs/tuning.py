"""Kernel Tuner on a matrix product: `tuning.py BACKEND [CONFIGURATIONS]`. Results are checked against numpy."""

import json
import sys

import numpy as np
from kernel_tuner import tune_kernel

SIZE = 512
SOURCE = """
extern "C" __global__ void product(float* c, const float* a, const float* b) {
    const int size = 512;
    int x = blockIdx.x * block_size_x + threadIdx.x, y = (blockIdx.y * block_size_y + threadIdx.y) * rows;
    float sums[rows] = {};
    #pragma unroll 64
    for (int k = 0; k < size; k++) {
        #pragma unroll
        for (int row = 0; row < rows; row++) sums[row] += a[(y + row) * size + k] * b[k * size + x];
    }
    for (int row = 0; row < rows; row++) c[(y + row) * size + x] = sums[row];
}
"""
SPACE = {"block_size_x": [16, 32], "block_size_y": [1, 2, 4, 8], "rows": [1, 2, 4, 8]}
if sys.argv[2:]:
    SPACE = {"block_size_x": [32], "block_size_y": [2], "rows": SPACE["rows"][: int(sys.argv[2])]}

if sys.argv[1] == "CUPY":
    import cupy

    # Kernel Tuner 1.5 fails on a GPU whose UUID CuPy does not give as 16 bytes.
    properties = cupy.cuda.runtime.getDeviceProperties
    cupy.cuda.runtime.getDeviceProperties = lambda device: properties(device) | {"uuid": bytes(16)}

a, b = np.random.default_rng(0).random((2, SIZE, SIZE), dtype=np.float32)
results, _ = tune_kernel(
    "product",
    SOURCE,
    (SIZE, SIZE),
    [np.zeros_like(a), a, b],
    SPACE,
    grid_div_y=["block_size_y", "rows"],
    answer=[a @ b, None, None],
    atol=1e-2,
    lang=sys.argv[1],
    quiet=True,
)
assert all(isinstance(result["time"], float) for result in results)
print(json.dumps({"configurations": len(results), "compile ms": sum(result["compile_time"] for result in results)}))
