"""`auto` means what nvcc means, and under NVRTC nothing differs in silence."""

import itertools
import re

import pytest
from judge import answers_in, asking, machine_code, nvcc, same_release
from support import NO_NVCC, cli_json, kernel, last_reason, needs, python, tool, write

import ptxcache
from ptxcache.toolchain.nvrtc.macro_differences import macro_table

pytestmark = needs("nvcc", "nvrtc")
KINDS = ["bool", "char", "signed char", "unsigned char", "short", "unsigned short", "int", "unsigned", "long"]
KINDS += ["unsigned long", "long long", "unsigned long long", "float", "double"]
# `kind<T>::n` tells types apart that have the same size.
KIND = "template <class T> struct kind { enum { n = 99 }; };\n"
KIND += "".join(f"template <> struct kind<{name}> {{ enum {{ n = {n} }}; }};\n" for n, name in enumerate(KINDS))


def branch(test, before=""):
    return f"{before}\n#if {test}\n#define V 1\n#else\n#define V 0\n#endif", "V"


def shape(declaration):
    return declaration, "sizeof(S) * 100 + alignof(S)"


def built_by(artifact):
    return next(entry.toolchain for entry in ptxcache.Cache().entries() if entry.key == artifact.key).split()[0]


# NVRTC agrees with nvcc on these, by itself or once mended. So it has to be the one that builds them.
ORDINARY = [
    shape("struct __attribute__((packed)) S { char a; int b; };"),
    shape("struct S { char a; int b __attribute__((packed)); };"),
    shape("struct S { char a; int b __align__(16); };"),
    shape("struct S { char a; alignas(16) int b; };"),
    shape("struct __align__(8) S { float x, y; __device__ S() {} __device__ double sum() { return x + y; } };"),
    shape("typedef struct __align__(32) { int a; } S;"),
    shape("typedef struct { int a; } S __align__(32);"),
    shape("typedef int S __align__(32);"),
    shape("#define ALIGNED __align__(16)\nstruct ALIGNED S { float a, b, c; };"),
    shape("#ifdef _MSC_VER\nstruct S { int a; } __align__(32);\n#else\nstruct S { int a; };\n#endif"),
    shape("enum __attribute__((packed)) S { A };"),
    shape("typedef int S __attribute__((mode(QI)));"),
    shape("struct S { char a : 3; int b : 30; long long : 0; char c; };"),
    shape("struct B { int a; char b; __device__ B() {} }; struct S : B { char c; };"),
    shape("struct E {}; struct A : virtual E { char c; }; struct S : A, virtual E { int c; };"),
    shape("struct S { char a; long double b; };"),
    shape("struct S { char a; __int128 b; __uint128_t c; };"),
    shape("struct S { char3 a; double2 b; dim3 c; };"),
    ("__device__ void f() { if (1) {} __align__(16) __shared__ char s[16]; (void)s; }", "1"),
    shape("typedef float real; struct V { real x; }; struct __attribute__((packed)) S { char a; V v; uint2 u; };"),
    shape("struct __align__(4) S { int a = 2 * 3; };"),
    ("", "sizeof(remquo(1.f, 2, (int*)0)) + 10 * sizeof(u_int16_t)"),
    ("__device__ bool f(float x, int* p) { if (isnan(x) || !isinf(x)) *p += signbit(x); return isfinite(x); }", "1"),
    ("#define SAY(text, ...) printf(text, ##__VA_ARGS__)\n// \\ \n//", "1"),
    ("", "sizeof(NULL)"),
    ("", "sizeof(wchar_t) + ((wchar_t)-1 < 0) + 8 * ((char)-1 < 0)"),
    ("", "'ab'"),
    ("", 'sizeof("??=") + sizeof("µ")'),
    ("", "sizeof(2147483648) + sizeof(0x80000000)"),
    ("", "sizeof(uint) + 10 * sizeof(ushort) + 100 * sizeof(ulong) + 1000 * sizeof(ssize_t)"),
    ("", "offsetof(float4, z)"),
    ("", "sizeof(pow(2.f, 2)) + 10 * sizeof(std::pow(2.f, 2.f)) + 100 * sizeof(::pow(2, 2.f))"),
    ("#ifndef M_PI\n#define M_PI 3.14159265f\n#endif", "sizeof(M_PI)"),
    branch("INT_MAX > 32767 && LONG_MAX > INT_MAX && CHAR_MIN < 0"),
    branch("defined(INFINITY) && defined(NAN) && defined(__CUDACC__) && __CUDA_ARCH__ == 900"),
    branch("defined(_WIN32) || defined(__clang__) || defined(MY_OWN)"),
    branch("__cplusplus >= 201703L && defined(__LP64__)"),
]
# On these it differs, or may.
DIFFERENT = [
    shape("typedef struct { int a; short b; } __align__(32) S;"),
    shape("struct S { char a; int b; } __attribute__((packed));"),
    shape("union S { char a[3]; } __attribute__((aligned(8)));"),
    shape("enum S { A } __attribute__((packed));"),
    shape("#define A(n) __attribute__((__aligned__(n)))\ntypedef struct { int a; } A(64) S;"),
    shape("#define TYPE(name, how) typedef struct { int a; } how name;\nTYPE(S, __align__(16))"),
    shape("#define END }\ntypedef struct { int a; END __align__(16) S;"),
    shape("#ifdef __GNUC__\n#define A __align__(16)\n#else\n#define A\n#endif\nstruct A S { float a, b, c; };"),
    shape("struct [[gnu::packed]] S { char a; int b; };"),
    shape("struct [[gnu::aligned(16)]] S { char a; };"),
    shape("struct E {}; struct S { [[no_unique_address]] E e; int b; };"),
    shape("typedef int S __attribute__((vector_size(16)));"),
    shape("struct __align__(2) S { char a; int b; };"),
    shape("struct __align__(8) S { char a; float4 b; };"),
    shape("struct S { char a; double b __align__(4); };"),
    shape("typedef double real; struct __align__(4) S { char a; real b; };"),
    shape("struct __align__(64) B { char a; }; struct __align__(16) S { char a; B b; };"),
    shape("struct B { double a; }; struct __align__(4) S : B { char c; };"),
    shape("template <int N> struct __align__(N) T { char a; double b; }; typedef T<2> S;"),
    shape("#pragma pack(2)\nstruct S { char a : 3; int b : 30; char c; };\n#pragma pack()"),
    shape("#pragma pack(1)\nstruct S { char a; int b __align__(8); };\n#pragma pack()"),
    ("enum E { A, B, C, D }; struct S { E e : 2; }; constexpr S s{D};", "s.e"),
    ("enum E { A };", "(__underlying_type(E))-1 < 0"),
    ("enum E { A, B, C, D }; typedef E T; struct S { T e : (2); }; constexpr S s{D};", "s.e"),
    shape("struct V { float x; __device__ V() {} }; struct __attribute__((packed)) S { char a; V v; };"),
    shape("struct B { int a; char b; B(const B&) = delete; }; struct S : B { char c; };"),
    shape("#define N 1\n#pragma pack(push, N)\nstruct S { char a; int b; };\n#pragma pack(pop)"),
    shape("struct alignas(16) alignas(4) S { float a; };"),
    shape("struct __align__(4) S { virtual __device__ void f() {} int a; };"),
    shape("struct __align__(4) S { float& r; int a; };"),
    shape("typedef double half; struct __align__(4) S { half a; };"),
    ('#define X 1\n#pragma push_macro("X")\n#undef X\n#define X 2\n#pragma pop_macro("X")', "X"),
    ("enum { A, // in C:\\ \nB,\nC };", "C"),
    ("#define N(z, a, n, ...) n\n#define M(z, ...) N(z, ##__VA_ARGS__, 1, 0)", "M(0, )"),
    ("namespace n { __device__ constexpr int f() { return sizeof(__func__); } }", "n::f()"),
    ("template <class T> __device__ T same(T);", "sizeof(same(isinf(1.f)))"),
    ("#define S(x) #x\n#define X(x) S(x)", "sizeof(X(pow)) + sizeof(pow(1.f, 2))"),
    ("#include <type_traits>", "sizeof(std::aligned_storage<5>::type)"),
    ("#include <limits>\n#include <cuda_fp16.h>", "std::numeric_limits<__half>::digits"),
    ("#define pow(a, b) pow(a, b)", "sizeof(pow(1.f, 2))"),
    shape("struct __align__(4) S { decltype(1.0) a; };"),
    ("", "'\\e'"),
    ("", 'sizeof(L"é")'),
    ("", 'sizeof(u8"é")'),
    ("", 'sizeof("\\u00e9")'),
    ("", "sizeof(isnan(1.f))"),
    ("template <class T> __device__ constexpr int f() { return sizeof(__PRETTY_FUNCTION__); }", "f<int>()"),
    ("#define S(x) #x\n#define X(x) S(x)", "sizeof(X(__GNUC__))"),
    branch("__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__"),
    branch("defined(__x86_64__) || defined(__aarch64__)"),
    branch("defined linux"),
    branch("defined(__NVCC__)"),
    branch("defined(__CUDACC_RTC__)"),
    branch("CUDART_VERSION >= 11000"),
    branch("defined(EOF) || defined(RAND_MAX)"),
    branch("defined(_GLIBCXX_RELEASE)"),
    branch("__SIZEOF_POINTER__ == 8"),
    branch("HOST > 4", "#define HOST INNER\n#define INNER __GNUC__"),
    branch("CAT(__GN, UC__) > 4", "#define CAT(a, b) a##b"),
    branch("__has_include(<vector>)"),
    branch("defined(__has_attribute)"),
    branch("defined(UINT32_WIDTH)", "#include <stdint.h>"),
    branch("defined(EDOM)", "#include <cub/block/block_reduce.cuh>"),
    ("#define B\n#ifdef A\n#define V 1\n#elifdef B\n#define V 2\n#else\n#define V 3\n#endif", "V"),
    ("#define P(z, a, b, n, ...) n\n#define N(...) P(0 __VA_OPT__(,) __VA_ARGS__, 2, 1, 0)", "N(a, b)"),
    ("#define FLT_MAX 1e30f\n#include <float.h>", "FLT_MAX > 1e31f"),
    ("#include <cuda/std/utility>\nenum E { A };", "cuda::std::to_underlying(A) - 1"),
    ("#include <cuda/std/cstddef>", "sizeof(cuda::std::max_align_t)"),
]


