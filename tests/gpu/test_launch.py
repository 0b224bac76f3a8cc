"""Kernels run, and give numpy's results."""

import threading

import numpy as np
import pytest
from support import KERNELS, LIBRARY, REPOSITORY, execute, python

import ptxcache

pytestmark = pytest.mark.gpu
X = np.arange(64, dtype=np.float32)


def launch(module, name):
    function = ptxcache.get_function_from_module(module, name)
    from pycuda import driver

    assert isinstance(function, driver.Function)
    x = X.copy()
    function(driver.InOut(x), block=(64, 1, 1))
    return x


def cold_and_warm(make):
    modules = make(), make()
    assert [module.hit for module in modules] == [False, True]
    return modules


def test_a_kernel_from_each_of_two_sources(backend):
    for module in cold_and_warm(
        lambda: ptxcache.link_modules([ptxcache.compile_to_ptx(s) for s in (LIBRARY, KERNELS)])
    ):
        np.testing.assert_array_equal(launch(module, "negate"), -X)
        np.testing.assert_array_equal(launch(module, "scale"), 2 * X)
        assert module.get_function("scale") is not module.get_function("scale")


@pytest.mark.parametrize("lto", [True, False])
def test_functions_variables_and_constants_across_modules(backend, lto):
    from pycuda import driver

    data = "namespace ns { __device__ float offset = 3; } __constant__ float factor[2];"
    user = """namespace ns { extern __device__ float offset; } extern __constant__ float factor[2];
        extern __device__ float twice(float);
        __global__ void mix(float* x) { x[threadIdx.x] = twice(x[threadIdx.x]) * factor[1] + ns::offset; }"""
    for module in cold_and_warm(lambda: ptxcache.build([LIBRARY, data, user], lto=lto)):
        address, size = module.get_global("factor")
        driver.memcpy_htod(address, np.float32([0, 5]))
        np.testing.assert_array_equal(launch(module, "mix"), 10 * X + 3)
        driver.memcpy_htod(module.get_global("ns::offset")[0], np.float32([1]))
        np.testing.assert_array_equal(launch(module, "mix"), 10 * X + 1)
        assert size == 8


def test_templates_cold_warm_and_saved(backend):
    source = "namespace { template <unsigned N> __global__ void add(float* x) { x[threadIdx.x] += N; } }"
    for sources in ([source], [source, LIBRARY]):
        cold, warm = cold_and_warm(lambda s=sources: ptxcache.build(s, name_expressions={0: ["add<1 + 1>", "add<7>"]}))
        cold.save("saved")
        for module in (cold, warm, ptxcache.load_module("saved")):
            np.testing.assert_array_equal(launch(module, "add<1 + 1>") * launch(module, "add<7>"), (X + 2) * (X + 7))


def test_a_cub_reduction(backend):
    source = """#include <cub/block/block_reduce.cuh>
        __global__ void total(float* x) { using R = cub::BlockReduce<float, 64>; __shared__ R::TempStorage s;
            float sum = R(s).Sum(x[threadIdx.x]); __syncthreads(); if (!threadIdx.x) x[0] = sum; }"""
    for module in cold_and_warm(lambda: ptxcache.link_modules([ptxcache.compile_to_ptx(source)])):
        assert launch(module, "total")[0] == X.sum()


@pytest.mark.parametrize("lto", [True, False])
def test_a_child_kernel(backend, lto):
    parent = "extern __global__ void negate(float*); __global__ void parent(float* x) { if (!threadIdx.x) negate<<<1, 64>>>(x); }"
    for module in cold_and_warm(lambda: ptxcache.build([LIBRARY, parent], libraries=["cudadevrt"], lto=lto)):
        np.testing.assert_array_equal(launch(module, "parent"), -X)


def test_the_standard_headers_values(backend):
    source = """#include <math.h>\n#include <float.h>\n#include <stdint.h>\n#include <limits.h>
        __global__ void k(float* x) { x[0] = INFINITY; x[1] = NAN; x[2] = FLT_MAX; x[3] = M_PI; x[4] = INT64_MIN; x[5] = LONG_MAX; }"""
    expected = np.float32([np.inf, np.nan, np.finfo(np.float32).max, np.pi, -(2.0**63), 2.0**63])
    np.testing.assert_array_equal(launch(ptxcache.build(source), "k")[:6], expected)


COUNTER = "__device__ int count; __global__ void bump(float* x) { if (!threadIdx.x) x[0] = ++count; }"


