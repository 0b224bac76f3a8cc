"""PyCUDA programs, unchanged."""

import importlib.util
import os
import shutil
import sys

import numpy as np
import pytest
from support import KERNELS, LIBRARY, NO_NVCC, REPOSITORY, cli, kernel, python, write

import ptxcache

pytestmark = pytest.mark.gpu
PROGRAM = REPOSITORY / "examples/gpuarray_program.py"
X = np.arange(64, dtype=np.float32)


@pytest.fixture
def driver():
    ptxcache.build(kernel(1), cache=False).get_function("k")  # for its context
    return sys.modules["pycuda.driver"]


def run(driver, module, name):
    x = X.copy()
    module.get_function(name)(driver.InOut(x), block=(64, 1, 1))
    return x


def test_source_module(driver, backend):
    module = ptxcache.pycuda.SourceModule("__constant__ float c[3];" + LIBRARY)
    np.testing.assert_array_equal(run(driver, module, "negate"), -X)
    assert module.get_global("c")[1] == 12 and isinstance(module.module, driver.Module)
    assert ptxcache.get_function_from_module(ptxcache.pycuda.SourceModule(LIBRARY, no_extern_c=True), "negate")
    with pytest.raises(driver.CompileError, match="nope") as caught:
        ptxcache.pycuda.SourceModule("nope")
    assert "nope" in caught.value.stderr and caught.value.command_line
    with pytest.warns(UserWarning, match="higher than selected GPU"), pytest.raises(driver.Error):
        ptxcache.pycuda.SourceModule(LIBRARY, arch="sm_121")


def test_dynamic_modules_link_once(driver, backend, cache):
    calls = []
    for _ in range(2):
        options = [(driver.jit_option.MAX_REGISTERS, 32)]
        module = ptxcache.pycuda.DynamicModule(
            link_options=options, message_handler=lambda *said: calls.append(said[0])
        )
        module.add_source(LIBRARY, ["-rdc=true"]).add_source(KERNELS, ["-rdc=true"]).add_stdlib("cudadevrt").link()
        np.testing.assert_array_equal(run(driver, module, "scale"), 2 * X)
    assert calls == [True, True] and cache.stats().hits == 3
    with pytest.raises(driver.LogicError, match="twice"):
        ptxcache.pycuda.DynamicModule().add_source(KERNELS, ["-rdc=true"]).link()
    parent = LIBRARY + "__global__ void parent(float* x) { if (!threadIdx.x) negate<<<1, 64>>>(x); }"
    np.testing.assert_array_equal(run(driver, ptxcache.pycuda.DynamicSourceModule(parent), "parent"), -X)


def test_link_options_that_only_the_driver_knows(driver):
    module = ptxcache.pycuda.DynamicModule(link_options=[(driver.jit_option.THREADS_PER_BLOCK, 64)])
    np.testing.assert_array_equal(run(driver, module.add_source(LIBRARY).link(), "negate"), -X)


IMPORTS = """
import numpy as np, pycuda.autoinit
from pycuda import curandom, elementwise, gpuarray, reduction, scan
from pycuda.compiler import DynamicSourceModule, SourceModule, compile
"""
USES = """
x = gpuarray.to_gpu(np.arange(10, dtype=np.int32))
elementwise.ElementwiseKernel("int *x", "x[i] += 1")(x)
assert reduction.ReductionKernel(np.int32, "0", "a+b", "x[i]", "int *x")(x).get() == 55
assert scan.InclusiveScanKernel(np.int32, "a+b")(x * 2).get()[-1] == 110
assert 0.4 < curandom.XORWOWRandomNumberGenerator().gen_uniform(10000, np.float32).get().mean() < 0.6
SourceModule(kernel(1)).get_function("k"), DynamicSourceModule(kernel(2)).get_function("k"), compile(kernel(3))
"""


def test_install_before_or_after_the_imports_and_with_no_nvcc(tmp_path):
    variables = {"XDG_CACHE_HOME": tmp_path / "xdg", "PTXCACHE_BACKEND": "nvrtc", **NO_NVCC}
    python(f"ptxcache.install()\n{IMPORTS}{USES}", **variables)
    python(f"{IMPORTS}ptxcache.install()\n{USES}", PTXCACHE_FROZEN=1, **variables)
    assert not [path for path in (tmp_path / "xdg").rglob("*") if path.is_file()]


def test_uninstall(cache, tmp_path):
    code = f"""{IMPORTS}
import pycuda.compiler as c
before = dict(vars(c)), dict(vars(c.DynamicModule))
ptxcache.install(); ptxcache.install(); ptxcache.uninstall()
assert before == (vars(c), vars(c.DynamicModule))
SourceModule(kernel(1))
"""
    python(code, XDG_CACHE_HOME=tmp_path / "xdg")
    assert cache.entries() == []


def test_run_covers_child_processes_and_a_moved_pycuda(cache, tmp_path):
    parent = write(
        "parent.py", f"import subprocess, sys; sys.exit(subprocess.call([sys.executable, {str(PROGRAM)!r}]))"
    )
    assert "match numpy" in cli("run", "--record", "run.jsonl", parent).stdout and len(cache.entries()) >= 12
    shutil.copytree(importlib.util.find_spec("pycuda").submodule_search_locations[0], "moved/pycuda")
    path = os.pathsep.join([os.path.abspath("moved"), *sys.path])
    cli("warm", "run.jsonl", PTXCACHE_DIR=tmp_path / "replayed")
    frozen = {"PTXCACHE_DIR": tmp_path / "replayed", "PTXCACHE_FROZEN": 1, "PYTHONPATH": path, **NO_NVCC}
    assert "match numpy" in cli("run", PROGRAM, **frozen).stdout
