"""The NVRTC backend is close to nvcc, and builds no wrong code in silence."""

import itertools

import pytest
from judge import answers_in, asking, machine_code, nvcc, require_same_release
from probes import DROPPED, KIND, ORDINARY, in_one_source
from support import kernel, needs, tool, write

import ptxcache

pytestmark = needs("nvcc", "nvrtc")
CONSTANTS = """
CHAR_BIT CHAR_MAX CHAR_MIN DBL_EPSILON DBL_MAX DBL_MIN FLT_EPSILON FLT_MAX FLT_MIN HUGE_VAL HUGE_VALF INFINITY
INT16_MAX INT16_MIN INT32_MAX INT32_MIN INT64_C(1) INT64_MAX INT64_MIN INT8_MAX INT8_MIN INTMAX_MAX INTMAX_MIN
INTPTR_MAX INTPTR_MIN INT_FAST16_MAX INT_FAST16_MIN INT_FAST32_MAX INT_FAST32_MIN INT_FAST64_MAX INT_FAST64_MIN
INT_FAST8_MAX INT_FAST8_MIN INT_LEAST16_MAX INT_LEAST16_MIN INT_LEAST32_MAX INT_LEAST32_MIN INT_LEAST64_MAX
INT_LEAST64_MIN INT_LEAST8_MAX INT_LEAST8_MIN INT_MAX INT_MIN LLONG_MAX LLONG_MIN LONG_MAX LONG_MIN M_1_PI M_2_PI
M_2_SQRTPI M_E M_LN10 M_LN2 M_LOG10E M_LOG2E M_PI M_PI_2 M_PI_4 M_SQRT1_2 M_SQRT2 PTRDIFF_MAX PTRDIFF_MIN SCHAR_MAX
SCHAR_MIN SHRT_MAX SHRT_MIN SIZE_MAX UCHAR_MAX UINT16_MAX UINT32_C(1) UINT32_MAX UINT64_MAX UINT8_MAX UINTMAX_MAX
UINTPTR_MAX UINT_FAST16_MAX UINT_FAST32_MAX UINT_FAST64_MAX UINT_FAST8_MAX UINT_LEAST16_MAX UINT_LEAST32_MAX
UINT_LEAST64_MAX UINT_LEAST8_MAX UINT_MAX ULLONG_MAX ULONG_MAX USHRT_MAX
"""


def test_ordinary_sources_agree_with_nvcc_and_are_not_reported(warnings_of):
    source = in_one_source(ORDINARY)
    ours = answers_in(ptxcache.compile_to_ptx(source, backend="nvrtc"))
    assert [probe for probe, a, b in zip(ORDINARY, ours, answers_in(nvcc(source)), strict=True) if a != b] == []
    assert not warnings_of()


@pytest.mark.parametrize("probe", DROPPED, ids=range(len(DROPPED)))
def test_a_dropped_attribute_is_reported_even_with_warnings_off(probe, warnings_of):
    log = ptxcache.compile_source(asking(*probe), output="ptx", backend="nvrtc", options="-w").log
    assert log.startswith("warning: the result may differ from nvcc's: kernel.cu(") and warnings_of()


def test_an_attribute_that_nvrtc_says_it_ignores_is_reported_with_warnings_off():
    source = "struct __attribute__((randomize_layout)) S { int a; }; __global__ void k() { int idle; }"
    log = ptxcache.compile_source(source, backend="nvrtc", options="-w -Werror all-warnings").log
    assert "NVRTC says" in log and "idle" not in log


