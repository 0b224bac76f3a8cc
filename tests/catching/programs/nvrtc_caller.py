"""Makes a seeded sequence of calls to NVRTC and nvJitLink, and writes all that comes back to a file."""

import ctypes
import hashlib
import os
import random
import re
import signal
import sys
from pathlib import Path

seed, conditions, *paths = sys.argv[1:]
*_, nvrtc, linker = map(ctypes.CDLL, paths)
choose = random.Random(seed).choice
seen = []

SOURCES = [
    "__global__ void k(int* x) { *x = 1; }",
    "__global__ void k(int* x) { int unused; *x = 2; }",
    '#include "changing.h"\n__global__ void k(int* x) { *x = V; }',
    "#include <where.h>\n__global__ void k(const char** x) { x[0] = __FILE__; x[1] = where(); }",
    '#include "../in/memory.h"\n__global__ void k(int* x) { *x = M; }',
    "#define V 3\n// a lone\r#undef V\r#define V 4\n__global__ void k(int* x) { *x = V; }",
    "\ufeff__global__ void k() {}",
    "__global__ void k() { undeclared; }",
]
TARGETS = [["-arch=sm_90"], ["-arch", "sm_90"], ["--gpu-architecture=compute_80"], ["-arch=sm_90", "-dlto"], []]
OPTIONS = [[], [], ["-lineinfo"], ["-rdc", "true"], ["--ptxas-options", "-v"], ["--optix-ir"], ["--no-such-option"]]
OUTPUTS = ["PTX", "CUBIN", "LTOIR", "OptiXIR", "ProgramLog"]


def strings(words):
    return (ctypes.c_char_p * len(words))(*map(str.encode, words))


def get(library, name, handle):
    size = ctypes.c_size_t()
    status = getattr(library, f"{name}Size")(handle, ctypes.byref(size))
    data = ctypes.create_string_buffer(size.value + 1)
    statuses = status, getattr(library, name)(handle, data)
    steady = re.sub(rb"Compile time = [\d.]+", b"", data.raw)  # with -v, ptxas says how long it took
    seen.append((name, statuses, len(steady), hashlib.sha256(steady).hexdigest()[:8]))
    return data.raw[: size.value]


def create(source):
    program = ctypes.c_void_p()
    text = f"{source}\ntemplate <int N> __global__ void t() {{}}".encode()
    name = choose([b"k.cu", b"src/k.cu", None])
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), text, name, 1, strings(["#define M 5"]), strings(["../in/memory.h"])
    )
    return program


def compile_it(program, options):
    seen.append((options, nvrtc.nvrtcCompileProgram(program, len(options), strings(options))))


def compile_one():
    Path("changing.h").write_text(f"#define V {choose([7001, 7002])}\n")
    program = create(choose(SOURCES))
    if choose([True, False]):
        seen.append(nvrtc.nvrtcAddNameExpression(program, b"t<1>"))
    for _ in range(choose([1, 1, 1, 2])):
        compile_it(program, [*choose(TARGETS), *choose(OPTIONS), "-I.", *choose([["-Iinc"], ["-I", "inc"]])])
    os.remove("changing.h")
    return program


def read_one(program):
    for _ in range(3):
        get(nvrtc, f"nvrtcGet{choose(OUTPUTS)}", program)
    symbol = ctypes.c_char_p()
    seen.append((nvrtc.nvrtcGetLoweredName(program, choose([b"t<1>", b"t<2>"]), ctypes.byref(symbol)), symbol.value))
    seen.append(nvrtc.nvrtcAddNameExpression(program, b"t<3>"))
    seen.append(nvrtc.nvrtcDestroyProgram(ctypes.byref(program)))


def link_one():
    link = ctypes.c_void_p()
    linker.nvJitLinkCreate(ctypes.byref(link), 1, strings(["-arch=sm_90"]))
    for name in ("a", choose(["a", "b", "b"])):
        program = create(f'extern "C" __global__ void {name}() {{}}')
        compile_it(program, ["-arch=compute_90", "-rdc=true"])
        ptx = get(nvrtc, "nvrtcGetPTX", program)
        if choose([True, False]):
            Path("scratch.ptx").write_bytes(ptx)
            seen.append(linker.nvJitLinkAddFile(link, 2, b"scratch.ptx"))
            Path("scratch.ptx").write_text("gone")
        else:
            seen.append(linker.nvJitLinkAddData(link, 2, ptx, ctypes.c_size_t(len(ptx)), name.encode()))
    seen.append(linker.nvJitLinkComplete(link))
    for name in ("LinkedCubin", "ErrorLog", "InfoLog"):
        get(linker, f"nvJitLinkGet{name}", link)
    linker.nvJitLinkDestroy(ctypes.byref(link))


signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGCHLD, signal.SIG_IGN if "ignores" in conditions else lambda *_: seen.append("SIGCHLD"))
if "adopts" in conditions:
    ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
if "daemon" in conditions:
    os.closerange(0, 3)
programs = []
for number in range(8):
    programs.append(compile_one())
    if choose([True, False]):
        read_one(programs.pop(0))
    if number == 4 and "closes" in conditions:
        os.closerange(3, 1024)
    if number % 4 == 0:
        link_one()
for each in programs:
    read_one(each)
seen.append(("the next descriptor", os.open(os.devnull, os.O_RDONLY)))
try:
    seen.append(os.waitpid(-1, os.WNOHANG))
except ChildProcessError:
    seen.append("no child")
Path("seen").write_text("\n".join(map(ascii, seen)))
