"""The CuPy adapter, with the real CuPy. Stock CuPy is the judge."""

import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from support import NO_NVCC, all_files, cli, cli_json, needs, nvcc_wrapper, python, tool, write

import ptxcache

pytest.importorskip("cupy")
# CuPy needs a GPU to choose a target and to load a kernel. These are its steps in between.
STEPS = """
import hashlib, io, cupy
from cupy._core.core import assemble_cupy_compiler_options
from cupy.cuda import compiler
from ptxcache.binary.elf import Cubin

def nvrtc(source, *options, arch="sm_90", names=None, log=None):
    options = getattr(cupy._core.core, "add_cupy_include_dirs", tuple)(options)  # a step of its own from 14.3 on
    options = assemble_cupy_compiler_options(options) + ("-ftz=true", f"-arch={arch}", "--device-as-default-execution-space")
    return compiler._NVRTCProgram(source, "kern.cu", name_expressions=names, method="cubin").compile(options, log)

def code(image):
    image += b"\\0"  # CuPy takes the last byte off a cubin
    return hashlib.sha256(b"".join(Cubin(image).section(f".text.{name}") for name in Cubin(image).kernels())).hexdigest()

SOURCE = '''#include <cupy/complex.cuh>
template <class T> __global__ void k(complex<T>* x, T* y) { int unused; *x = exp(*x) * pow(*y, 3); }'''
"""
ON = "ptxcache.install('cupy')\n"


def test_the_code_names_and_log_are_cupys():
    code = STEPS + "log = io.StringIO(); image, names = nvrtc(SOURCE, names=['k<float>'], log=log)\n"
    code += "print(code(image), names, 'unused' in log.getvalue())"
    stock = python(code).stdout
    assert python(ON + code).stdout == python(ON + code, PTXCACHE_FROZEN=1).stdout == stock
    assert [entry.kernels for entry in ptxcache.Cache().entries()] == [["k<float>"]]


@needs("nvcc")
def test_its_nvcc_backend():
    source = "__global__ void k(float* x) { *x = *x / x[1] + 2; }"
    code = STEPS + f"print(code(compiler.compile_using_nvcc({source!r}, ('-ftz=true',), '90')))"
    stock = python(code, NVCC=shutil.which("nvcc")).stdout
    assert python(ON + code, NVCC=shutil.which("nvcc")).stdout == stock
    assert python(ON + code, PTXCACHE_FROZEN=1, **NO_NVCC).stdout == stock


def test_none_of_our_headers_are_added_and_the_error_is_cupys():
    code = STEPS + "try: nvrtc('__global__ void k(uint8_t* x) {}')\nexcept compiler.CompileException as e: print(e)"
    said = python(ON + code).stdout
    assert '"uint8_t" is undefined' in said and said == python(code).stdout


def test_a_kernel_that_is_too_large_gives_cupys_error_after_one_compile():
    code = STEPS + (
        "try: nvrtc('__global__ void k(int* x) { __shared__ int s[1 << 20]; s[*x] = 1; *x = s[x[1]]; }')\n"
        "except compiler.CompileException as e: print(str(e).rstrip(chr(0)), e.name, e.backend, e.options, e.source)"
    )
    stock = python(code).stdout
    assert "uses too much shared data" in stock
    without_cupys_nvrtc = "from cupy_backends.cuda.libs import nvrtc as theirs; theirs.compileProgram = None\n"
    assert python(ON + without_cupys_nvrtc + code).stdout == stock


def test_a_header_edit_gives_the_new_kernel():
    code = ON + STEPS + "print(code(nvrtc('#include <v.h>\\n__global__ void k(int* x) { *x = V; }', '-I.')[0]))"
    results = []
    for value in (1, 2, 1):
        write("v.h", f"#define V {value}")
        results.append(python(code).stdout)
    assert results[0] == results[2] != results[1] and ptxcache.Cache().stats().hits == 1


