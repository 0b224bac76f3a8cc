"""strace is the judge of what a compiler touches, and the plain compiler of what it then makes."""

import functools
import json
import os
import random
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import execute, needs, python, tool, write

from ptxcache.base.config import LIBRARY_VARIABLES
from ptxcache.binary.compare import code_of
from ptxcache.watching import trace as kinds
from ptxcache.watching.programs import watching_programs

pytestmark = [pytest.mark.lean_headers, pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")]

# The loader and libc open these by themselves.
LIBCS_OWN = re.compile(
    r"\.so(\.|$)|/(locale|zoneinfo|gconv|tls|glibc-hwcaps|haswell|x86_64|avx512_1|xeon_phi)\b(?!-)|^/etc/|^/(proc|sys|dev)/"
)
CALL = re.compile(r'^(\w+)\((?:AT_FDCWD, )?"([^"]+)"(.*)\) += (-?\d+)', re.MULTILINE)
SOURCE = """
    #define STR(x) #x
    #define NAME(x) STR(x.h)
    #include "a.h"
    #include <sub/b.h>
    #if __has_include(NAME(optional))
    #include NAME(optional)
    #else
    #define OPTIONAL 0
    #endif
    #ifdef __CUDACC__
    __device__
    #endif
    int values[] = {A, B, C, OPTIONAL};
    """
NVRTC = """
    import ctypes, os, sys
    *_, nvrtc = map(ctypes.CDLL, sys.argv[1].split(":"))
    program, size, options = ctypes.c_void_p(), ctypes.c_size_t(), [word.encode() for word in sys.argv[2:]]
    source = open("src/k.cu", "rb").read()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"src/k.cu", 0, None, None)
    os.access("/begin", 0)
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    os.access("/end", 0)
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetCUBIN(program, cubin)
    open("out", "wb").write(cubin.raw)
    sys.exit(failed)
    """
INCLUDES = ["-Ione", "-Itwo", "-Ithree"]


def header(path, value):
    macro = Path(path).stem.upper()
    nested = '#include "c.h"\n' if macro == "B" else ""
    write(path, f"{nested}#define {macro} {value}\n")


@pytest.fixture(autouse=True)
def project():
    write("src/k.cu", SOURCE), write("src/k.cpp", SOURCE), write("one/unused.h", ""), write("nvrtc.py", NVRTC)
    header("two/a.h", 1), header("three/sub/b.h", 2), header("three/c.h", 3)
    os.mkdir("temporary")


@functools.cache
def nvrtc_of(interpreter):
    code = "import json; print(json.dumps(ptxcache.toolchain.discovery.find_tool('nvrtc').fields))"
    return json.loads(python(code, interpreter).stdout)


def command_for(compiler, interpreter=sys.executable):
    if compiler == "nvrtc":
        nvrtc = nvrtc_of(interpreter)
        includes = [*INCLUDES, *(f"-I{folder}" for folder in nvrtc["include_roots"][1:])]
        return [sys.executable, "nvrtc.py", ":".join(nvrtc["libraries"]), "-arch=sm_90", *includes]
    if compiler == "nvcc":
        return [tool("nvcc").path, "-arch=sm_90", "-c", "src/k.cu", *INCLUDES, "-o", "out"]
    return [shutil.which("g++"), "-c", "src/k.cpp", *INCLUDES, "-o", "out"]


def straced(command):
    """The real paths of the files that were read or run, and of those that were looked for in vain."""
    temporary = os.path.abspath("temporary")
    execute(["strace", "-ff", "-qq", "-e", "trace=%file", "-o", "strace", *command], TMPDIR=temporary)
    found, absent = set(), set()
    for log in Path().glob("strace.*"):
        text = log.read_text()
        if "nvrtc.py" in command:
            text = text.partition('"/begin"')[2].partition('"/end"')[0]
        for call, path, rest, status in CALL.findall(text):
            path = os.path.realpath(path)
            if LIBCS_OWN.search(path) or path.startswith((temporary, os.path.abspath("out"))) or call == "readlink":
                continue
            if int(status) < 0 and not os.path.exists(path):
                absent.add(path)
            elif (call == "execve" or "O_RDONLY" in rest) and os.path.isfile(path):
                found.add(path)
    return found, absent


def real_paths(trace, *wanted):
    return {os.path.realpath(path) for path in trace.paths(*wanted)}


@pytest.mark.whole_headers
@pytest.mark.parametrize("compiler", [pytest.param("nvcc", marks=needs("nvcc")), "g++"])
def test_programs_are_seen_as_strace_sees_them(compiler):
    for name in ("src/k.cu", "src/k.cpp"):
        write(name, "#include <vector>\n" + Path(name).read_text() + 'asm(".include \\"n.s\\"");')
    write("n.s", ""), write("more", "-O1")
    command = [*command_for(compiler), *(["-Xcompiler"] if compiler == "nvcc" else []), "@more"]
    trace = kinds.Trace(os.path.abspath("temporary"))
    trace.directory = os.getcwd()
    with watching_programs(trace):
        execute(command)
    found, absent = straced(command)
    ours = {path for path in real_paths(trace, kinds.READ, kinds.STARTED) if not LIBCS_OWN.search(path)}
    assert trace.gap() is None and os.path.abspath("n.s") in found and len(absent) > 100
    assert ours - {os.path.abspath("out")} == found
    assert not absent - real_paths(trace, kinds.ABSENT)


@needs("nvrtc")
@pytest.mark.parametrize("cuda", [13, 12])
def test_nvrtc_is_seen_as_strace_sees_it(cuda, request):
    write("src/k.cu", "#include <cuda_fp16.h>\n#include <cuda/std/version>\n" + SOURCE)
    command = command_for("nvrtc", request.getfixturevalue("cu12_python") if cuda == 12 else sys.executable)
    code = f"""
        import json, os, runpy, sys
        from ptxcache.watching import libraries, trace as kinds
        sys.argv = {command[1:]!r}
        trace = kinds.Trace("/nowhere")
        trace.directory = os.getcwd()
        with libraries.watching_library(sys.argv[1].split(":")[-1], trace):
            try:
                runpy.run_path("nvrtc.py")
            except SystemExit as end:
                assert not end.code and not trace.gap()
        print(json.dumps([[os.path.realpath(path) for path in trace.paths(kind)] for kind in ("read", "absent")]))
        """
    read, looked_for = map(set, json.loads(python(code).stdout))
    found, absent = straced([*command, "--no-cache"])
    assert read == found and len(found) > 20
    assert not absent - looked_for


@needs("nvrtc")
@pytest.mark.parametrize("cuda", [13, 12])
def test_the_list_of_nvrtcs_variables_is_whole(cuda, request):
    write(
        "spy.c",
        """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        char *getenv(const char *name) {
            Dl_info caller;
            if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "nvrtc")) dprintf(1, "%s ", name);
            return secure_getenv(name);
        }
        """.replace("secure_getenv(name)", '((char *(*)(const char *))dlsym(RTLD_NEXT, "getenv"))(name)'),
    )
    execute(["gcc", "-shared", "-fPIC", "spy.c", "-o", "spy.so"])
    command = command_for("nvrtc", request.getfixturevalue("cu12_python") if cuda == 12 else sys.executable)
    asked = set(execute([*command, "--no-cache"], LD_PRELOAD=os.path.abspath("spy.so")).stdout.split())
    # These are about locks, memory, logs and hashing, or are LLVM's own tests of getenv.
    harmless = r"\w*(CONCURRENT|GLOBAL_LOCK|PCH|LOG_FILE|IGNORED)\w*|PWD|MAKEFLAGS|MALLOC_CONF|NOCOLOR|OPENSSL_\w+|bar"
    assert "NV_NVVM_VERSION" in asked
    assert {name for name in asked if not re.fullmatch(harmless, name)} <= set(LIBRARY_VARIABLES)


def outcome(command):
    Path("out").unlink(missing_ok=True)
    done = execute(command, status=None)
    return (None if done.returncode else code_of(Path("out").read_bytes())), done.stderr


@pytest.mark.parametrize(
    ("compiler", "steps"),
    [pytest.param("nvcc", 8, marks=needs("nvcc")), ("cxx", 14), pytest.param("nvrtc", 12, marks=needs("nvrtc"))],
)
def test_random_changes_to_the_files_that_strace_names(compiler, steps):
    chance = random.Random(29)
    command = command_for(compiler)
    if compiler == "nvcc":
        command[command.index("-c")] = "-cubin"
    cached = [sys.executable, "-m", "ptxcache", "run", "--stats", "--with", compiler, *command]
    paths, history, hits = set(), [], 0
    for _ in range(steps):
        expected, _ = outcome(command)
        got, said = outcome(cached)
        assert got == expected, history
        hits += "1 hit" in said
        if expected is not None and len(history) % 4 == 0:
            named = set.union(*straced(command))
            paths |= {path for path in named if re.search(r"/work/.*\b(a|b|c|optional)\.h$", path)}
        path = chance.choice(sorted(paths))
        # Some changes are taken back, so that old entries come into play again.
        if os.path.exists(path) and "three" not in path and chance.random() < 0.6:
            os.unlink(path)
        else:
            header(path, chance.randrange(1, 3))
        history.append((path, os.path.exists(path)))
    assert len(paths) > 10 and (hits or compiler == "nvcc")
