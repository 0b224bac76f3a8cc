"""A small PyTorch extension. Prints the seconds of `load_inline`, and what its kernel computes."""

import json
import time

import torch
from torch.utils.cpp_extension import load_inline

CUDA = """
__global__ void k(float* x) { x[threadIdx.x] = x[threadIdx.x] / 3 + 1; }
void scale(torch::Tensor x) { k<<<1, x.numel()>>>(x.data_ptr<float>()); }
"""

x = torch.arange(32.0, device="cuda")
started = time.perf_counter()
module = load_inline("scaling", "void scale(torch::Tensor x);", CUDA, functions=["scale"])
seconds = time.perf_counter() - started
module.scale(x)
print(json.dumps({"seconds": seconds, "results": str(x.tolist())}))