def test_modules_do_not_share_globals_but_threads_do():
    one, other = ptxcache.build(COUNTER), ptxcache.build(COUNTER)
    counts = [launch(one, "bump")[0], launch(other, "bump")[0]]
    for _ in range(3):
        thread = threading.Thread(target=lambda: counts.append(launch(one, "bump")[0]))
        thread.start()
        thread.join()
    assert counts == [1, 1, 2, 3, 4]


BUMP = f"""
import numpy as np
def bump(module):
    function, x = module.get_function("bump"), np.zeros(1, np.float32)
    from pycuda import driver
    function(driver.InOut(x), block=(1, 1, 1))
    return int(x[0])
make = lambda: ptxcache.build({COUNTER!r})
"""


@pytest.mark.parametrize("start", ["", "import pycuda.autoinit", "import pycuda.autoprimaryctx"])
def test_however_the_context_came_about(start):
    threads = """
from concurrent.futures import ThreadPoolExecutor
module = make()
first = bump(module), bump(module)
with ThreadPoolExecutor(1) as threads:
    print(*first, threads.submit(bump, module).result(), bump(module))
"""
    done = python(start + BUMP + threads)
    assert (done.stdout.strip(), done.stderr) == ("1 2 1 3" if "autoinit" in start else "1 2 3 4", "")


def test_second_contexts_even_when_a_handle_is_reused():
    code = """
import pycuda.autoinit
module, seen = make(), []
seen.append(bump(module))
for _ in range(3):
    context = pycuda.autoinit.device.make_context()
    seen += [bump(module), bump(module)]
    context.pop()
    context.detach()
print(*seen, bump(module))
"""
    assert python(BUMP + code).stdout.strip() == "1 1 2 1 2 1 2 2"


@pytest.mark.parametrize(
    ("library", "make", "pointer"),
    [
        ("torch", "torch.arange(64., device='cuda')", "x.data_ptr()"),
        ("cupy", "cupy.arange(64, dtype='f')", "x.data.ptr"),
    ],
)
@pytest.mark.parametrize("first", [True, False])
def test_beside_pytorch_and_cupy(library, make, pointer, first):
    pytest.importorskip(library)
    ours = f"negate = ptxcache.build({LIBRARY!r}).get_function('negate')"
    theirs = f"import {library}; x = {make}"
    steps = [theirs, ours] if first else [ours, theirs]
    launching = f"import numpy; negate(numpy.uintp({pointer}), block=(64, 1, 1)); print(float((x * 2).sum()))"
    done = python("\n".join([*steps, launching]))
    assert (float(done.stdout), done.stderr) == (-2 * X.sum(), "")


def test_the_target_is_found_without_starting_cuda():
    code = """
        import ctypes
        module = ptxcache.build(kernel(1))
        count = ctypes.c_int()
        print(module.arch, ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(count)))
        from ptxcache.toolchain.workers import pool
        import pycuda.autoinit
        print(pool.call({"op": "device"})[0]["arch"], "sm_%d%d" % pycuda.autoinit.device.compute_capability())
        """
    found, not_initialised, by_worker, real = python(code).stdout.split()
    assert found == by_worker == real and not_initialised == "3"


def test_device_errors():
    own = ptxcache.build(LIBRARY).arch
    with pytest.raises(ptxcache.DeviceError, match=f"build it with arch='{own}'"):
        ptxcache.build(LIBRARY, arch="sm_75" if own != "sm_75" else "sm_90").get_function("negate")
    hidden = python("ptxcache.build(kernel(1)).get_function('k')", status=1, CUDA_VISIBLE_DEVICES="").stderr
    assert "DeviceError: no usable GPU" in hidden


def test_pycudas_own_modules():
    ptxcache.build(LIBRARY).get_function("negate")  # for its context
    from pycuda import driver

    module = driver.module_from_buffer(ptxcache.build(LIBRARY).image)
    np.testing.assert_array_equal(launch(module, "_Z6negatePf"), -X)
    with pytest.raises(ptxcache.KernelNotFoundError, match="exact symbols"):
        ptxcache.get_function_from_module(module, "negate")


def test_the_example():
    import sys

    for words in ("compiled and linked", "from the cache"):
        output = execute([sys.executable, REPOSITORY / "examples/complex/app.py", "--require-gpu"]).stdout
        assert words in output and "match numpy" in output
