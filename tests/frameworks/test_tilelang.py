import inspect
import os

import pytest
from support import NO_NVCC, REPOSITORY, cli, execute, in_two_places, nvcc_wrapper, python, tool, write

import ptxcache

pytest.importorskip("tilelang")
EXAMPLES = REPOSITORY / "examples/frameworks"


@pytest.fixture(autouse=True)
def own_cache_on(monkeypatch, tmp_path):
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path / "tilelang"))


def counts(results):
    return [result[:2] for result in results]


def test_a_gemm_and_its_exported_library():
    code = "import os; gemm().export_library('gemm.so'); print(b'main_kernel' in open('gemm.so', 'rb').read())"
    assert in_two_places("tilelang_gemm", code) == [(0, 1, "True"), (1, 0, "True")]
    assert [entry.kernels for entry in ptxcache.Cache().entries()] == [["main_kernel"]]
    python("from tilelang_gemm import *; gemm()", cwd=EXAMPLES, PTXCACHE_FROZEN=1, **NO_NVCC)


def test_a_sweep_of_tile_sizes_from_threads():
    code = "from concurrent.futures import ThreadPoolExecutor; list(ThreadPoolExecutor(3).map(gemm, (32, 64, 128)))"
    assert counts(in_two_places("tilelang_gemm", code)) == [(0, 3), (3, 0)]


def test_its_nvrtc_mode():
    if not hasattr(pytest.importorskip("tilelang").PassConfigKey, "TL_CUDA_COMPILER"):
        pytest.skip("this release of TileLang has no NVRTC mode")
    code = "gemm(pass_configs={tilelang.PassConfigKey.TL_CUDA_COMPILER: 'nvrtc'})"
    # It asks for line information, which names the working directory.
    assert counts(in_two_places("tilelang_gemm", code, PTXCACHE_ANY_PATH=1)) == [(0, 1), (1, 0)]
    assert ptxcache.Cache().entries()[0].toolchain.startswith("NVRTC")


def test_a_header_edit_rebuilds_it():
    header = write("mine.h", "// fine")
    code = f"gemm(compile_flags=['-include', {str(header)!r}])"
    assert counts(in_two_places("tilelang_gemm", code)) == [(0, 1), (1, 0)]
    os.utime(write("mine.h", "#error edited"), (0, 0))
    assert "#error edited" in python(f"from tilelang_gemm import *; {code}", cwd=EXAMPLES, status=1).stderr


def lowerings(code, **variables):
    """What `code` prints, and how many kernels TileLang made anew for it."""
    counting = (
        "from tilelang_gemm import *; from tilelang.jit.kernel import JITKernel as K; made = []\n"
        "make = K._compile_and_create_adapter\n"
        "K._compile_and_create_adapter = lambda *a, **k: (made.append(1), make(*a, **k))[1]\n"
    )
    *printed, count = python(f"{counting}{code}\nprint(len(made))", **variables).stdout.split()
    return printed[-1:], int(count)


MARKED = """
import tilelang.language as T

def marked(size=32):
    @T.prim_func
    def main(A: T.Tensor((size,), "int32")):
        with T.Kernel(1, threads=32, prelude='#include "mine.h"\\n'):
            A[T.get_thread_binding()] = T.call_extern("int32", "mark")
    return main

def has(kernel, value):
    import glob, struct
    files = glob.glob(kernel._tilelang_cache_path + "/*")
    return any(struct.pack("<I", value) in open(file, "rb").read() for file in files)
"""


def mark(value):
    return write("mine.h", f"#pragma once\n__device__ inline int mark() {{ return {value}; }}")


@pytest.fixture
def marked(monkeypatch):
    """The code that compiles a kernel whose machine code holds the number in `mine.h`."""
    write("marked.py", MARKED)
    monkeypatch.setenv("PYTHONPATH", f"{os.getcwd()}{os.pathsep}{EXAMPLES}", prepend=os.pathsep)
    mark(0x1234ABCD)
    arguments = f"target={{'kind': 'cuda', 'arch': 'sm_90'}}, compile_flags=['-I{os.getcwd()}']"
    return f"from marked import *; given = dict({arguments})\n"


