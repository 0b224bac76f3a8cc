"""`ptxcache run --with nvrtc`. The same program without it is the judge."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import cli, define, execute, needs, tool, wait_until, write

import ptxcache

pytestmark = needs("nvrtc", "nvjitlink")

# It takes the address of some functions, and destroys its program at exit.
C_PROGRAM = r"""
#include <nvJitLink.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
static nvrtcProgram program;
static nvrtcResult (*volatile get_size)(nvrtcProgram, size_t *) = nvrtcGetPTXSize;
static void at_exit(void) { printf("destroyed %d\n", nvrtcDestroyProgram(&program)); }
static void show(const char *data, size_t size) { while (size--) printf("%02x", *data++ & 255); puts(""); }
int main(void) {
    const char *options[] = {"-arch=compute_90", "-rdc=true"}, *link_options[] = {"-arch=sm_90"}, *symbol;
    const char *header = "#define V 3", *name = "in/memory.h";
    atexit(at_exit);
    nvrtcCreateProgram(&program, "#include \"in/memory.h\"\n#include \"here.h\"\n"
        "template <int N> __global__ void k(int* x) { int unused; *x = N + V + VALUE; }", "k.cu", 1, &header, &name);
    nvrtcAddNameExpression(program, "k<2>");
    printf("compiled %d\n", nvrtcCompileProgram(program, 2, options));
    size_t size, log_size;
    nvrtcResult (*volatile get)(nvrtcProgram, char *) = nvrtcGetPTX;
    get_size(program, &size), nvrtcGetProgramLogSize(program, &log_size);
    char ptx[size], log[log_size];
    get(program, ptx), nvrtcGetProgramLog(program, log), nvrtcGetLoweredName(program, "k<2>", &symbol);
    show(ptx, size), show(log, log_size), puts(symbol);
    nvJitLinkHandle link;
    nvJitLinkCreate(&link, 1, link_options);
    printf("added %d\n", nvJitLinkAddData(link, NVJITLINK_INPUT_PTX, ptx, size, "k"));
    printf("linked %d\n", nvJitLinkComplete(link));
    nvJitLinkGetLinkedCubinSize(link, &size), nvJitLinkGetInfoLogSize(link, &log_size);
    char cubin[size];
    nvJitLinkGetLinkedCubin(link, cubin), show(cubin, size), printf("%zu\n", log_size);
    return nvJitLinkDestroy(&link);
}
"""
BY_PATH = """
import ctypes, hashlib, os, sys
*_, nvrtc = map(ctypes.CDLL, sys.argv[1:])
def create(source, name=b"k.cu"):
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), name, 0, None, None)
    return program
def run(program, *options):
    return nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options)))
def get(program, what):
    size = ctypes.c_size_t()
    status = getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    data = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, data)
    return status, data.raw if what == "ProgramLog" else hashlib.sha256(data.raw).hexdigest()
def build(value, *options, name=b"k.cu", outputs=("CUBIN",), head=""):
    program = create(head + "__global__ void k(int* x) { int unused; *x = %s; }" % value, name)
    result = run(program, *(options or ["-arch=sm_90"])), [get(program, what) for what in ("ProgramLog", *outputs)]
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return result
"""


def caught(*command, names="nvrtc", **keywords):
    return cli("run", "--with", names, "--stats", *command, **keywords)


def by_path(code, libraries=None):
    return [sys.executable, write("app.py", BY_PATH + code), *(libraries or tool("nvrtc").fields["libraries"])]


def check(command, cold, warm=None, **keywords):
    """The output is the same without, cold and warm."""
    plain = execute(command, **keywords)
    for counts in filter(None, (cold, warm)):
        done = caught(*command, **keywords)
        assert done.stdout == plain.stdout != "" and done.stderr.startswith(f"{plain.stderr}ptxcache: {counts}")


def c_program(*flags, home=None):
    home = home or Path(tool("nvrtc").path).parent.parent
    libraries = [*home.glob("**/lib/libnvrtc.so.1?"), *home.glob("**/lib/libnvJitLink.so.1?")]
    headers = [f"-I{path.parent}" for name in ("nvrtc.h", "nvJitLink.h") for path in home.glob(f"**/include/{name}")]
    rpath = [f"-Wl,--disable-new-dtags,-rpath,{library.parent}" for library in libraries]
    execute(["gcc", *flags, *headers, write("app.c", C_PROGRAM), *libraries, *rpath, "-o", "app"])
    define("here.h", 100)
    return ["./app"]


@pytest.mark.parametrize("flags", ["-Wl,-z,lazy", "-fno-plt -Wl,-z,now,-z,relro", "-no-pie -fno-pic"])
def test_a_c_program_and_an_edit_to_its_header(flags):
    command = c_program(*flags.split())
    check(command, "0 hits, 2 misses, 0 not", "2 hits, 0 misses, 0 not")
    define("here.h", 200)
    check(command, "0 hits, 2 misses, 0 not")


def test_cuda_12(cu12_python):
    command = c_program(home=next(Path(cu12_python).parent.parent.glob("lib/*/site-packages/nvidia")))
    check(command, "0 hits, 2 misses, 0 not", "2 hits, 0 misses, 0 not")


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
def test_it_is_clean_under_valgrind():
    command = c_program()
    caught(*command)
    done = caught("valgrind", "-q", "--leak-check=full", "--show-leak-kinds=definite", *command)
    assert "2 hits" in done.stderr and "nvrtc-" not in done.stderr and "Invalid" not in done.stderr


def test_ctypes_by_full_path_with_each_output():
    write("inc/v.h", "__device__ const char* where = __FILE__;\n#warning from the header\n")
    write("sub/beside.h", "#define VALUE 5\n")
    code = """
