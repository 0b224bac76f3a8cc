"""Our shortcuts give the machine code that the long way gives."""

import pytest
from judge import machine_code, nvcc, require_same_release
from support import needs

import ptxcache
from ptxcache.binary.elf import Cubin
from ptxcache.toolchain.nvrtc import NvrtcBackend

CASES = "".join(f"case {i}: y[{3 * i}] = y[{i}] * {i}; break;" for i in range(40))
SHARED = "__shared__ float s[64]; s[threadIdx.x] = *x; __syncthreads();"
PROGRAMS = {
    "extern-constant": [
        "__constant__ int c[4];",
        "extern __constant__ int c[4]; __global__ void k(int* x) { *x = c[1]; }",
    ],
    "own-constants": [f"__constant__ int {n}[4]; __global__ void k{n}(int* x) {{ *x = {n}[1]; }}" for n in "ab"],
    "shared": [
        f"__device__ float f(float* x) {{ {SHARED} return s[3]; }}",
        f"extern __device__ float f(float*); __global__ void k(float* x) {{ {SHARED} *x = f(x) + s[1]; }}",
    ],
    "jump-table": [
        f"__device__ void f(int x, int* y) {{ switch (x) {{ {CASES} }} }}",
        f"extern __device__ void f(int, int*); __global__ void k(int* y) {{ f(*y, y); switch (*y) {{ {CASES} }} }}",
    ],
    "globals": [
        "__device__ int g[3] = {1, 2, 3}; __device__ int* p = g + 1; __global__ void j() { g[1]++; }",
        'extern __device__ int g[3], *p; __global__ void k(int* x) { *x = g[2] + *p; printf("%d", *x); }',
    ],
    "pointers": [
        "__device__ int a(int x) { return x + 1; } __device__ int (*table[1])(int) = {a};",
        "extern __device__ int (*table[1])(int); __global__ void k(int* x) { *x = table[*x](*x); }",
    ],
    "literals": [
        "__device__ double f(double x) { return sin(x) * 1.2345678912; }",
        "extern __device__ double f(double); __global__ void k(double* x) { *x = f(*x) + exp(*x) * 9.87654321987; }",
    ],
}
CUB = """#include <cub/block/block_reduce.cuh>
__device__ int unused = 7;
extern "C" __global__ void k(float* x) {
    using R = cub::BlockReduce<float, 128>; __shared__ R::TempStorage s; *x = R(s).Sum(x[threadIdx.x]); %s }"""


def code(image):
    cubin = Cubin(image)
    return {name: cubin.section(name) for name in cubin.section_names() if name.startswith((".text", ".nv.constant"))}


@pytest.mark.parametrize("arch", [80, 90])
@pytest.mark.parametrize("program", PROGRAMS)
@needs("nvrtc", "nvjitlink")
def test_assembling_modules_apart_changes_nothing(program, arch, monkeypatch):
    keywords = {"arch": arch, "backend": "nvrtc", "cache": False}
    ptx = [ptxcache.compile_to_ptx(source, **keywords) for source in PROGRAMS[program]]
    apart = ptxcache.link_modules(ptx, **keywords).image
    monkeypatch.setattr(NvrtcBackend, "can_assemble", lambda self, tool, code: False)
    together = ptxcache.link_modules(ptx, **keywords).image
    assert code(apart) == code(together) and Cubin(apart).resources() == Cubin(together).resources()


@needs("nvrtc")
@pytest.mark.parametrize("more", ["", 'printf("%f %% \\"\\n", *x);'])
def test_cccls_unused_constants_are_left_out_and_the_users_are_kept(more):
    image = ptxcache.build(CUB % more, backend="nvrtc").image
    # With printf, taking them out would move the format string, and so change an instruction.
    assert "unused" in Cubin(image).variables() and (more or len(Cubin(image).variables()) < 10)
    assert ptxcache.compile_to_ptx(CUB % more, backend="nvrtc").count(b"\n.global") < 10


@needs("nvrtc", "nvcc")
def test_leaving_them_out_gives_nvccs_machine_code():
    require_same_release()
    assert machine_code(ptxcache.build(CUB % "", backend="nvrtc").image) == machine_code(nvcc(CUB % "", output="cubin"))