def test_cuffts_callbacks_see_a_header_edit():
    code = """
        import hashlib, os
        from cupy.cuda import compiler
        from cupy.fft import _callback
        ptxcache.install("cupy")
        compiler._get_arch_for_options_for_nvrtc = lambda arch=None: (f"-arch=sm_{arch}", "cubin")  # it asks the GPU
        source = "#include <v.h>\\n__device__ int f() { return V; }"
        print(hashlib.sha1(_callback._compile_with_cache_cuda(source, ("-I.",), "90", to_ltoir=True)).hexdigest())
        """
    results = set()
    for value in (1, 2):
        write("v.h", f"#define V {value}")
        results.add(python(code, CUPY_CACHE_DIR="cupys").stdout)
    assert len(results) == len(ptxcache.Cache().entries()) == 2


# The whole of CuPy's way to a kernel, with the one question to the GPU answered. LTO-IR is not loaded into one.
WHOLE = """
from cupy.cuda import compiler
compiler._get_arch_for_options_for_nvrtc = lambda arch=None: (f"-arch=sm_{arch}", "cubin")
def whole(n): return type(compiler._compile_module_with_cache(kernel(n), (), arch="90", to_ltoir=True)).__name__
"""
CHANGES = {
    "a new argument": """
        theirs = compiler._get_nvrtc_version
        compiler._get_nvrtc_version = lambda cached=True: theirs()
        compiler._get_arch_for_options_for_nvrtc = lambda arch: compiler._get_nvrtc_version(cached=True) and (f"-arch=sm_{arch}", "cubin")
        """,
    "another result": """
        import functools
        class Code(bytes):
            def release(self): pass
        inner, outer = compiler._NVRTCProgram.compile, compiler._compile_with_cache_cuda
        compiler._NVRTCProgram.compile = lambda self, options=(), log_stream=None: (Code(inner(self, options, log_stream)[0]), None)
        compiler._compile_with_cache_cuda = functools.wraps(outer)(lambda *a, **k: (code := outer(*a, **k)).release() or bytes(code))
        """,
    "another way to the compiler": """
        import functools
        outer, program = compiler._compile_with_cache_cuda, type("Program", (), dict(vars(compiler._NVRTCProgram)))
        def load(*arguments, **keywords):
            compiler._NVRTCProgram = program
            return outer(*arguments, **keywords)
        compiler._compile_with_cache_cuda = functools.wraps(outer)(load)
        """,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_release_whose_hooks_have_changed_works_with_one_warning(change):
    done = python(WHOLE + textwrap.dedent(CHANGES[change]) + ON + "print(whole(1), whole(2))", CUPY_CACHE_DIR="cupys")
    assert done.stdout == "bytes bytes\n" and done.stderr.count("\n") == 1 and "steps aside" in done.stderr


def test_in_memory_writes_nothing_and_still_reads():
    def files():
        return {path: path.read_bytes() for path in all_files()}

    assert not python(WHOLE + ON + "whole(1)").stderr
    before = files()
    python(WHOLE + ON + "whole(2)", CUPY_CACHE_IN_MEMORY=1)
    python(WHOLE + ON + "whole(1)", CUPY_CACHE_IN_MEMORY=1, PTXCACHE_FROZEN=1)
    assert files() == before and len(ptxcache.Cache().entries()) == 1


def test_it_uses_the_nvrtc_that_cupy_has_loaded():
    """Here, a copy that no search would find."""
    libraries = [shutil.copy(path, os.getcwd()) for path in tool("nvrtc").fields["libraries"]]
    code = f"import ctypes; [ctypes.CDLL(path) for path in {libraries}]\n" + WHOLE + ON + "whole(1)\n"
    code += "print([worker.libraries[-1] for worker in ptxcache.toolchain.workers.pool.current.workers])"
    assert python(code).stdout == f"{libraries[-1:]}\n"


def test_an_adapter_that_cannot_cache_says_so_once():
    no_python = "import sys; sys.executable = sys.exec_prefix = sys.base_exec_prefix = '/nonexistent'\n"
    done = python(
        WHOLE + ON + "compiler._get_nvrtc_version()\n" + no_python + "whole(1), whole(2)", CUPY_CACHE_DIR="cupys"
    )
    assert done.stderr.count("\n") == 1 and "not cached" in done.stderr and "ship a bundle" in done.stderr


@needs("nvcc")
def test_ccache_in_front_of_its_nvcc():
    code = ON + STEPS + "compiler.compile_using_nvcc('__global__ void k() {}', (), '90')"
    python(code, NVCC=f"ccache {shutil.which('nvcc')}")
    assert len(ptxcache.Cache().entries()) == 1


def test_frozen_it_takes_an_older_target_that_its_gpu_runs():
    code = ON + STEPS + "print(code(nvrtc('__global__ void k() {}', arch='sm_%s')[0]))"
    assert python(code % 80).stdout == python(code % 86, PTXCACHE_FROZEN=1).stdout
    assert "CacheMissError" in python(code % 90, PTXCACHE_FROZEN=1, status=1).stderr
    python(code % 86)
    assert len(ptxcache.Cache().entries()) == 2


def test_a_header_named_by_its_path_is_checked_at_every_compile():
    """CuPy's own headers are compared once in a process. This one is the user's, though no -I names its folder."""
    header = write("v.h", "#define V 1")
    source = f'#include "{header}"\n__global__ void k(int* x) {{ *x = V; }}'
    edits = f"for n in (1, 1, 2):\n open('v.h', 'w').write(f'#define V {{n}}'); print(code(nvrtc({source!r})[0]))"
    assert python(ON + STEPS + edits).stdout == python(STEPS + edits).stdout


@pytest.mark.gpu("cupy")
def test_what_is_left_to_cupy_keeps_its_disk_cache(tmp_path):
    """Here, because CuPy says that it has another release of NVRTC than the one that ptxcache found."""
    code = """
        import cupy
        from cupy.cuda import compiler
        compiler._nvrtc_version = (99, 0)
        ptxcache.install("cupy")
        x = cupy.empty(1, "int32")
        cupy.RawKernel('extern "C" __global__ void k(int* x) { *x = 9; }', "k")((1,), (1,), (x,))
        print(x.get())
    """
    assert python(code, CUPY_CACHE_DIR=tmp_path / "cupy").stdout == "[9]\n"
    assert len(list((tmp_path / "cupy").glob("*.cubin"))) == 1 and not ptxcache.Cache().entries()
    assert "the framework uses NVRTC 99.0" in json.dumps(cli_json("explain"))


@needs("nvcc")
def test_its_own_nvcc_is_the_one_that_compiles():
    nvcc_wrapper("bin", flags="-DV=7")
    source = "__global__ void k(int* x) { *x = V; }"
    code = STEPS + f"print(code(compiler.compile_using_nvcc({source!r}, (), '90')))"
    nvcc = Path("bin/nvcc").absolute()
    assert python(ON + code, NVCC=nvcc).stdout == python(code, NVCC=nvcc).stdout
    assert len(ptxcache.Cache().entries()) == 1


def test_a_recording_stores_each_header_once_and_warms_another_gpu():
    compile_all = "for n in range({}): nvrtc(SOURCE + f'// {{n}}', names=['k<double>'], arch={!r})"
    for count in (1, 3):
        python(ON + STEPS + compile_all.format(count, "sm_90"), PTXCACHE_RECORD=f"{count}.jsonl")
    assert Path("3.jsonl").stat().st_size < Path("1.jsonl").stat().st_size * 1.5
    cli("warm", "3.jsonl", "--arch", "80", PTXCACHE_DIR="elsewhere")
    python(ON + STEPS + compile_all.format(3, "sm_80"), PTXCACHE_DIR="elsewhere", PTXCACHE_FROZEN=1)


def test_run_arms_it_or_says_how_to():
    program = write("app.py", STEPS + "nvrtc('__global__ void k() {}')")
    assert "--with cupy" in cli("run", "--with", "pycuda", program).stderr and not ptxcache.Cache().entries()
    assert "1 miss" in cli("run", "--with", "all", "--stats", sys.executable, program).stderr
    assert "1 hit" in cli("run", "--with", "cupy", "--stats", program).stderr


FEATURES = """
import io, cupy
from cupyx import jit

def run(kernel):
    x = cupy.zeros(1, "int32")
    kernel((1,), (1,), (x,))
    return int(x[0])

LINKED = '__device__ __noinline__ int f() { return 3; } extern "C" __global__ void k(int* x) { *x = f(); }'
LAUNCHES = '__global__ void c(int* x) { *x = 4; } extern "C" __global__ void k(int* x) { c<<<1, 1>>>(x); }'
found = [
    run(cupy.RawKernel(source, "k", options, backend))
    for backend in ("nvrtc", "nvcc")
    for source, options in ((LINKED, ()), (LINKED, ("-dc",)), (LAUNCHES, ("-dc",)))
]
module = cupy.RawModule(code="template <int N> __global__ void t(int* x) { *x = N; }", name_expressions=["t<5>"])
found.append(run(module.get_function("t<5>")))
log = io.StringIO()
cupy.RawKernel('extern "C" __global__ void k() { int unused; }', "k").compile(log_stream=log)
found.append("unused" in log.getvalue())
found.append(run(cupy.RawKernel('#include <v.h>\\nextern "C" __global__ void k(int* x) { *x = V; }', "k", ("-I.",))))
print(found)
"""


@pytest.mark.gpu("cupy")
def test_raw_kernels_on_the_gpu(tmp_path):
    write("v.h", "#define V 6")
    stock = python(FEATURES, CUPY_CACHE_DIR=tmp_path / "stock").stdout
    assert stock.startswith("[3, 3, 4, 3, 3, 4, 5, True, 6]")
    ours = {"CUPY_CACHE_DIR": tmp_path / "unused"}
    assert python(ON + FEATURES, **ours).stdout == stock
    # CuPy 13 asks NVRTC for its version from compiled code, where nothing can stand in.
    no_nvrtc = "assert cupy.__version__.startswith('13.') or 'libnvrtc.so' not in open('/proc/self/maps').read()"
    frozen = python(ON + FEATURES + no_nvrtc, PTXCACHE_FROZEN=1, **ours)
    assert frozen.stdout == stock and not list((tmp_path / "unused").glob("*.cubin"))
    write("v.h", "#define V 7")
    assert python(ON + FEATURES, **ours).stdout == stock.replace("6]", "7]")


@pytest.mark.gpu("cupy")
def test_jitify_is_left_to_cupy_and_counted(tmp_path):
    code = """
        import cupy
        from cupy.cuda import compiler
        ptxcache.install("cupy")
        # Jitify takes minutes to collect CuPy's headers: at its first use, and for what `jitify=True` includes.
        compiler._jitify_header_source_map_populated = True
        x = cupy.empty(1, "int32")
        source = 'extern "C" __global__ void k(int* x) { *x = 8; }'
        cupy.RawKernel(source, "k", ("-DCUPY_USE_JITIFY",))((1,), (1,), (x,))
        print(x.get())
    """
    done = python(code, PTXCACHE_FROZEN=1, CUPY_CACHE_DIR=tmp_path / "cupy")
    assert done.stdout == "[8]\n" and "frozen" in done.stderr and "Jitify" in done.stderr
    assert "Jitify" in json.dumps(cli_json("explain")) and not ptxcache.Cache().entries()
    assert list((tmp_path / "cupy").glob("*.cubin"))