@pytest.mark.parametrize("packs", [False, True])  # a source with both packing and bit-fields goes to nvcc
def test_ordinary_sources_agree_with_nvcc_and_go_to_nvrtc(packs):
    probes = [probe for probe in ORDINARY if ("pack" in probe[0]) == packs]
    parts = []
    for index, (preamble, expression) in enumerate(probes):
        parts.append(f"namespace n{index} {{\n{preamble}\nconstexpr long long v = {expression};\n}}\n#undef V\n")
    source = asking("".join(parts), *(f"n{index}::v" for index in range(len(parts))))
    ours = ptxcache.compile_source(source, output="ptx")
    assert list(zip(probes, answers_in(ours.data), strict=True)) == list(
        zip(probes, answers_in(nvcc(source)), strict=True)
    )
    assert built_by(ours) == "NVRTC", last_reason()


@pytest.mark.parametrize(("preamble", "expression"), DIFFERENT, ids=range(len(DIFFERENT)))
def test_a_difference_goes_to_nvcc_or_is_reported(preamble, expression, warnings_of):
    source = asking(preamble, expression)
    assert answers_in(ptxcache.compile_to_ptx(source)) == answers_in(nvcc(source)) and not warnings_of()
    if "cub" not in preamble:
        assert (
            "may differ from nvcc's" in ptxcache.compile_source(source, output="ptx", backend="nvrtc", options="-w").log
        )
        assert warnings_of()


