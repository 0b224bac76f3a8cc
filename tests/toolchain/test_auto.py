"""`auto` is nvcc wherever nvcc works, and says so where it is not."""

import random

import pytest
from judge import answers_in, asking, nvcc, whole_code
from probes import DIFFERENT, DROPPED, IN_CODE, ORDINARY, branch, in_one_source
from support import KERNELS, LIBRARY, NO_NVCC, cli_json, kernel, last_reason, needs, nvcc_wrapper, python, tool, write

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
@pytest.mark.parametrize(
    ("source", "option"),
    [
        ("__global__ void k(float* x, int n) { *x = sqrt(n); }", "-O3"),
        ("typedef long long int64_t; __global__ void k(int64_t* p) { *p = 1; }", "-w"),
        ("#include <stdint.h>\n__global__ void k(uint64_t* p) { atomicAdd(p, 1); }", "-O3"),
        ("__constant__ double M_PI = 3; __global__ void k(double* p) { *p = M_PI; }", "-O3"),
        ("int f() { return 1; } __global__ void k() {}", "--device-as-default-execution-space"),
        (kernel(1), "--no-source-include"),
    ],
)
def test_what_nvcc_refuses_is_built_by_nvrtc_with_a_warning(source, option, warnings_of):
    assert nvcc(source, option, status=None) is None
    made = [ptxcache.compile_source(source, options=option) for _ in range(2)]
    assert [each.hit for each in made] == [False, True] and made[1].compiler.startswith("nvrtc")
    (warning,) = warnings_of()
    assert "nvcc refuses it" in warning and "nvcc refuses it" in made[1].log


@needs("nvrtc")
def test_explain_and_show_say_why_nvcc_was_passed_over():
    made = ptxcache.compile_source("__global__ void k(float* x, int n) { *x = sqrt(n); }")
    assert "built with nvrtc: nvcc refuses it: kernel.cu(1): error" in cli_json("explain")[0]["reason"]
    assert "sqrt" in cli_json("show", made.key)["why_nvcc"][0]


@needs("nvrtc")
def test_what_nvrtc_built_while_nvcc_was_in_trouble_is_not_stored(monkeypatch, warnings_of):
    monkeypatch.setenv("PATH", nvcc_wrapper("bin", before="echo cicc died due to signal 9; exit 1"))
    assert ptxcache.compile_source(kernel(1)).compiler.startswith("nvrtc")
    assert "cicc died" in warnings_of()[0] and not ptxcache.Cache().entries()


@needs("nvrtc")
def test_nvrtcs_entry_serves_only_where_there_is_no_nvcc():
    source = asking(*branch("__GNUC__"))
    ptxcache.compile_to_ptx(source, backend="nvrtc")
    assert python(f"print(ptxcache.compile_source({source!r}, output='ptx').hit)", **NO_NVCC).stdout == "True\n"
    assert answers_in(ptxcache.compile_to_ptx(source)) == [1] and "nvcc comes first" in last_reason()
    ptxcache.compile_to_ptx(source, backend="nvrtc")
    assert answers_in(ptxcache.compile_to_ptx(source, cache=ptxcache.Cache(frozen=True))) == [1]


@needs("nvrtc")
def test_a_static_const_member_is_never_read_as_zero():
    source = """struct C { static const int TILE = 128; };
        __device__ int least(const int& a, const int& b) { return a < b ? a : b; }
        __global__ void k(int* n) { *n = least(*n, C::TILE); }"""
    assert nvcc(source, status=None) is None
    for backend, words in (("auto", "is undefined in device code"), ("nvrtc", "would make it zero")):
        with pytest.raises(ptxcache.CompileError, match=words):
            ptxcache.compile_source(source, backend=backend, options="-w -diag-suppress=20044")


@needs("nvrtc")
def test_a_target_that_nvcc_lacks_goes_to_nvrtc(cu12_python):
    if 60 in tool("nvcc").targets:
        pytest.skip("this nvcc knows every target that CUDA 12 does")
    code = f"print([ptxcache.build({[LIBRARY, KERNELS]!r}, arch=60).hit for _ in range(2)])"
    assert python(code, cu12_python, PYTHONPATH=None).stdout == "[False, True]\n"
    assert toolchains() == {"NVRTC", "nvJitLink"}


@needs("nvjitlink")
def test_a_link_that_is_beyond_nvlink_goes_to_nvjitlink_with_a_warning(warnings_of):
    parts = [ptxcache.compile_source(source, output="ltoir") for source in (LIBRARY, KERNELS)]
    linked = [ptxcache.link_modules(parts, options="-optimize-unused-variables") for _ in range(2)]
    assert [module.hit for module in linked] == [False, True] and linked[1].kernels == ["negate", "scale"]
    (warning,) = warnings_of()
    assert "nvJitLink linked" in warning and "Unknown option" in warning


@needs("nvjitlink")
@pytest.mark.parametrize("lto", [True, False])
def test_a_source_that_only_nvrtc_takes_links_with_nvccs(lto):
    library = LIBRARY.replace("2 * x", "sqrt(4 + (int)x) * x")
    assert ptxcache.build([library, KERNELS], lto=lto).kernels == ["negate", "scale"]


@needs("nvjitlink")
def test_nvjitlinks_entry_does_not_serve_where_there_is_nvlink():
    ptx = [ptxcache.compile_to_ptx(kernel(1))]
    ptxcache.link_modules(ptx, backend="nvrtc")
    assert not ptxcache.link_modules(ptx).hit
