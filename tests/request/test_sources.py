"""Sources as people write them."""

import os
import shutil
import time
from pathlib import Path

import pytest
from support import NO_NVCC, STORES_VALUE, compiled, define, kernel, needs, python, tool, write

import ptxcache
from ptxcache.base.fingerprints import SETTLE_NS
from ptxcache.binary.fatbin import members_of

pytestmark = [pytest.mark.lean_headers, pytest.mark.any_compiler]

COMMENTED = "// Größe in µm\n" + kernel(100)


def test_every_way_to_save_a_file_gives_one_entry(backend):
    crlf = COMMENTED.replace("\n", "\r\n")
    forms = [COMMENTED.encode(), crlf.encode("utf-8-sig"), crlf.encode("utf-16")]
    forms += [b"\xfe\xff" + crlf.encode("utf-16-be"), crlf.encode("utf-16-le"), COMMENTED.replace("\n", "\r").encode()]
    results = [compiled(write("my kernels/kernel.cu", form)) for form in forms] + [compiled("\ufeff" + crlf)]
    assert results == [(100, False)] + [(100, True)] * 6


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_headers_in_other_encodings(backend, encoding):
    write("inc/sub/outer.h", '// é\r\n#include "../inner.h"\r\n'.encode(encoding))
    source = '#include "sub/outer.h"\n' + STORES_VALUE
    for value in (100, 200):
        write("inc/inner.h", f"#define VALUE {value}\r\n".encode(encoding))
        assert [compiled(source, include_dirs=["inc"]) for _ in range(2)] == [(value, False), (value, True)]


def test_awkward_paths_and_macros_stay_text(backend):
    folder = "it's a dir, $(touch pwned) é #1"
    define(f"{folder}/inc/va lue.h", "sizeof(TEXT) + pick<90, 0>::n")
    text = '#include "va lue.h"\ntemplate <int N, int> struct pair { enum { n = N }; };\n' + STORES_VALUE
    source = write(f"{folder}/k $x.cu", text.replace("pair", "pick"))
    keywords = {"include_dirs": [f"{folder}/inc"], "options": ['-DTEXT="`id`, $HOME"']}
    assert [compiled(source, **keywords) for _ in range(2)] == [(102, False), (102, True)]
    define(f"{folder}/inc/va lue.h", 300)
    assert compiled(source, **keywords) == (300, False)