@pytest.mark.parametrize(
    ("preamble", "statement"),
    [
        ("#define NDEBUG\n#include <cuda/std/cassert>", "assert(*x)"),
        ("template <int N> __device__ unsigned mask() { return (1u << N) - 1; }", "*x = mask<32>()"),
        ("", "*x = pow(10.0, 3.0)"),
        ("constexpr float third = 0.3f;", "*x = std::log10(third)"),
        ("#define TAU 3.f", "*x = exp(-1 / TAU)"),
    ],
)
def test_a_difference_that_shows_only_in_code_goes_to_nvcc_or_is_reported(preamble, statement):
    source = f"{preamble}\n__global__ void k(double* x) {{ {statement}; }}"
    assert machine_code(ptxcache.compile_source(source).data) == machine_code(nvcc(source, output="cubin"))
    assert "may differ from nvcc's" in ptxcache.compile_source(source, output="ptx", backend="nvrtc").log


def test_maths_on_variables_and_on_plain_doubles_stays_with_nvrtc():
    calls = "log(2.0) * acos(-1.0) + sin(M_PI / 4.0) + expf(0.5f) + pow(*x, 2) + exp(half * X)"
    source = f"__global__ void k(double* x, float X) {{ const float half = 0.5f; *x = {calls}; }}"
    assert built_by(ptxcache.compile_source(source)) == "NVRTC", last_reason()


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