@pytest.mark.parametrize("neighbour", ["other.h", "thrust/version.h", "cuda_runtime.h"])
def test_a_dropped_attribute_in_a_header_an_option_or_a_macro_include_is_found(neighbour):
    write(f"inc/{neighbour}", "// Copyright NVIDIA")
    write("inc/deep/s.h", "typedef struct { int a; } __align__(32) S;")
    write("inc/outer.h", '#define H "deep/s.h"\n#include H')
    cases = [
        ('#include "outer.h"', {"include_dirs": ["inc"]}),
        ('#include "m.h"', {"headers": {"m.h": "typedef struct { int a; } __align__(32) S;"}}),
        ("typedef struct { int a; } HOW S;", {"options": ["-DHOW=__align__(32)"]}),
        ("", {"options": "-include inc/deep/s.h"}),
    ]
    for preamble, keywords in cases:
        made = ptxcache.compile_source(asking(preamble, "sizeof(S)"), output="ptx", backend="nvrtc", **keywords)
        assert "NVRTC drops `aligned`" in made.log


def test_the_layout_check_does_work_in_proportion_to_the_source():
    import sys

    from ptxcache.toolchain.nvrtc.data_layout import dropped_attributes
    from ptxcache.toolchain.nvrtc.texts import Text

    def calls(count):
        text = "struct __align__(16) P { float x; float f() { return " + "x*x+" * count + "1; } " + "int b : 1;" * count
        text += "}; enum { " + "A = 1 ? 2 : 3," * count + "};" + "struct __align__(8) Q { int a; };" * count
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            assert dropped_attributes({"k.cu": Text(text.encode())}, list) == []
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(400) < 2.2 * calls(200)


def test_no_option_outlives_its_compile():
    source = "__global__ void k(float* out, float* in) { out[0] = in[0] + 1; out[1] = in[0]; }"
    for options, is_restricted in (("", False), ("--restrict", True), ("", False)):
        ours = ptxcache.compile_to_ptx(source, options=options, backend="nvrtc", cache=False)
        assert (b"ld.global.nc" in ours) == is_restricted


@pytest.mark.parametrize("name", ["WARP_SZ", "A7", "function_name", "inlined_at"])
def test_a_constant_with_a_name_that_ptxas_reserves(name):
    write("inc/c.h", f"constexpr int {name} = 0x1234;")
    source = f"#include <c.h>\n__global__ void k(int* p) {{ *p = {name}; }}"
    keywords = {"backend": "nvrtc", "include_dirs": ["inc"]}
    modules = [ptxcache.build(source, **keywords)]
    modules += [ptxcache.build([source, "__global__ void j() {}"], lto=lto, **keywords) for lto in (True, False)]
    assert all(b"\x34\x12" in machine_code(module.image)["_Z1kPi"] for module in modules)


def test_no_source_include():
    write("src/v.h", "#define V 1")
    write("inc/v.h", "#define V 2")
    source = write("src/k.cu", asking('#include <cuda/std/cstdint>\n#include <cstdio>\n#include "v.h"', "V"))
    ptx = ptxcache.compile_to_ptx(source, options="--no-source-include -Iinc", backend="nvrtc")
    assert answers_in(ptx) == [2]


def test_the_users_macros_do_not_change_the_supplied_headers():
    options = [f"-D{name}=3" for name in ("A", "B", "C", "Double", "integer", "number", "quotient")]
    source = asking("#include <stdint.h>\n#include <cmath>", "sizeof(pow(1.f, 2)) + C")
    ours = ptxcache.compile_source(source, output="ptx", options=options, backend="nvrtc")
    assert (answers_in(ours.data), ours.log) == (answers_in(nvcc(source, *options)), "")


