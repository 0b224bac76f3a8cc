"""A TileLang GEMM, compiled or autotuned, and checked against PyTorch: `tilelang_program.py gemm|autotune`."""

import json
import sys
import time

import psutil
import tilelang
import tilelang.language as T
import torch
from tilelang.autotuner import AutoTuner

SHAPE = (256, 256)


def gemm(tile=64):
    @T.prim_func
    def main(a: T.Tensor(SHAPE, "float16"), b: T.Tensor(SHAPE, "float16"), c: T.Tensor(SHAPE, "float16")):
        with T.Kernel(256 // tile, 256 // tile, threads=128) as (column, row):
            left, right = T.alloc_shared((tile, 32), "float16"), T.alloc_shared((32, tile), "float16")
            total = T.alloc_fragment((tile, tile), "float32")
            T.clear(total)
            for k in T.Pipelined(8, num_stages=2):
                T.copy(a[row * tile, k * 32], left)
                T.copy(b[k * 32, column * tile], right)
                T.gemm(left, right, total)
            T.copy(total, c[row * tile, column * tile])

    return main


a, b = torch.randn(2, *SHAPE, dtype=torch.float16, device="cuda")
started = time.perf_counter()
if sys.argv[1] == "gemm":
    kernel = tilelang.compile(gemm(), out_idx=[2])
else:
    tuner = AutoTuner.from_kernel(gemm, [{"tile": 64}, {"tile": 128}]).set_compile_args(out_idx=[2])
    kernel = tuner.set_profile_args(skip_check=True).run().kernel
taken = time.perf_counter() - started
torch.testing.assert_close(kernel(a, b), a @ b, rtol=1e-2, atol=1e-1)
with open("/proc/uptime") as uptime:
    age = float(uptime.read().split()[0]) - (psutil.Process().create_time() - psutil.boot_time())
print(json.dumps({"seconds": taken, "process": age}))
