"""Each GPU gets code that it can load."""

from pathlib import Path

import pytest
from judge import nvcc
from support import KERNELS, LIBRARY, STORES_VALUE, kernel, needs, nvcc_wrapper

import ptxcache
from ptxcache.api import arguments
from ptxcache.binary.kinds import arch_of

pytestmark = pytest.mark.lean_headers


@pytest.fixture
def gpu_is(monkeypatch):
    """Only the answer to "which GPU is this?" is made up. Nothing is loaded."""
    monkeypatch.delenv("PTXCACHE_ARCH")
    return lambda arch: monkeypatch.setattr(arguments, "detect_arch", lambda: arch)


@pytest.mark.parametrize(
    ("warmed", "gpu", "serves"),
    [
        ("sm_86", "sm_89", True),
        ("sm_87", "sm_89", False),
        ("sm_86", "sm_87", False),
        ("sm_90a", "sm_90", True),
        ("sm_100f", "sm_103", True),
        ("sm_100a", "sm_103", False),
        ("sm_100f", "sm_120", False),
    ],
)
def test_which_warmed_target_serves_which_gpu(warmed, gpu, serves, gpu_is):
    ptxcache.build(kernel(1), arch=warmed)
    gpu_is(gpu)
    if serves:
        assert ptxcache.build(kernel(1), cache=ptxcache.Cache(frozen=True)).arch == warmed
    else:
        with pytest.raises(ptxcache.CacheMissError):
            ptxcache.build(kernel(1), cache=ptxcache.Cache(frozen=True))


@needs("nvcc")
@pytest.mark.parametrize("arch", ["sm_100", "sm_100a", "sm_100f"])
def test_a_cubins_suffix_is_read(arch):
    assert arch_of(nvcc(kernel(1), f"-arch={arch}", output="cubin"), "cubin") == arch


def test_a_gpu_newer_than_the_toolkit_gets_ptx(gpu_is, warnings_of):
    gpu_is("sm_190")
    for module in (ptxcache.build(kernel(7)), ptxcache.link_modules([ptxcache.compile_to_ptx(kernel(7))])):
        assert b"\n.target sm_12" in module.image and module.kernels == ["k"]
        module.save("saved")
        assert ptxcache.load_module("saved").image == module.image
    assert len(warnings_of()) == 1 and "newer than the CUDA toolkit" in warnings_of()[0]
    with pytest.raises(ptxcache.ToolchainError, match="a newer CUDA"):
        ptxcache.build([LIBRARY, KERNELS])
    with pytest.raises(ptxcache.ToolchainError, match="a newer CUDA"):
        ptxcache.build(kernel(7), arch="sm_190")


@pytest.mark.parametrize("output", ["ptx", "ltoir", "cubin"])
def test_a_link_adopts_its_inputs_family_target(output, gpu_is):
    source = '__global__ void k() { asm volatile("tcgen05.fence::before_thread_sync;"); }'
    made = ptxcache.compile_source(source, arch="sm_100f", output=output, relocatable=True)
    gpu_is("sm_100")
    # With LTO, nvlink 13.0 drops the `f`.
    assert ptxcache.link_modules([made], backend="nvrtc" if output == "ltoir" else None).arch == "sm_100f"


@needs("nvcc")
def test_a_newer_gpu_keeps_the_named_nvcc_and_the_recording(gpu_is, monkeypatch):
    gpu_is("sm_190")
    monkeypatch.setenv("PTXCACHE_RECORD", "kernels.jsonl")
    nvcc_wrapper("bin", flags="-DVALUE=321")
    assert b"321" in ptxcache.compile_source(STORES_VALUE, nvcc="bin/nvcc").data
    assert '"call": "compile"' in Path("kernels.jsonl").read_text()


@needs("nvcc", "nvrtc")
def test_a_newer_gpu_keeps_the_warnings(gpu_is, warnings_of):
    gpu_is("sm_190")
    ptxcache.compile_source("struct S { char c; int i; } __attribute__((packed));", backend="nvrtc")
    assert any("NVRTC drops `packed`" in warning for warning in warnings_of())
