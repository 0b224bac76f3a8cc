"""Work for the JITs that have their compilers built in. Prints its time after the imports, and a checksum, as JSON."""

import hashlib
import itertools
import json
import os
import sys
import time
from pathlib import Path

PARTS = sys.argv[1].split("+")
compiles = []

if set(PARTS) - {"jax"}:
    import torch
    import triton
    import triton.language as tl

    triton.knobs.compilation.listener = lambda **event: compiles.append(not event["cache_hit"])
    SHAPES = [(m, n, warps) for m in (32, 64, 128) for n in (64, 128) for warps in (4, 8)]

    @triton.autotune([triton.Config({"M": m, "N": n}, num_warps=warps) for m, n, warps in SHAPES], key=["size"])
    @triton.jit
    def product(a, b, c, size, M: tl.constexpr, N: tl.constexpr):
        rows = tl.program_id(0) * M + tl.arange(0, M)
        columns = tl.program_id(1) * N + tl.arange(0, N)
        total = tl.zeros((M, N), tl.float32)
        for start in range(0, size, 64):
            inner = start + tl.arange(0, 64)
            left = tl.load(a + rows[:, None] * size + inner[None, :])
            total += tl.dot(left, tl.load(b + inner[:, None] * size + columns[None, :]))
        tl.store(c + rows[:, None] * size + columns[None, :], total.to(tl.float16))


if {"llama", "max-autotune"} & set(PARTS):
    from transformers import LlamaConfig, LlamaForCausalLM
if "jax" in PARTS:
    import jax
    import jax.numpy as jnp
if "cupy" in PARTS:
    import cupy


def llama(mode=None):
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=1024, hidden_size=512, intermediate_size=1024, num_hidden_layers=4, num_attention_heads=8
    )
    model = LlamaForCausalLM(config).to("cuda", torch.bfloat16).eval()
    with torch.no_grad():
        logits = torch.compile(model, mode=mode)(torch.randint(1024, (2, 128), device="cuda"), use_cache=False).logits
    return logits.float().cpu().numpy()


def matmul():
    torch.manual_seed(0)
    a, b, c = (torch.randn(2048, 2048, device="cuda", dtype=torch.half) for _ in range(3))
    product[lambda meta: (2048 // meta["M"], 2048 // meta["N"])](a, b, c, 2048)
    return c.cpu().numpy()


def gradient():
    def loss(weights, x):
        for weight in weights:
            x = jax.nn.gelu(x @ weight)
            x = (x - x.mean(-1, keepdims=True)) / (x.std(-1, keepdims=True) + 1e-5)
        return jax.nn.logsumexp(x, -1).mean()

    sizes = (256, 1024, 512, 768, 128)
    weights = [jax.random.normal(jax.random.key(0), shape) / 32 for shape in itertools.pairwise(sizes)]
    return jax.device_get(jax.jit(jax.grad(loss))(weights, jnp.ones((512, 256)))[0])


def array_work():
    x = cupy.arange(1 << 16, dtype=cupy.float32)
    return cupy.asnumpy(cupy.sin(x) * x + cupy.tanh(x))


def special_functions():
    x = torch.linspace(0.1, 0.9, 1024, device="cuda")
    return (torch.special.erfcx(x) + torch.special.i1e(x)).cpu().numpy()


WORK = {"llama": llama, "max-autotune": lambda: llama("max-autotune"), "matmul": matmul, "jax": gradient}
WORK |= {"cupy": array_work, "ops": special_functions}

if __name__ == "__main__":
    # The context is made outside the timed part, since no cache has a part in that.
    torch.zeros(1, device="cuda") if set(PARTS) - {"jax"} else None
    jax.devices() if "jax" in PARTS else None
    started = time.perf_counter()
    if "LOAD_MEGA_CACHE" in os.environ:
        torch.compiler.load_cache_artifacts(Path(os.environ["LOAD_MEGA_CACHE"]).read_bytes())
    checksum = hashlib.sha256(b"".join(WORK[part]().tobytes() for part in PARTS)).hexdigest()[:12]
    print(
        json.dumps({"seconds": time.perf_counter() - started, "checksum": checksum, "triton": sum(compiles)}),
        flush=True,
    )
    if "SAVE_MEGA_CACHE" in os.environ:
        Path(os.environ["SAVE_MEGA_CACHE"]).write_bytes(torch.compiler.save_cache_artifacts()[0])
    time.sleep(float(os.environ.get("SERVE", "0")))