def test_every_maths_overload_has_nvccs_type():
    types = ["float", "double", "int", "unsigned", "long long", "bool"]
    one = [
        "abs",
        "fabs",
        "sqrt",
        "sin",
        "exp",
        "log2",
        "floor",
        "round",
        "lround",
        "ilogb",
        "cbrt",
        "erf",
        "tgamma",
        "trunc",
        "rsqrt",
        "exp10",
        "sinpi",
    ]
    two = ["pow", "fmod", "hypot", "atan2", "copysign", "fmax", "fmin", "fdim", "remainder", "nextafter", "min", "max"]
    calls = [(f, (a,)) for f in one for a in types] + [(f, p) for f in two for p in itertools.product(types, repeat=2)]
    calls += [("fma", p) for p in itertools.product(types[:3], repeat=3)]
    preamble = KIND
    for f in (*one, *two, "fma"):
        preamble += f"template <class... A> __device__ constexpr auto t_{f}(int) -> decltype({f}(A()...), 0) {{ return kind<decltype({f}(A()...))>::n; }}\n"
        preamble += f"template <class... A> __device__ constexpr int t_{f}(...) {{ return 50; }}\n"
    source = asking(preamble, *(f"t_{f}<{', '.join(arguments)}>(0)" for f, arguments in calls))
    ours = answers_in(ptxcache.compile_to_ptx(source, backend="nvrtc"))
    assert [call for call, a, b in zip(calls, ours, answers_in(nvcc(source)), strict=True) if a != b] == []


MATHS = ["pow(*f, *n)", "pow(*d, *n)", "pow(*f, 4)", "pow(*f, *f)", "std::pow(*d, 2)", "hypot(*f, *n)", "sqrt(*n)"]
MATHS += ["fmod(*f, *d)", "signbit(*d) + isinf(*d) + isnan(*f)", "INFINITY * *f + HUGE_VAL", "NAN", "abs(*f)"]


def kernels_for(calls):
    return "".join(
        f'extern "C" __global__ void k{i}(double* d, float* f, int* n) {{ d[1] = {c}; }}\n' for i, c in enumerate(calls)
    )


def test_pow_converts_its_arguments_as_under_nvcc():
    """The judge is plain NVRTC's reading of the calls with nvcc's conversions written out."""
    ours = ptxcache.compile_source(kernels_for(MATHS[:2]), backend="nvrtc")
    spelled = kernels_for(["pow((double)*f, (double)*n)", "pow(*d, (double)*n)"])
    assert machine_code(ours.data) == machine_code(
        ptxcache.compile_source(spelled, backend="nvrtc", verbatim=True).data
    )


def test_maths_gives_nvccs_machine_code():
    require_same_release()
    option = "--expt-relaxed-constexpr"
    ours = machine_code(ptxcache.compile_source(kernels_for(MATHS), options=option, backend="nvrtc").data)
    theirs = machine_code(nvcc(kernels_for(MATHS), option, output="cubin"))
    assert [MATHS[int(name[1:])] for name in ours if ours[name] != theirs[name]] == []


@pytest.mark.parametrize(
    "first", ["", "#include <cuda/std/cstdint>\n#include <cuda/std/cmath>\n#include <cuda_pipeline.h>\n"]
)
def test_the_supplied_headers_have_the_real_ones_types_and_values(first):
    integers = [
        f"{u}int{n}_t"
        for u in ("", "u")
        for n in (8, 16, 32, 64, "_least8", "_least64", "_fast8", "_fast16", "_fast32", "_fast64", "ptr", "max")
    ]
    constants = CONSTANTS.split()
    probes = [
        f"kind<{name}>::n" for name in (*integers, "size_t", "ptrdiff_t", "std::uint64_t", "decltype(pow(1.f, 2))")
    ]
    probes += [f"kind<decltype({name})>::n" for name in constants]
    probes += [f"__builtin_bit_cast(long long, (double)({name}))" for name in constants]
    includes = "".join(f"#include <{name}>\n" for name in ("cstdint", "cfloat", "climits", "cmath", "cstddef"))
    source = asking(first + includes + KIND, *probes)
    ours = ptxcache.compile_source(source, output="ptx", backend="nvrtc")
    assert len(probes) > 200 and ours.log == ""
    assert [p for p, a, b in zip(probes, answers_in(ours.data), answers_in(nvcc(source)), strict=True) if a != b] == []