print(build(1, "--gpu-architecture=sm_90a", "-lineinfo", "--use_fast_math", outputs=["CUBIN", "LTOIR"]))
print(build(2, "-arch=compute_80", outputs=["PTX", "CUBIN"], name=None))
print(build(3, "-std=c++17", outputs=["PTX"], name=b"/no/such/dir/k.cu"))
print(build(4, "-arch=sm_90", "-Iinc", head="#include <v.h>\\n"))
print(build("VALUE", name=b"sub/k.cu", head='#include "beside.h"\\n'))
print(build(6, outputs=["PTX", "CUBIN"]))
"""
    check(by_path(code), "0 hits, 6 misses, 0 not", "6 hits, 0 misses, 0 not")
    assert {tuple(entry.kernels) for entry in ptxcache.Cache().entries()} == {("k",)}


def test_failures_and_unusual_calls():
    code = """
print(build("undeclared"), build(1, "--no-such-option"), build(1, head="#include <cuda_fp16.h>\\n"))
print(build(2, outputs=["OptiXIR", "CUBIN"]))
program = create("__global__ void k() {}")
print(run(program, "-arch=sm_90"), run(program, "-arch=sm_80"), get(program, "CUBIN"))
"""
    check(by_path(code), "0 hits, 5 misses, 4 not cached (1 nvrtc-call, 3 nvrtc-failed)", "2 hits, 3 misses")


def test_options_that_nvrtc_refuses_and_folders_of_the_process():
    for value, folder in enumerate("ab"):
        define(f"{folder}/v.h", value)
    code = """
print(build(1, "-I."), build(1, "--I=."), build(1, "-include-path=."), build(1, "-pch-dir=/nonexistent"))
for folder in ("a", "../b"):
    os.chdir(folder)
    print(build("VALUE", "-I/proc/self/cwd", "-arch=sm_90", head="#include <v.h>\\n"))
print(build(2, "-arch=sm_90", "-Xptxas=-warn-spills", "-Xptxas=-v", outputs=[])[1][0][1][-3:])
"""
    check(by_path(code), "0 hits, 5 misses", "2 hits, 3 misses")


def test_the_state_of_a_precompiled_header_and_an_unknown_name():
    define("v.h", 1)
    code = """
