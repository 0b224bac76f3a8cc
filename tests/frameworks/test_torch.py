import os
import shutil

import pytest
from support import cli, needs, python, tool, write

import ptxcache

pytest.importorskip("torch")
ON = "ptxcache.install('torch')\n"


@pytest.mark.in_ci
@needs("nvcc")
def test_its_ninja_files_build_through_the_launcher():
    """This works with a CPU build of PyTorch too, which only has to be told where CUDA is."""
    code = """
        import os, subprocess, sys
        ptxcache.install("torch")
        from torch.utils import cpp_extension as extensions
        extensions.CUDA_HOME = os.environ["CUDA_HOME"]
        extensions._write_ninja_file("build.ninja", [], [], [], ["-arch=sm_90"], [], [], [], [], ["k.cu"], ["k.o"], None, None, True, False)
        subprocess.run(["ninja"], check=True)
    """
    for place in ("one", "two"):
        write(f"{place}/k.cu", "__global__ void k() {}")
        python(code, cwd=place, CUDA_HOME=tool("nvcc").fields["homes"][1])
        assert os.path.getsize(f"{place}/k.o")
    assert (ptxcache.Cache().stats().misses, ptxcache.Cache().stats().hits) == (1, 1)


@pytest.mark.in_ci
def test_another_nvcc_gets_another_launcher():
    """Or ccache, which PyTorch puts in front, would go on serving the old compiler's objects."""
    code = """
        ptxcache.install("torch")
        import os, torch.utils.cpp_extension as extensions
        extensions.CUDA_HOME = os.getcwd()
        for text in ("old", None, "newer"):
            text and open("bin/nvcc", "w").write(text)
            print(extensions._join_cuda_home("bin", "nvcc"))
    """
    os.mkdir("bin")
    first, again, upgraded = python(code).stdout.split()
    assert first == again != upgraded


@pytest.mark.in_ci
def test_its_nvrtc_compiles_are_cached():
    """Each release returns something else. A CPU build only has to be told about CUDA."""
    code = f"""
import ctypes, os, torch, torch.utils.cpp_extension as extensions, torch.cuda._utils as utils
extensions.CUDA_HOME = extensions.CUDA_HOME or os.getcwd()
torch.version.cuda = torch.version.cuda or "13.0"
if not os.environ.get("PTXCACHE_FROZEN"):
    [ctypes.CDLL(path) for path in {tool("nvrtc").fields["libraries"]}]
print(utils._nvrtc_compile('extern "C" __global__ void k(float* x) {{ *x /= 3; }}', "k", "90"))
try: os.environ.get("PTXCACHE_FROZEN") or utils._nvrtc_compile("wrong", "k", "90")
except RuntimeError as error: print(error)
"""
    stock = python(code).stdout
    assert "Kernel compilation failed" in stock
    ours = python(ON + code)
    assert ours.stdout == stock and "ptxcache" not in ours.stderr
    assert python(ON + code, PTXCACHE_FROZEN=1).stdout == stock.partition("\n")[0] + "\n"


@pytest.mark.gpu("torch")
def test_compile_kernel_on_the_gpu():
    code = (
        "import torch, torch.cuda._utils as utils\n"
        "from ptxcache.binary.elf import Cubin\n"
        "source = 'extern \"C\" __global__ void k(float* x) { x[threadIdx.x] = x[threadIdx.x] / 3 + 1; }'\n"
        "x = torch.rand(32, device='cuda'); y = x.clone()\n"
        "torch.cuda._compile_kernel(source, 'k')((1, 1, 1), (32, 1, 1), [y])\n"
        "torch.testing.assert_close(y, x / 3 + 1)\n"
        "print(Cubin(utils._nvrtc_compile(source, 'k')[0]).section('.text.k').hex())"
    )
    assert python(code).stdout == python(ON + code).stdout == python(ON + code, PTXCACHE_FROZEN=1).stdout
    assert len(ptxcache.Cache().entries()) == 1


