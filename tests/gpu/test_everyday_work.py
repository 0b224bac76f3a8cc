"""Ordinary GPU programs give the same results under `run --with all`, cold and warm, as they do without it."""

import importlib.util
import sys

import pytest
from support import cli, execute, write

TORCH = """
    import torch
    torch.manual_seed(0)
    def show(*tensors):
        print(*(f"{tensor.double().abs().sum().item():.4g}" for tensor in tensors))
    """
JAX = """
    import jax, jax.numpy as jnp
    def random(*shape):
        return jax.random.normal(jax.random.key(0), shape, jnp.bfloat16)
    def show(*arrays):
        print(*(f"{float(jnp.abs(array.astype(jnp.float32)).sum()):.3g}" for array in arrays))
    """
# For each program, the package that it needs and its text.
PROGRAMS = {
    "llama": (
        "transformers",
        TORCH
        + """
    from transformers import LlamaConfig, LlamaForCausalLM
    config = LlamaConfig(vocab_size=512, hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4)
    model = LlamaForCausalLM(config).to("cuda", torch.bfloat16)
    tokens = torch.randint(512, (2, 128), device="cuda")
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    show(loss, model.lm_head.weight.grad)
    """,
    ),
    "cudnn in torch": (
        "torch",
        TORCH
        + """
    from torch.nn.attention import SDPBackend, sdpa_kernel
    q = torch.randn(2, 4, 128, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        attended = torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
    attended.sum().backward()
    image = torch.randn(4, 16, 32, 32, device="cuda", dtype=torch.half)
    show(attended, q.grad, torch.nn.Conv2d(16, 32, 3).cuda().half()(image), torch.special.erfcx(image.float().abs()))
    """,
    ),
    "cudnn in jax": (
        "jax",
        JAX
        + """
    q = random(2, 128, 4, 64)
    attend = lambda q: jax.nn.dot_product_attention(q, q, q, implementation="cudnn")
    gradient = jax.grad(lambda q: attend(q).astype(jnp.float32).sum())(q)
    show(attend(q), gradient, jax.lax.conv(random(4, 16, 32, 32), random(32, 16, 3, 3), (1, 1), "SAME"))
    """,
    ),
    "cufft, cusparse and cupy": (
        "cupy",
        """
    import cupy, cupyx.scipy.sparse
    x = cupy.arange(1009 * 64, dtype=cupy.float32).reshape(64, 1009) % 7
    sparse = cupyx.scipy.sparse.csr_matrix(x)
    for result in (cupy.fft.fft(x), sparse @ x.T, (sparse @ sparse.T).toarray(), cupy.sin(x).cumsum()):
        print(f"{float(abs(result).sum()):.5g}")
    """,
    ),
    "numba": (
        "numba_cuda",
        """
    import numpy
    numpy.row_stack = numpy.vstack  # some releases of numba-cuda still name it
    from numba import cuda
    @cuda.jit
    def halve(x):
        x[cuda.grid(1)] /= numpy.float32(2)
    x = cuda.to_device(numpy.arange(256, dtype=numpy.float16))
    halve[1, 256](x)
    print(x.copy_to_host().sum())
    """,
    ),
}


@pytest.mark.gpu("torch")
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_agrees_with_stock(name, tmp_path):
    package, text = PROGRAMS[name]
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"needs {package}")
    program = write("program.py", text)

    def in_a_new_home(number):
        home = tmp_path / f"home{number}"
        return {"HOME": home, "XDG_CACHE_HOME": home, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    stock = execute([sys.executable, program], **in_a_new_home(0)).stdout
    cold, warm = (cli("run", "--with", "all", "--stats", program, **in_a_new_home(number)) for number in (1, 2))
    print(cold.stderr, warm.stderr)
    assert stock and stock == cold.stdout == warm.stdout
    assert " 0 misses" in warm.stderr or "no compile was intercepted" in warm.stderr
