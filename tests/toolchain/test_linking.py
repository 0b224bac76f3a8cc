"""Links tell the truth, and what links under nvcc links under `auto`."""

import re
from pathlib import Path

import pytest
from support import KERNELS, LIBRARY, execute, needs, tool, write

import ptxcache

pytestmark = needs("nvcc", "nvrtc")


def made_by_nvcc(name, source, *options):
    execute([tool("nvcc").path, *options, write("source.cu", source), "-o", name])
    return Path(name)


def test_a_kernels_name_is_not_taken_for_an_error(backend):
    assert "l2_error" in ptxcache.build([LIBRARY, KERNELS.replace("scale", "l2_error")], options="-Xptxas=-v").kernels


@pytest.mark.parametrize(("mode", "name"), [("-lib", "libl.a"), ("-c", "l.o"), ("-fatbin", "l.fatbin")])
def test_an_input_that_a_linker_would_drop_is_refused_by_name(mode, name):
    user = ptxcache.compile_to_ptx(KERNELS)
    for options, words in ((["-arch=sm_90"], "without -rdc"), (["-arch=sm_100", "-rdc=true"], "only for sm_100")):
        with pytest.raises(ptxcache.LinkError, match=f"{name} .*{words}"):
            ptxcache.link_modules([user, made_by_nvcc(name, LIBRARY, mode, *options)])
    good = made_by_nvcc(name, LIBRARY, mode, "-arch=sm_80", "-rdc=true")
    assert "scale" in ptxcache.link_modules([user, good], backend="nvrtc").kernels


def test_a_call_with_other_parameters_is_refused_with_the_cause(backend):
    """nvlink says what is wrong. nvJitLink crashes, so the cause is our hint."""
    library = 'extern "C" __device__ float f(float x) { return x; }'
    user = 'extern "C" __device__ float f(float, double); __global__ void k(float* x) { *x = f(*x, 2); }'
    with pytest.raises(ptxcache.LinkError, match=r"Prototype doesn't match|declare with different parameters"):
        ptxcache.build([library, user], lto=False)


@pytest.mark.parametrize("lto", [True, False])
def test_an_undefined_symbol_blames_its_user(backend, lto):
    library = made_by_nvcc("libinnocent.a", LIBRARY, "-lib", "-arch=sm_90", "-rdc=true")
    user = write("user.cu", KERNELS.replace("twice", "thrice"))
    with pytest.raises(ptxcache.LinkError, match=r"thrice\(float\)' in 'user\.cu'"):
        ptxcache.build([user, write("other.cu", "__global__ void j() {}")], libraries=[library], lto=lto)


@pytest.mark.parametrize("lto", [True, False])
def test_two_static_kernels_of_one_name_are_ambiguous(backend, lto):
    static = "static __device__ int count = %d; static __global__ void init(int* p) { *p = count++; }"
    module = ptxcache.build([static % n for n in (11, 22)], lto=lto)
    assert len(module.kernels) == 2
    for look_up, name in (
        (module.get_function, "init"),
        (module.get_function, "_Z4initPi"),
        (module.get_global, "count"),
    ):
        with pytest.raises(ptxcache.KernelNotFoundError):
            look_up(name)


@pytest.mark.parametrize("lto", [True, False])
def test_modules_from_both_compilers_share_names_and_layouts(lto):
    shared = "#include <stdint.h>\nstruct Item { int_fast32_t id; int weight; };\n__device__ uint64_t weigh(Item*, uint64_t, uintptr_t);\n"
    library = (
        shared
        + "__device__ int a = 0x5A5A1000 + sizeof(Item); __device__ uint64_t weigh(Item* i, uint64_t, uintptr_t) { return i->weight + a; }"
    )
    user = (
        "#include <iostream>\n"
        + shared
        + "__device__ int b = 0x5A5A2000 + sizeof(Item); __global__ void k(Item* i) { i->id = weigh(i, b, 0); }"
    )
    image = ptxcache.build([library, user], lto=lto).image
    assert {entry.toolchain.split()[0] for entry in ptxcache.Cache().entries()} >= {"NVRTC", "nvcc"}
    assert [re.search(b"(?s)(.)" + tag + b"ZZ", image)[1] for tag in (b"\x10", b"\x20")] == [b"\x10"] * 2


def test_a_family_target_is_kept_from_every_kind_of_input(monkeypatch):
    monkeypatch.setattr("ptxcache.api.arguments.detect_arch", lambda: "sm_100")
    monkeypatch.delenv("PTXCACHE_ARCH")
    source = '__global__ void k() { asm volatile("tcgen05.fence::before_thread_sync;"); }'
    for output in ("ptx", "ltoir", "cubin"):
        made = ptxcache.compile_source(
            source, options="-gencode arch=compute_100f,code=sm_100", output=output, relocatable=True
        )
        assert ptxcache.link_modules([made]).arch == "sm_100f"
    assert ptxcache.link_modules([made.data]).arch == "sm_100f"