@pytest.mark.gpu("torch")
def test_load_inline_in_a_new_build_directory(tmp_path):
    code = """
        ptxcache.install("torch")
        import torch
        from torch.utils.cpp_extension import load_inline
        cuda = '''#include <torch/library.h>
        #include <ATen/core/Tensor.h>
        __global__ void k(float* x) { x[threadIdx.x] *= 2; }
        void twice(at::Tensor x) { k<<<1, x.numel()>>>(x.data_ptr<float>()); }
        TORCH_LIBRARY(mine, m) { m.def("twice", twice); }'''
        load_inline("mine", "", cuda, is_python_module=False, no_implicit_headers=True)
        x = torch.rand(32, device="cuda"); y = x.clone()
        torch.ops.mine.twice(y)
        assert torch.equal(y, x * 2)
    """
    for frozen in (0, 1):
        python(code, TORCH_EXTENSIONS_DIR=tmp_path / f"build{frozen}", PTXCACHE_FROZEN=frozen)
    assert (ptxcache.Cache().stats().misses, ptxcache.Cache().stats().hits) == (2, 2)  # the CUDA file and the C++ one


SETUP = """
    from setuptools import setup
    from torch.utils.cpp_extension import BuildExtension, CUDAExtension
    setup(
        name="mine",
        ext_modules=[CUDAExtension("mine", ["twice.cu"])],
        cmdclass={"build_ext": BuildExtension.with_options(use_ninja=USE_NINJA, no_python_abi_suffix=True)},
    )
"""
TWICE = """
    __global__ void k(float* x) { x[threadIdx.x] *= 2; }
    extern "C" void twice(float* x, int count) { k<<<1, count>>>(x); }
"""


@pytest.mark.gpu("torch")
@pytest.mark.parametrize("use_ninja", [True, False])
def test_build_extension_in_a_new_checkout(use_ninja, monkeypatch):
    monkeypatch.setenv("CCACHE_DISABLE", "1")  # PyTorch would put it in front
    for frozen, place in enumerate(("one", "two")):
        write(f"{place}/setup.py", SETUP.replace("USE_NINJA", str(use_ninja)))
        write(f"{place}/twice.cu", TWICE)
        cli("run", "--with", "torch", "setup.py", "build_ext", "--inplace", cwd=place, PTXCACHE_FROZEN=frozen)
    assert (ptxcache.Cache().stats().misses, ptxcache.Cache().stats().hits) == (1, 1)
    launch = """
        import ctypes, torch
        x = torch.rand(32, device="cuda")
        y = x.clone()
        ctypes.CDLL("./two/mine.so").twice(ctypes.c_void_p(y.data_ptr()), 32)
        print(torch.equal(y, x * 2))
    """
    assert python(launch).stdout == "True\n"


@pytest.mark.gpu("torch")
def test_pip_install_hits_again_from_a_new_copy_of_the_source():
    for expected in ("0 hits, 1 miss", "1 hit, 0 misses"):
        shutil.rmtree("source", ignore_errors=True)
        write("source/setup.py", SETUP.replace("USE_NINJA", "True")), write("source/twice.cu", TWICE)
        pip = [
            "-m",
            "pip",
            "install",
            "--no-build-isolation",
            "--no-deps",
            "--no-index",
            "--upgrade",
            "--target",
            "site",
        ]
        assert expected in cli("run", "--with", "nvcc,cxx", "--stats", *pip, "./source", CCACHE_DISABLE=1).stderr
    assert os.path.exists("site/mine.so")


@pytest.mark.in_ci
def test_uninstall_also_spares_what_is_imported_later():
    code = "ptxcache.uninstall()\nfrom torch.utils import cpp_extension as e\nprint(e._join_cuda_home.__code__.co_filename)"
    assert python(ON + code).stdout.endswith("cpp_extension.py\n")
