"""`auto` is nvcc, or an error."""

import random

import pytest
from judge import answers_in, asking, nvcc, whole_code
from probes import DIFFERENT, DROPPED, IN_CODE, ORDINARY, branch, in_one_source
from support import KERNELS, LIBRARY, NO_NVCC, kernel, needs, nvcc_wrapper, python, write

import ptxcache

pytestmark = needs("nvcc")
CHOICES = ["--use_fast_math", "--fmad=false", "--ftz=true", "--prec-div=false", "--prec-sqrt=false", "-O3", "-restrict"]
CHOICES += ["-maxrregcount=32", "-Xptxas=-O1", "-lineinfo", "-std=c++20", "-DMY_OWN", "-rdc=true", "-w"]
CHOICES += ["--expt-relaxed-constexpr", "--extra-device-vectorization", "-Xcompiler=-funsigned-char"]


def toolchains():
    return {entry.toolchain.split()[0] for entry in ptxcache.Cache().entries()}


@pytest.mark.parametrize("seed", range(4))
def test_the_cubin_is_plain_nvccs(seed):
    chance = random.Random(seed)
    options = chance.sample(CHOICES, 4) if seed else []
    probes = [*ORDINARY, *DROPPED, *DIFFERENT]
    if seed:  # CUB takes seconds
        probes = [probe for probe in chance.sample(probes, len(probes)) if "<cub" not in probe[0]]
    source = in_one_source(probes)
    for index, (preamble, statement) in enumerate(IN_CODE):
        source += (
            f"{preamble}\n__global__ void k{index}(double* x, float* y) {{ {statement}; y[0] = y[1] / y[2] + *y; }}\n"
        )
    ours = ptxcache.compile_source(source, options=options)
    assert whole_code(ours.data) == whole_code(nvcc(source, *options, output="cubin"))
    assert ours.compiler.startswith("nvcc")


def test_a_header_beside_a_copy_of_thrust_has_nvccs_layout():
    write("inc/thrust/version.h", "")
    write("inc/v.h", "#ifdef __GNUC__\n#define A __align__(16)\n#endif\nstruct A V { float x, y, z; };")
    assert answers_in(ptxcache.compile_to_ptx(asking("#include <v.h>", "sizeof(V)"), include_dirs=["inc"])) == [16]


def test_a_miss_asks_nothing_of_nvrtc():
    code = f"""
        from ptxcache.toolchain import registry
        registry.NVRTC.probe_inputs = None
        print(*ptxcache.build({[LIBRARY, KERNELS]!r}).kernels)
        """
    assert python(code).stdout == "negate scale\n" and toolchains() == {"nvcc", "nvlink"}


def test_a_macro_that_only_this_machines_nvcc_defines(monkeypatch):
    monkeypatch.setenv("PATH", nvcc_wrapper("bin", flags="-DSITE_OWN"))
    assert answers_in(ptxcache.compile_to_ptx(asking(*branch("defined(SITE_OWN)")))) == [1]


@needs("nvrtc")
def test_a_static_const_member_is_never_read_as_zero():
    source = """struct C { static const int TILE = 128; };
        __device__ int least(const int& a, const int& b) { return a < b ? a : b; }
        __global__ void k(int* n) { *n = least(*n, C::TILE); }"""
    assert nvcc(source, status=None) is None
    for backend, words in (("auto", "is undefined in device code"), ("nvrtc", "would make it zero")):
        with pytest.raises(ptxcache.CompileError, match=words):
            ptxcache.compile_source(source, backend=backend, options="-w -diag-suppress=20044")


@pytest.mark.lean_headers
@needs("nvjitlink")
def test_nvjitlinks_entry_does_not_serve_where_there_is_nvlink():
    ptx = [ptxcache.compile_to_ptx(kernel(1))]
    ptxcache.link_modules(ptx, backend="nvrtc")
    assert not ptxcache.link_modules(ptx).hit


@pytest.mark.parametrize(
    ("source", "option"),
    [
        ("__global__ void k(float* x, int n) { *x = sqrt(n); }", "-O3"),
        ("struct S { char c; int i; } __attribute__((packed)); static_assert(sizeof(S) == 8);", "-w"),
        ("int f() { return 1; } __global__ void k() {}", "--device-as-default-execution-space"),
    ],
)
def test_what_nvcc_refuses_is_an_error_although_nvrtc_takes_it(source, option):
    assert nvcc(source, option, status=None) is None
    ptxcache.compile_source(source, options=[option], backend="nvrtc")
    with pytest.raises(ptxcache.CompileError, match="nvcc cannot compile"):
        ptxcache.compile_source(source, options=[option])


@pytest.mark.parametrize("frozen", [0, 1])
def test_with_no_nvcc_nothing_of_nvrtcs_is_taken(frozen):
    ptxcache.compile_to_ptx(kernel(1), backend="nvrtc")
    error = python("ptxcache.compile_to_ptx(kernel(1))", status=1, PTXCACHE_FROZEN=frozen, **NO_NVCC).stderr
    if frozen:
        assert "backend nvcc was nvrtc" in error
    else:
        assert "ToolchainError" in error and "`nvcc` extra" in error and 'backend="nvrtc"' in error


@pytest.mark.lean_headers
def test_with_no_nvlink_nvjitlink_links_only_what_it_checks_as_well():
    write("a.ptx", ptxcache.compile_to_ptx(LIBRARY)), write("b.ptx", ptxcache.compile_to_ptx(KERNELS))
    write("a.ltoir", ptxcache.compile_source(LIBRARY, output="ltoir").data)
    link = "from pathlib import Path; print(ptxcache.link_modules(list(map(Path, {!r}.split()))).kernels)"
    assert python(link.format("a.ptx b.ptx"), **NO_NVCC).stdout == "['negate', 'scale']\n"
    for inputs, why in (("a.ptx a.ptx", "duplicate"), ("b.ptx", "Undefined"), ("a.ltoir a.ptx", "overlooks")):
        assert why in python(link.format(inputs), status=1, **NO_NVCC).stderr
