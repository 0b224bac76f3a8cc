"""Probes of meaning: a preamble, and an integer expression whose value shows what the compiler made of it."""

import re

from judge import asking

KINDS = ["bool", "char", "signed char", "unsigned char", "short", "unsigned short", "int", "unsigned", "long"]
KINDS += ["unsigned long", "long long", "unsigned long long", "float", "double"]
# `kind<T>::n` tells types apart that have the same size.
KIND = "template <class T> struct kind { enum { n = 99 }; };\n"
KIND += "".join(f"template <> struct kind<{name}> {{ enum {{ n = {n} }}; }};\n" for n, name in enumerate(KINDS))


def branch(test, before=""):
    return f"{before}\n#if {test}\n#define V 1\n#else\n#define V 0\n#endif", "V"


def shape(declaration):
    return declaration, "sizeof(S) * 100 + alignof(S)"


# NVRTC agrees with nvcc on these, by itself or with our headers.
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
# NVRTC drops or misreads an attribute in each of these.
DROPPED = [
    shape("typedef struct { int a; short b; } __align__(32) S;"),
    shape("struct S { char a; int b; } __attribute__((packed));"),
    shape("union S { char a[3]; } __attribute__((aligned(8)));"),
    shape("enum S { A } __attribute__((packed));"),
    shape("#define A(n) __attribute__((__aligned__(n)))\ntypedef struct { int a; } A(64) S;"),
    shape("#define TYPE(name, how) typedef struct { int a; } how name;\nTYPE(S, __align__(16))"),
    shape("#define END }\ntypedef struct { int a; END __align__(16) S;"),
    shape("struct [[gnu::packed]] S { char a; int b; };"),
    shape("struct [[gnu::aligned(16)]] S { char a; };"),
    shape("struct E {}; struct S { [[no_unique_address]] E e; int b; };"),
    shape("typedef int S __attribute__((vector_size(16)));"),
    shape("struct __align__(2) S { char a; int b; };"),
    shape("struct __align__(8) S { char a; float4 b; };"),
    shape("struct S { char a; double b __align__(4); };"),
]

# On these it differs in other ways, or may.
DIFFERENT = [
    shape("#ifdef __GNUC__\n#define A __align__(16)\n#else\n#define A\n#endif\nstruct A S { float a, b, c; };"),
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


# Statements on which the two compilers make other code.
IN_CODE = [
    ("template <int N> __device__ unsigned mask() { return (1u << N) - 1; }", "*x = mask<32>()"),
    ("", "*x = pow(10.0, 3.0)"),
    ("constexpr float third = 0.3f;", "*x = std::log10(third)"),
    ("#define TAU 3.f", "*x = exp(-1 / TAU)"),
    ("constexpr float PI = 3.14159265f; constexpr float STEP = PI / 16;", "*x = log(STEP)"),
    ("", "float low = 0.001f; *x = log(low)"),
    ("#define NDEBUG\n#include <assert.h>", "assert(*x)"),
]


def in_one_source(probes):
    """Each probe in a namespace of its own, with the headers first, and with its macros undefined after it."""
    includes = []
    parts = []
    for index, (preamble, expression) in enumerate(probes):
        includes += re.findall(r"#include .*\n?", preamble)
        preamble = re.sub(r"#include .*", "", preamble)
        parts.append(f"namespace n{index} {{\n{preamble}\nconstexpr long long v = {expression};\n}}\n")
        parts += [f"#undef {name}\n" for name in re.findall(r"#define (\w+)", preamble)]
    return asking("\n".join(includes) + "\n" + "".join(parts), *(f"n{index}::v" for index in range(len(probes))))