@pytest.mark.in_ci
@pytest.mark.parametrize(
    "backend",
    [
        "tvm_ffi",
        pytest.param("cython", marks=pytest.mark.gpu("torch")),
        pytest.param("nvrtc", marks=pytest.mark.gpu("torch")),
    ],
)
def test_its_own_cache_hits_until_a_header_changes(marked, backend):
    code = marked + f"k = tilelang.compile(marked(), execution_backend={backend!r}, **given); print(has(k, 0x1234ABCD))"
    assert [lowerings(code), lowerings(code)] == [(["True"], 1), (["True"], 0)]
    mark(0x4321DCBA)
    assert [lowerings(code), lowerings(code)] == [(["False"], 1), (["False"], 0)]


@pytest.mark.gpu("torch")
def test_the_cython_backend_builds_again_after_an_upgrade_of_nvcc(marked):
    code = marked + "tilelang.compile(marked(), execution_backend='cython', **given)"
    assert lowerings(code)[1] == 1

    installed = tool("nvcc")
    upgraded = write(
        "upgraded/bin/nvcc",
        f"""\
        #!/bin/sh
        [ "$1" = --version ] || exec "{installed.path}" "$@"
        "{installed.path}" --version | sed -E 's/(release |V)([0-9]+)[.][0-9]+/\\1\\2.99/g'
        """,
    )
    upgraded.chmod(0o755)
    home = upgraded.parent.parent
    (home / "include").symlink_to(f"{installed.fields['home']}/include")
    variables = {"CUDA_HOME": home, "PATH": f"{upgraded.parent}{os.pathsep}{os.environ['PATH']}"}
    assert [lowerings(code, **variables)[1] for _ in range(2)] == [1, 0]


def test_its_memory_cache_notices_an_edit(marked):
    edit = f"open({str(mark(0x1234ABCD))!r}, 'w').write('__device__ inline int mark() {{ return 0x4321DCBA; }}')"
    make = "tilelang.compile(marked(), **given)"
    assert lowerings(f"{marked}a = {make}; assert {make} is a; {edit}; print(has({make}, 0x4321DCBA))") == (["True"], 2)


def test_a_read_only_root_is_used_but_not_when_out_of_date(marked, tmp_path):
    if not hasattr(pytest.importorskip("tilelang").env, "get_cache_read_dirs"):
        pytest.skip("this TileLang has one cache directory")
    code = marked + "print(has(tilelang.compile(marked(), **given), 0x1234ABCD))"
    lowerings(code)
    before = sorted((tmp_path / "tilelang").rglob("*"))
    roots = f"{tmp_path / 'writable'}{os.pathsep}{tmp_path / 'tilelang'}"
    assert lowerings(code, TILELANG_CACHE_DIR=roots) == (["True"], 0)
    mark(0x4321DCBA)
    assert lowerings(code, TILELANG_CACHE_DIR=roots) == (["False"], 1)
    assert sorted((tmp_path / "tilelang").rglob("*")) == before


def test_its_entry_outlives_ours(marked):
    code = marked + "tilelang.compile(marked(), **given)"
    assert [lowerings(code)[1], lowerings(code, PTXCACHE_DIR=os.path.abspath("another"))[1]] == [1, 0]


def test_it_keeps_its_cache_with_an_nvcc_of_its_own(marked):
    home = cli("cuda-home", "toolkit").stdout.strip()
    for name in ("nvcc", ".ptxcache-shim"):
        os.remove(f"{home}/bin/{name}")
    nvcc_wrapper(f"{home}/bin", flags="-DOFFSET=1")
    mark("0x1234ABCC + OFFSET")
    code = marked + "print(has(tilelang.compile(marked(), **given), 0x1234ABCD))"
    assert [lowerings(code, CUDA_HOME=home), lowerings(code, CUDA_HOME=home)] == [(["True"], 1), (["True"], 0)]
    nvcc_wrapper(f"{home}/bin", flags="-DOFFSET=2")
    assert lowerings(code, CUDA_HOME=home) == (["False"], 1)