def test_non_ascii_under_the_c_locale(backend):
    define("é/v.h", 100)
    write("é/k.cu", f'#include "v.h"\n// 日本語\n{STORES_VALUE}')
    code = (
        "import pathlib; p = next(pathlib.Path().glob('*/k.cu')); print([ptxcache.compile_source(p).hit for _ in 'ab'])"
    )
    assert python(code, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0").stdout.strip() == "[False, True]"


def test_option_spellings_share_one_entry(backend):
    spellings = [
        ["-O3", "-std=c++17", "-DVALUE=100", "-DB", "--use_fast_math", "-Xptxas=-O2"],
        "-O 3 --std c++17 -D VALUE=100,B -use_fast_math --ptxas-options -O2 -m64",
        (
            "--optimize=3",
            "--std c++17",
            "--define-macro=VALUE=100",
            "-Xcompiler",
            "-DB",
            "--use_fast_math",
            "-Xptxas",
            "-O2",
        ),
    ]
    assert [compiled(STORES_VALUE, options=options)[1] for options in spellings] == [False, True, True]


def test_text_ignores_the_working_directory_and_a_path_looks_beside_itself(backend):
    source = '#include "v.h"\n' + STORES_VALUE
    define("v.h", 100), define("inc/v.h", 200), define("src/v.h", 300)
    with pytest.raises(ptxcache.CompileError, match=r"v\.h"):
        compiled(source)
    assert compiled(source, include_dirs=["inc"]) == (200, False)
    assert compiled(write("src/kernel.cu", source), include_dirs=["inc"]) == (300, False)
    assert compiled(source, include_dirs=["inc"]) == (200, True)


def test_in_memory_headers_come_first_and_find_each_other(backend):
    define("src/lib/a.h", 100)
    headers = {"lib/a.h": '#include "b.h"', "lib/b.h": "#define VALUE 200"}
    assert compiled(write("src/k.cu", '#include "lib/a.h"\n' + STORES_VALUE), headers=headers) == (200, False)


STANDARD = """
__global__ void k(float* x, int* n) {
    static_assert(sizeof(uint64_t) == 8 && sizeof(int8_t) == 1 && UINT32_MAX == 4294967295u && INT64_MIN < 0, "");
    static_assert(INT_MAX == 2147483647 && FLT_EPSILON == 0x1p-23f && DBL_MAX > 1e308 && offsetof(float2, y) == 4, "");
    constexpr float large = INFINITY;
    assert(x != NULL);
    printf("%d", *n);
    x[0] = sqrtf(x[1]) * M_PI + large + NAN;
}
"""


@needs("nvrtc")
@pytest.mark.parametrize(
    "source",
    [
        "".join(f"#include <{n}.h>\n" for n in ("stdio", "stdint", "stddef", "math", "float", "limits", "assert"))
        + STANDARD,
        "".join(f"#include <c{n}>\n" for n in ("stdio", "stdint", "stddef", "math", "float", "limits", "assert"))
        + STANDARD
        + "__device__ std::uint32_t f(std::size_t n) { return std::sqrt(float(n)); }",
        'extern "C" {\n#include <cmath>\n#include <stdio.h>\n__global__ void k(float* x) { *x = std::pow(*x, 2.f); } }',
        "__global__ void k(float* x) { *x = M_PI + INT_MAX + INFINITY; }",
        "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n__global__ void k(half* h, nv_bfloat16* b) { *h = float(*b); }",
        "#include <cooperative_groups.h>\n__global__ void k() { cooperative_groups::this_thread_block().sync(); }",
        "#include <mma.h>\nusing namespace nvcuda::wmma;\n"
        "__global__ void k() { fragment<accumulator, 16, 16, 16, float> c; fill_fragment(c, 0.f); }",
        "#include <stdint.h>\n#include <cfloat>\n#include <climits>\n#include <cmath>\n#include <cub/block/block_reduce.cuh>\n"
        "#include <cub/block/block_scan.cuh>\n#include <cub/block/block_radix_sort.cuh>\n"
        "__global__ void k(int* x) { using R = cub::BlockReduce<int, 64>; __shared__ R::TempStorage s; *x = R(s).Sum(*x); }",
        "#include <curand_kernel.h>\n"
        "__global__ void k(float* x) { curandState s; curand_init(1, 0, 0, &s); *x = curand_normal(&s); }",
    ],
    ids=["c", "c++", "extern-c", "implicit", "half", "groups", "mma", "cub", "curand"],
)
def test_nvrtc_alone_has_the_common_headers(source):
    roots = tool("nvrtc").include_roots
    if "curand" in source and not any(os.path.exists(f"{root}/curand_kernel.h") for root in roots):
        pytest.skip("cuRAND is not installed")
    cold, warm = (ptxcache.build(source, backend="nvrtc") for _ in range(2))
    assert (cold.kernels, cold.log, warm.hit) == (["k"], "", True)


@pytest.mark.whole_headers
def test_ndebug_turns_assert_off(backend):
    source = "#include <assert.h>\n__global__ void k(int* x) { assert(*x); }"
    assert b"assertfail" in ptxcache.compile_to_ptx(source)
    assert b"assertfail" not in ptxcache.compile_to_ptx(source, options="-DNDEBUG")


@needs("nvrtc")
def test_the_example_builds_with_no_nvcc_and_no_gcc():
    example = Path(__file__).parents[2] / "examples/complex"
    code = f"import pathlib; print(*ptxcache.build(sorted(pathlib.Path({str(example)!r}).glob('*.cu'))).kernels)"
    assert python(code, **NO_NVCC).stdout.split() == ["conjugate", "polynomial"]


def test_text_can_include_a_file_with_the_default_name(backend):
    write("inc/kernel.cu", STORES_VALUE)
    assert compiled('#define VALUE 100\n#include "kernel.cu"', include_dirs=["inc"]) == (100, False)


@needs("nvrtc")
def test_a_frameworks_own_toolkit_headers_are_the_ones_compiled():
    write("toolkit/include/cuda_runtime.h", ""), write("toolkit/lib/libcudart.so.13", "")
    source = "#include <cuda_fp16.h>\n#ifndef VALUE\n#define VALUE 300\n#endif\n" + STORES_VALUE
    theirs = {"backend": "nvrtc", "verbatim": True, "options": ["-Itoolkit/include"]}
    define("toolkit/include/cuda_fp16.h", 100)
    assert [compiled(source, **theirs), compiled(source, **theirs)] == [(100, False), (100, True)]
    shutil.rmtree("toolkit")
    assert compiled(source, backend="nvrtc", verbatim=True, cache=ptxcache.Cache(frozen=True)) == (100, True)
    assert compiled(source, backend="nvrtc", verbatim=True) == (300, False)


@needs("nvcc")
def test_a_frameworks_fatbin_for_several_gpus_hits_on_any(monkeypatch):
    options = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"
    hits = []
    for here in ("sm_75", "sm_90"):
        monkeypatch.setenv("PTXCACHE_ARCH", here)
        made = ptxcache.compile_source(kernel(1), output="fatbin", options=options, backend="nvcc", verbatim=True)
        hits.append(made.hit)
    assert hits == [False, True] and sorted(member.arch for member in members_of(made.data)) == ["sm_80", "sm_90"]


def test_a_utf_16_header_behind_many_others(backend):
    for n in range(60):
        write(f"inc/{n}.h", f'#include "{n + 1}.h"\n')
    write("inc/60.h", "#define VALUE 100\n".encode("utf-16"))
    time.sleep(SETTLE_NS / 1e9)  # files that were just saved are all looked at before the compile
    assert compiled('#include "0.h"\n' + STORES_VALUE, include_dirs=["inc"]) == (100, False)
