import json

import pytest
from support import REPOSITORY, cli, python

import ptxcache

pytest.importorskip("kernel_tuner")


@pytest.mark.in_ci
@pytest.mark.parametrize("options", [[], ["-arch=sm_90"]])
def test_its_default_backend_is_served_nvrtcs_ptx(options):
    """With no GPU, its `compile` gets as far as handing the PTX to the driver. We look at what it hands over."""
    code = """
        from types import SimpleNamespace as Fields
        from kernel_tuner.backends import nvcuda
        def show(ptx):
            print(ptx.tobytes().rstrip(b"\\0 \\n").decode().partition(".version")[2])
            raise SystemExit
        nvcuda.driver = Fields(cuModuleLoadData=show)
        instance = Fields(name="k<2>", kernel_string="template <int N> __global__ void k(float* x) { *x /= N + 1; }")
        nvcuda.CudaFunctions.compile(Fields(compiler_options=OPTIONS, cc="90"), instance)
    """.replace("OPTIONS", repr(options))
    stock = python(code).stdout
    for frozen in (0, 1):
        assert python(f"{' ' * 8}ptxcache.install('kernel_tuner'){code}", PTXCACHE_FROZEN=frozen).stdout == stock
    assert "div.rn" in stock and len(ptxcache.Cache().entries()) == 1


@pytest.mark.gpu("cupy")
@pytest.mark.parametrize("backend", ["CUDA", "NVCUDA", "CUPY", "PYCUDA"])
def test_a_second_tuning_run_compiles_nothing(backend):
    command = ["run", "--with", "kernel_tuner", REPOSITORY / "benchmarks/programs/tuning.py", backend, 3]
    for frozen in (0, 1):  # the program checks each result against numpy
        assert json.loads(cli(*command, PTXCACHE_FROZEN=frozen).stdout.splitlines()[-1])["configurations"] == 3
    assert ptxcache.Cache().stats().hits >= 3