def test_its_time_limit_holds(marked):
    code = f"from tilelang_gemm import *; {marked}tilelang.compile(marked(), **given)"
    assert "timed out" in python(code, cwd=EXAMPLES, status=1, TILELANG_COMPILE_TIMEOUT_SECONDS=0.05).stderr
    assert not ptxcache.Cache().entries()


@pytest.mark.parametrize("grouped", [False, True])
def test_an_autotune_result_is_kept_and_can_be_saved(marked, grouped, tmp_path):
    """Only the timing of a kernel needs a GPU, so that is replaced."""
    code = marked + (
        "from tilelang.autotuner import AutoTuner; import os, pathlib; trials = []\n"
        "AutoTuner._benchmark_target = lambda *a, **k: (trials.append(1), (1.0, None))[1]\n"
        "tuner = AutoTuner.from_kernel(marked, [{'size': 32}, {'size': 64}]).set_profile_args(skip_check=True)\n"
        "flags = {tilelang.PassConfigKey.TL_DEVICE_COMPILE_FLAGS: given['compile_flags']}\n"
        "tuner.set_compile_args(out_idx=[0], target=given['target'], pass_configs=flags)\n"
        f"tuner.run(enable_grouped_compile={grouped}).save_to_disk(pathlib.Path({str(tmp_path)!r}, 'mine', str(os.getpid())))\n"
        "print(len(trials))"
    )
    assert [lowerings(code)[0], lowerings(code)[0]] == [["2"], ["0"]] and len(os.listdir(tmp_path / "mine")) == 2
    mark(0x4321DCBA)
    assert lowerings(code)[0] == ["2"]


def test_the_process_executor(marked):
    if "executor" not in inspect.signature(pytest.importorskip("tilelang").par_compile).parameters:
        pytest.skip("this TileLang has no process executor")
    compile_two = "ks = tilelang.par_compile([marked(32), marked(64)], executor='process', **given)"
    code = f"{marked}{compile_two}; print(all(has(k, 0x1234ABCD) for k in ks))"
    assert [lowerings(code)[0], lowerings(code)[0]] == [["True"], ["True"]]
    assert ptxcache.Cache().stats().misses
    mark(0x4321DCBA)
    assert lowerings(code)[0] == ["False"]


@pytest.mark.gpu("torch")
def test_an_autotune_result_is_kept_until_a_header_changes(marked):
    code = marked + (
        "from tilelang.autotuner import AutoTuner; import torch\n"
        "tuner = AutoTuner.from_kernel(marked, [{'size': 32}, {'size': 64}])\n"
        "flags = {tilelang.PassConfigKey.TL_DEVICE_COMPILE_FLAGS: given['compile_flags']}\n"
        "best = tuner.set_compile_args(out_idx=[0], pass_configs=flags).set_profile_args(skip_check=True).run()\n"
        "print(hex(int(best.kernel()[0])))"
    )
    assert [lowerings(code), lowerings(code)] == [(["0x1234abcd"], 2), (["0x1234abcd"], 0)]
    mark(0x4321DCBA)
    assert [lowerings(code), lowerings(code)] == [(["0x4321dcba"], 2), (["0x4321dcba"], 0)]


def test_a_failure_is_tilelangs_own(marked):
    write("mine.h", "#error no good")
    errors = python(f"from tilelang_gemm import *; {marked}tilelang.compile(marked(), **given)", cwd=EXAMPLES, status=1)
    assert "RuntimeError" in errors.stderr
    assert "Compilation error" in errors.stderr
    assert "no good" in errors.stderr


def test_after_uninstall_it_compiles_by_itself():
    python("from tilelang_gemm import *; ptxcache.uninstall(); gemm()", cwd=EXAMPLES)
    assert not ptxcache.Cache().entries()


@pytest.mark.gpu("torch")
def test_on_the_gpu():
    import sys

    for frozen in (0, 1):
        assert (
            "matches PyTorch" in execute([sys.executable, EXAMPLES / "tilelang_gemm.py"], PTXCACHE_FROZEN=frozen).stdout
        )