def test_maths_gives_nvccs_machine_code():
    calls = ["pow(*f, *n)", "pow(*d, *n)", "pow(*f, 4)", "pow(*f, *f)", "std::pow(*d, 2)", "hypot(*f, *n)", "sqrt(*n)"]
    calls += ["fmod(*f, *d)", "signbit(*d) + isinf(*d) + isnan(*f)", "INFINITY * *f + HUGE_VAL", "NAN", "abs(*f)"]
    source = "".join(
        f'extern "C" __global__ void k{i}(double* d, float* f, int* n) {{ d[1] = {c}; }}\n' for i, c in enumerate(calls)
    )
    options = ["--expt-relaxed-constexpr"]
    ours = ptxcache.compile_source(source, options=options)
    assert built_by(ours) == "NVRTC"
    # The judge is plain NVRTC's reading of the calls with nvcc's conversions written out, and nvcc itself where it can be.
    spelled = source.replace("pow(*f, *n)", "pow((double)*f, (double)*n)").replace("pow(*d, *n)", "pow(*d, (double)*n)")
    spelled = "".join(spelled.splitlines(True)[:2])
    plain = ptxcache.compile_source(spelled, backend="nvrtc", verbatim=True)
    assert machine_code(ours.data, "k0", "k1") == machine_code(plain.data)
    if same_release():
        theirs = machine_code(nvcc(source, *options, output="cubin"))
        assert [calls[int(name[1:])] for name, code in machine_code(ours.data).items() if code != theirs[name]] == []


@pytest.mark.parametrize(
    "first", ["", "#include <cuda/std/cstdint>\n#include <cuda/std/cmath>\n#include <cuda_pipeline.h>\n"]
)
def test_the_supplied_headers_have_the_real_ones_types_and_values(first):
    integers = [
        f"{u}int{n}_t"
        for u in ("", "u")
        for n in (8, 16, 32, 64, "_least8", "_least64", "_fast8", "_fast16", "_fast32", "_fast64", "ptr", "max")
    ]
    agreed = [
        name
        for name in macro_table()["both"]
        if re.fullmatch(r"[A-Z][A-Z0-9_]+_(MAX|MIN|BIT)|M_\w+|HUGE_VALF?|INFINITY", name)
    ]
    constants = sorted(
        {
            *(name for name in agreed if not name.startswith(("CU", "THRUST"))),
            "FLT_MAX",
            "FLT_MIN",
            "FLT_EPSILON",
            "DBL_MAX",
            "DBL_MIN",
            "DBL_EPSILON",
            "INT64_C(1)",
            "UINT32_C(1)",
        }
    )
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


def test_a_difference_in_a_header_an_option_or_a_macro_include_is_found():
    (
        write("inc/deep/s.h", "typedef struct { int a; } __align__(32) S;"),
        write("inc/outer.h", '#define H "deep/s.h"\n#include H'),
    )
    cases = [
        ('#include "outer.h"', {"include_dirs": ["inc"]}),
        ('#include "m.h"', {"headers": {"m.h": "typedef struct { int a; } __align__(32) S;"}}),
        ("typedef struct { int a; } HOW S;", {"options": ["-DHOW=__align__(32)"]}),
        ("", {"options": "-include inc/deep/s.h"}),
    ]
    for preamble, keywords in cases:
        assert answers_in(ptxcache.compile_to_ptx(asking(preamble, "sizeof(S)"), **keywords)) == [32]


@pytest.mark.parametrize(("first", "compiler"), [("", "NVRTC"), ("#include <cub/block/block_reduce.cuh>\n", "nvcc")])
def test_a_macro_that_comes_with_a_library_matters_only_beside_one(first, compiler):
    source = asking(first + "#ifndef FLT_MAX\n#define FLT_MAX 7\n#endif", "FLT_MAX == 7")
    ours = ptxcache.compile_source(source, output="ptx")
    assert answers_in(ours.data) == answers_in(nvcc(source))
    assert built_by(ours) == compiler


