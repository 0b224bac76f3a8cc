import sys

import pytest
from support import REPOSITORY, execute, in_two_places, python, tool

import ptxcache

pytest.importorskip("tvm")
# What TVM's runtime does with a source-only module when it is loaded on an sm_90 GPU.
LOAD = """
import tvm_ffi
(cuda,) = [inner for outer in build().mod.imports for inner in outer.imports]
with tvm.target.Target({"kind": "cuda", "arch": "sm_90a"}):
    print(len(tvm_ffi.get_global_func("tvm_callback_cuda_compile")(cuda.inspect_source("cuda"))) > 1000)
"""


@pytest.mark.parametrize("mode", ["nvrtc", "nvcc"])
def test_a_fused_relax_model_is_warmed_with_no_gpu(mode):
    code = "report = ptxcache.warm(build(), arch='sm_90'); print(report.built, report.cached)"
    cold, warm = in_two_places("tvm_relax", code, TVM_CUDA_COMPILE_MODE=mode)
    assert (cold[1:], warm[1:]) == ((2, "2 0"), (0, "0 2"))
    assert in_two_places("tvm_relax", LOAD, TVM_CUDA_COMPILE_MODE=mode, PTXCACHE_FROZEN=1) == [(1, 0, "True")] * 2
    entry = ptxcache.Cache().entries()[0]
    assert entry.toolchain.lower().startswith(mode)
    assert mode == "nvcc" or ["add" in name and "relu" in name for name in entry.kernels] == [True], "one fused kernel"


def test_its_own_flags_are_kept():
    assert [run[:2] for run in in_two_places("tvm_relax", LOAD)] == [(0, 1), (1, 0)]
    assert in_two_places("tvm_relax", LOAD, TVM_CUDA_NVRTC_EXTRA_OPTS="-DEXTRA")[0][:2] == (0, 1)


@pytest.mark.in_ci
def test_the_code_is_what_tvm_makes_alone():
    code = """
        import ptxcache.binary.elf
        from tvm.support import nvcc
        source = 'extern "C" __global__ void k(float* x) { *x = x[1] / x[2] + sizeof(uint8_t); }'
        text = lambda: ptxcache.binary.elf.Cubin(bytes(nvcc.compile_cuda(source, arch="sm_90"))).section(".text.k")
        ptxcache.install("tvm"); ours = text(); ptxcache.uninstall()
        print(len(ours) > 0, ours == text(), len(ptxcache.Cache().entries()))
        """
    assert python(code, CUDA_PATH=tool("nvcc").fields["homes"][1]).stdout.split() == ["True", "True", "1"]


@pytest.mark.in_ci
@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_a_failure_is_tvms_own(compiler):
    code = f"""
        ptxcache.install("tvm")
        from tvm.support import nvcc
        import tvm
        with tvm.target.Target({{"kind": "cuda", "arch": "sm_90"}}):
            nvcc.compile_cuda("__global__ void k() {{ nonsense; }}", compiler={compiler!r})
        """
    errors = python(code, status=1).stderr
    assert "\nRuntimeError" in errors and '"nonsense" is undefined' in errors and "CompileError" not in errors


def test_its_request_for_nvrtc_is_never_built_by_nvcc():
    in_two_places("tvm_relax", LOAD, PTXCACHE_BACKEND="nvcc")
    assert ptxcache.Cache().entries()[0].toolchain.startswith("NVRTC")


@pytest.mark.gpu("tvm")
def test_the_fused_model_on_the_gpu():
    execute([sys.executable, REPOSITORY / "examples/frameworks/tvm_relax.py", "model.so"])
    launch = [sys.executable, REPOSITORY / "examples/frameworks/tvm_launch.py", "./model.so"]
    assert "matches numpy" in execute(launch, PTXCACHE_FROZEN=1).stdout