program, symbol = create("#include <v.h>\\n__global__ void k() {}"), ctypes.c_char_p(b"old")
print(run(program, "-I.", "--pch"), nvrtc.nvrtcGetPCHCreateStatus(program))
print(nvrtc.nvrtcGetLoweredName(program, b"no", ctypes.byref(symbol)), symbol.value)
"""
    check(by_path(code), "0 hits, 1 miss", "1 hit, 0 misses")


def test_cuda_bindings():
    code = """
        from cuda.bindings import nvrtc
        _, program = nvrtc.nvrtcCreateProgram(b"__global__ void k() {}", b"k.cu", 0, [], [])
        print(nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"]))
        data = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        print(nvrtc.nvrtcGetCUBIN(program, data), data.hex())
        """
    check([sys.executable, write("app.py", code)], "0 hits, 1 miss,", "1 hit, 0 misses, 0 not")


def test_cuda_core_with_link_time_optimisation():
    pytest.importorskip("cuda.core")
    code = """
        from cuda.core import Linker, LinkerOptions, Program, ProgramOptions
        options = ProgramOptions(arch="sm_90", link_time_optimization=True, relocatable_device_code=True)
        sources = ["__device__ int f() { return 3; }", 'extern __device__ int f(); extern "C" __global__ void k(int* x) { *x = f(); }']
        codes = [Program(source, "c++", options).compile("ltoir") for source in sources]
        print([bytes(code.code).hex() for code in codes])
        print(bytes(Linker(*codes, options=LinkerOptions(arch="sm_90", link_time_optimization=True)).link("cubin").code).hex())
        """
    check([sys.executable, write("app.py", code)], "0 hits, 3 misses, 0 not", "3 hits, 0 misses, 0 not")


def test_sixteen_threads_a_fork_and_a_killed_helper():
    code = """
import pathlib, signal
from concurrent.futures import ThreadPoolExecutor
print(list(ThreadPoolExecutor(16).map(build, [n % 8 for n in range(16)])), flush=True)
if os.fork() == 0:
    print(build(20), flush=True)
    os._exit(0)
print(os.wait()[1])
try: os.wait()
except ChildProcessError: print("no other child")
for path in pathlib.Path("/proc").glob("[0-9]*/cmdline"):
    try:
        if path.read_bytes().endswith(b"helper\\0") and os.readlink(path.with_name("cwd")) == os.getcwd():
            os.kill(int(path.parent.name), signal.SIGKILL)
    except OSError: pass
print(build(21))
os.closerange(3, 100)
print(build(22))
"""
    check(by_path(code), "8 hits, 11 misses, 0 not", PYTHONWARNINGS="ignore")  # of the fork beside threads

    def helpers():
        return [path for path in Path("/proc").glob("[0-9]*/cwd") if os.path.realpath(path) == os.getcwd()]

    wait_until(lambda: len(helpers()) == 1)  # this process


def test_a_helper_that_cannot_start():
    command = by_path("os.environ['PTXCACHE_RUN_PYTHON'] = '/bin/false'; print(build(1), build(2))")
    done = caught(*command)
    assert done.stdout == execute(command).stdout and done.stderr.count("does not work") == 1


def test_recorded_replayed_and_frozen():
    command = c_program()
    plain = execute(command).stdout
    caught("--record", "k.jsonl", *command)
    assert "0 failed" in cli("warm", "k.jsonl", "--arch", "80,90", PTXCACHE_DIR="ci").stdout
    cli("export", "k.zip", PTXCACHE_DIR="ci")
    frozen = {"PTXCACHE_DIR": "production", "PTXCACHE_SHARED": "k.zip", "PTXCACHE_FROZEN": 1}
    done = caught(*command, **frozen)
    assert done.stdout == plain and "2 hits, 0 misses" in done.stderr
    missing = by_path("print(build(1))")
    assert "(6, [(0, b'ptxcache: " in caught(*missing, **frozen).stdout
    done = caught(*missing, names="all", **frozen)
    assert done.stdout == execute(missing).stdout and "although the cache is frozen" in done.stderr


def test_a_replay_builds_todays_text_of_a_file_that_python_read():
    command = by_path("print(build(1, head=open('head.cuh').read()))")
    write("head.cuh", "__device__ int old;\n")
    caught("--record", "k.jsonl", *command)
    write("head.cuh", "__device__ int today;\n")
    cli("warm", "k.jsonl")
    assert "1 hit" in caught(*command).stderr


def test_what_an_adapter_serves_is_counted_once():
    pytest.importorskip("cupy")
    code = "from cupy.cuda import compiler; compiler._NVRTCProgram('__global__ void k() {}').compile(('-arch=compute_90',))"
    assert "0 hits, 1 miss, 0 not" in caught("-c", code, names="all").stderr


def test_a_program_with_much_thread_local_data_starts():
    """Under LD_AUDIT it would not. jemalloc is such a library."""
    library = '__thread char data[1 << 16] __attribute__((tls_model("initial-exec"))); int f(void) { return data[1]; }'
    execute(["gcc", "-shared", "-fPIC", write("tls.c", library), "-o", "tls.so"])
    assert caught("sh", "-c", "LD_PRELOAD=./tls.so:$LD_PRELOAD /bin/echo ran", names="all").stdout == "ran\n"


def test_stats_name_the_compilers_that_cannot_be_seen():
    write("triton/__init__.py", "from . import compiler"), write("triton/compiler.py", ""), write("warp.py", "")
    assert caught("-c", "import triton, warp").stderr.endswith("not seen by ptxcache: triton, warp\n")


def test_a_frozen_link_from_a_newer_release_never_reaches_the_older_linker(cu12_python):
    command = c_program(home=next(Path(cu12_python).parent.parent.glob("lib/*/site-packages/nvidia")))
    caught("--record", "k.jsonl", *command)
    cli("warm", "k.jsonl", PTXCACHE_DIR="ci")
    done = caught(*command, PTXCACHE_DIR="ci", PTXCACHE_FROZEN=1)
    assert "added 0\nlinked 0" in done.stdout and "2 hits" in done.stderr and "warm with the program's" in done.stderr
    assert caught(*command, names="all", PTXCACHE_DIR="ci", PTXCACHE_FROZEN=1).stdout == execute(command).stdout


def test_a_wheels_own_renamed_copy_of_nvrtc():
    builtins, nvrtc = tool("nvrtc").fields["libraries"]
    names = [Path(path).name.replace(".so", "-1a2b3c.so") for path in (builtins, nvrtc)]
    Path(names[0]).write_bytes(Path(builtins).read_bytes().replace(b"libnvrtc-builtins.so", b"libnvrtc-builtinX.so"))
    shutil.copy(nvrtc, names[1])
    command = by_path("print(build(1))", [f"./{names[1]}"])
    write("app.py", f"import ctypes; ctypes.CDLL('./{names[0]}', ctypes.RTLD_GLOBAL)" + Path("app.py").read_text())
    check(command, "0 hits, 1 miss, 0 not", "1 hit, 0 misses, 0 not")


def test_only_known_functions_are_redirected():
    """cuDNN calls the undocumented `__nvrtcCPEx`, which takes nine arguments."""
    code = """
        import ctypes, sys
        *_, nvrtc = map(ctypes.CDLL, sys.argv[1:])
        for name in ("__nvrtcCPEx", "nvrtcGetErrorString", "nvrtcVersion", "nvrtcCompileProgram"):
            info = (ctypes.c_char_p * 4)()
            ctypes.CDLL(None).dladdr(nvrtc[name], info)
            print(info[2].decode() == name and b"libnvrtc" in info[0], end=" ")
            address = ctypes.cast(nvrtc[name], ctypes.c_void_p).value
            print(*(line.split("/")[-1][:5] for line in open("/proc/self/maps")
                    if int(line.split("-")[0], 16) <= address < int(line.split()[0].split("-")[1], 16)))
        """
    done = cli("run", "--with", "nvrtc", write("where.py", code), *tool("nvrtc").fields["libraries"])
    assert done.stdout.splitlines() == ["True libnv"] * 3 + ["True catch"]


def test_a_program_from_the_private_interface_is_the_librarys_and_is_named():
    code = """
program = ctypes.c_void_p()
nvrtc["__nvrtcCPEx"](ctypes.byref(program), b"__global__ void k() {}", b"k.cu", *[None] * 6)
print(run(program, "-arch=sm_90"), get(program, "CUBIN"))
"""
    check(by_path(code), "0 hits, 0 misses, 1 not cached (1 nvrtc-private-interface)")


def test_with_nvrtcs_own_precompiled_headers_an_edit_is_still_seen():
    code = """
for value in (1, 2, 3):
    print(build(f"VALUE + {value}", "-arch=sm_90", "--pch", "--pch-messages=false", head='#include "v.h"\\n'))
"""
    define("v.h", 100)
    check(by_path(code), "0 hits, 3 misses, 0 not", "3 hits, 0 misses, 0 not")
    define("v.h", 200)
    check(by_path(code), "0 hits, 3 misses, 0 not", PTXCACHE_AHEAD=0)


def test_a_replay_elsewhere_has_the_callers_name_and_directory():
    write("inc/h.h", "__device__ inline const char* where() { return __FILE__; }\n")
    head = "#include <h.h>\\n__global__ void f(const char** o) { o[0] = __FILE__; o[1] = where(); } // a\\rb\\n"
    command = by_path(
        f'print(build(1, "-arch", "sm_90", "-I", "inc", name=b"src/k.cu", outputs=["PTX"], head="{head}"))'
    )
    caught("--record", "k.jsonl", *command)
    os.mkdir("elsewhere")
    cli("warm", shutil.move("k.jsonl", "elsewhere").removeprefix("elsewhere/"), cwd="elsewhere", PTXCACHE_DIR="../ci")
    check(command, "1 hit, 0 misses", PTXCACHE_DIR="ci")


def test_a_variable_that_the_program_changes_means_no_cache():
    command = by_path("print(build(1)); os.environ['NVRTC_APPEND_FLAGS'] = '-lineinfo'; print(build(1))")
    check(command, "0 hits, 1 miss, 1 not cached (1 nvrtc-variable)")