ALONE = {
    "int128": ('#include "w.h"\n__global__ void k(long long* p) { *p = high(*p) + (__uint128_t)*p; }', ""),
    "cuda.h": (
        "#include <cuda.h>\n__global__ void k(const __grid_constant__ CUtensorMap m, const void** p) { *p = &m; }",
        "",
    ),
    "traits": (
        "#include <type_traits>\n#include <utility>\n#include <limits>\n"
        "__global__ void k(std::conditional_t<std::is_same<int, long>::value, int, float>* p) {\n"
        "  constexpr float top = std::numeric_limits<float>::max(); *p = std::move(top) + std::make_index_sequence<3>::size(); }",
        "--expt-relaxed-constexpr",
    ),
    "constexpr": (
        "constexpr int square(int x) { return x * x; }\n__global__ void k(int* p) { *p = square(*p); }",
        "--expt-relaxed-constexpr",
    ),
    "lambda": (
        "__global__ void k(int* p) { auto f = [] __device__ (int x) { return x + 1; }; *p = f(*p); }",
        "--extended-lambda",
    ),
    "options": (kernel(100), "-Werror cross-execution-space-call,all-warnings -t4 -Wreorder"),
    "barrier": (
        "#include <stdint.h>\n#include <cuda_awbarrier_primitives.h>\n__global__ void k() { __shared__ uint64_t b; __mbarrier_init(&b, 1); }",
        "",
    ),
}


def built_alone(case):
    source, options = ALONE[case]
    write("inc/w.h", "__device__ inline long long high(long long a) { return ((__int128)a * a) >> 64; }")
    return ptxcache.compile_source(source, options=f"{options} -Iinc", backend="nvrtc")


@pytest.mark.parametrize("case", ALONE)
def test_nvrtc_alone_compiles_it(case):
    ours = built_alone(case)
    assert ours.log == "" and len(machine_code(ours.data)) == 1


@pytest.mark.parametrize("case", ALONE)
def test_nvrtc_alone_gives_nvccs_machine_code(case):
    require_same_release()
    source, options = ALONE[case]
    assert machine_code(built_alone(case).data) == machine_code(nvcc(source, *options.split(), "-Iinc", output="cubin"))


def test_werror_and_assert_work_as_under_nvcc():
    with pytest.raises(ptxcache.CompileError, match="never referenced"):
        ptxcache.compile_source("__global__ void k() { int idle; }", options="-Werror all-warnings", backend="nvrtc")
    again = "#define NDEBUG\n#include <assert.h>\n#undef NDEBUG\n#include <assert.h>\n__global__ void k(int* p) { assert(*p); }"
    assert b"assertfail" in nvcc(again) and b"assertfail" in ptxcache.compile_to_ptx(again, backend="nvrtc")


def test_a_kernel_or_an_overload_of_the_users_keeps_the_name_pow(backend):
    assert ptxcache.build("__global__ void pow(int* p) { *p = 1; }").kernels == ["pow"]
    own = "struct C {}; __device__ C pow(C a, int) { return a; }"
    assert b"_Z3pow1Ci" in ptxcache.compile_to_ptx(own)
    assert b"_Z3powR1Ci" in ptxcache.compile_to_ptx(own.replace("C pow(C a", "C& pow(C& a"))
    pasted = "#define A(a) a##_k\n#define B(a) A(a)\n__global__ void B(OP)(float* x) { *x = OP(*x, x[1]); }"
    assert ptxcache.build(pasted, options="-DOP=pow").kernels == ["pow_k"]


def test_the_standard_headers_replace_a_constant_of_the_users():
    source = asking("", "sizeof(M_PI)", "sizeof(INFINITY)")
    options = ["-DM_PI=3.14f", "-DINFINITY=1e30"]
    assert answers_in(ptxcache.compile_to_ptx(source, options=options, backend="nvrtc")) == answers_in(
        nvcc(source, *options)
    )


def test_advice_does_not_say_to_install_what_is_installed():
    with pytest.raises(ptxcache.ToolchainError, match="needs nvcc, but the backend is set to nvrtc") as caught:
        ptxcache.build(kernel(1), options="-Xcudafe --display_error_number", backend="nvrtc")
    assert "Install" not in str(caught.value) and tool("nvrtc")