def test_a_macro_that_only_this_machines_nvcc_defines(monkeypatch):
    from support import nvcc_wrapper

    monkeypatch.setenv("PATH", nvcc_wrapper("bin", flags="-DSITE_OWN"))
    assert answers_in(ptxcache.compile_to_ptx(asking(*branch("defined(SITE_OWN)")))) == [1]


def test_with_no_nvcc_a_dropped_attribute_is_an_error_and_the_rest_warns():
    dropped, macro = asking(*DIFFERENT[0]), asking(*branch("__GNUC__"))
    ptxcache.compile_to_ptx("\n" + dropped, backend="nvrtc")  # what that left in the cache must not be taken
    error = python(f"ptxcache.compile_to_ptx({chr(10) + dropped!r})", status=1, **NO_NVCC).stderr
    assert "CompileError" in error and "kernel.cu(2): NVRTC drops `aligned`" in error and "just after `struct`" in error
    for hit in (False, True):
        done = python(f"print(ptxcache.compile_source({macro!r}, output='ptx').hit)", **NO_NVCC)
        assert done.stdout == f"{hit}\n" and "kernel.cu(2): `__GNUC__` differs" in done.stderr
    assert answers_in(ptxcache.compile_to_ptx(macro)) == [1], "where there is an nvcc, that entry will not do"


def test_explain_and_show_say_why_a_source_went_to_nvcc():
    made = ptxcache.compile_source(asking(*branch("__GNUC__")))
    assert "built with nvcc: kernel.cu(2): `__GNUC__`" in cli_json("explain")[0]["reason"]
    assert "`__GNUC__`" in cli_json("show", made.key)["why_nvcc"][0]


def test_a_header_that_nvrtc_cannot_take_is_tried_only_once():
    for value in (100, 200):
        ptxcache.compile_to_ptx("#include <vector>\n" + kernel(value))
    assert "remembered" in last_reason()
    assert built_by(ptxcache.compile_source(kernel(100))) == "NVRTC"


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


@pytest.mark.parametrize("case", ALONE)
def test_nvrtc_alone_compiles_it_as_nvcc_does(case):
    source, options = ALONE[case]
    write("inc/w.h", "__device__ inline long long high(long long a) { return ((__int128)a * a) >> 64; }")
    ours = ptxcache.compile_source(source, options=f"{options} -Iinc", backend="nvrtc")
    theirs = machine_code(nvcc(source, *options.split(), "-Iinc", output="cubin"))
    assert ours.log == "" and machine_code(ours.data).keys() == theirs.keys()
    assert not same_release() or machine_code(ours.data) == theirs


def test_werror_and_assert_work_as_under_nvcc():
    with pytest.raises(ptxcache.CompileError, match="never referenced"):
        ptxcache.compile_source("__global__ void k() { int idle; }", options="-Werror all-warnings", backend="nvrtc")
    again = "#define NDEBUG\n#include <assert.h>\n#undef NDEBUG\n#include <assert.h>\n__global__ void k(int* p) { assert(*p); }"
    assert b"assertfail" in nvcc(again) and b"assertfail" in ptxcache.compile_to_ptx(again, backend="nvrtc")


@pytest.mark.parametrize(
    "source",
    [
        "typedef long long int64_t; __global__ void k(int64_t* p) { *p = 1; }",
        "#include <stdint.h>\n__global__ void k(uint64_t* p) { atomicAdd(p, 1); }",
        "__constant__ double M_PI = 3; __global__ void k(double* p) { *p = M_PI; }",
    ],
)
def test_a_source_that_only_nvrtc_takes_still_compiles_with_a_warning(source, warnings_of):
    assert nvcc(source, status=None) is None
    assert [ptxcache.build(source).hit for _ in range(2)] == [False, True] and len(warnings_of()) == 1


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


def test_macros_that_nvccs_own_headers_decide():
    redefined = asking("", "EOF")
    assert answers_in(ptxcache.compile_to_ptx(redefined, options="-DEOF=7")) == answers_in(nvcc(redefined, "-DEOF=7"))
    release = asking("", "CUDART_VERSION")
    assert answers_in(ptxcache.compile_to_ptx(release)) == answers_in(nvcc(release))
