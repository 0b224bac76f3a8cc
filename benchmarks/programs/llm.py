"""First calls into the kernel libraries of model servers: `llm.py NAME`. Prints the seconds after the imports."""

import hashlib
import json
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

# What DeepGEMM 0.2.5 gives nvcc. Its own code asks the GPU before it compiles.
DEEP_GEMM_OPTIONS = """--gpu-architecture=sm_90a -O3 --compiler-options=-O3 --ptxas-options=--register-usage-level=10
-std=c++20 --compiler-options=-fPIC --compiler-options=-fconcepts --expt-relaxed-constexpr --expt-extended-lambda
--compiler-options=-Wno-deprecated-declarations,-Wno-abi"""
DEEP_GEMM_SOURCE = """
#include <deep_gemm/impls/smxx_layout.cuh>
static void instantiate() { auto kernel = reinterpret_cast<void*>(&deep_gemm::transpose_fp32<512, 64, 56, 56>); }
"""


def flashinfer():
    import flashinfer
    import torch

    x = torch.rand(8, 1024, generator=torch.Generator().manual_seed(0)).half().cuda()
    weight, bits = x[0].clone(), (x > 0.5).reshape(-1)

    def call():
        results = flashinfer.rmsnorm(x, weight), flashinfer.silu_and_mul(x), flashinfer.packbits(bits)
        return hashlib.sha256(b"".join(result.cpu().numpy().tobytes() for result in results)).hexdigest()

    return call


def flashinfer_build():
    from flashinfer.jit.quantization import gen_quantization_module

    return lambda: gen_quantization_module().build(verbose=False) and None


def sglang():
    import torch

    torch.cuda.get_device_capability = lambda *_: (9, 0)  # its one question to the GPU
    from sglang.kernels.ops.elementwise.add_constant import _jit_add_constant_module

    return lambda: bool(_jit_add_constant_module(3).add_constant)


def deep_gemm():
    include = Path(find_spec("deep_gemm").submodule_search_locations[0], "include")

    def start(rank):
        folder = Path(f"rank{rank}").absolute()
        folder.mkdir()
        (folder / "kernel.cu").write_text(DEEP_GEMM_SOURCE)
        files = [folder / "kernel.cu", "--cubin", "--output-file", folder / "kernel.cubin"]
        return subprocess.Popen(["nvcc", *files, *DEEP_GEMM_OPTIONS.split(), "--include-path", include], cwd=folder)

    def call():
        assert not any([process.wait() for process in [start(rank) for rank in range(8)]])  # noqa: C419
        return len(list(Path().glob("rank*/kernel.cubin")))

    return call


work = globals()[sys.argv[1]]()
started = time.perf_counter()
results = work()
print(json.dumps({"seconds": time.perf_counter() - started, "results": results}))
