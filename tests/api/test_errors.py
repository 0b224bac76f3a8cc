"""Errors name the cause and the cure."""

import os
import signal
from pathlib import Path

import pytest
from support import (
    ENDLESS,
    KERNELS,
    LIBRARY,
    bare_python,
    children,
    compiled,
    is_running,
    kernel,
    needs,
    python,
    spawn,
    wait_until,
    write,
)

import ptxcache

pytestmark = pytest.mark.lean_headers


def test_a_compile_error_shows_file_line_and_text_and_is_not_cached(backend, cache):
    with pytest.raises(ptxcache.CompileError, match=r'bad one\.cu\(3\): error: identifier "nope"') as caught:
        ptxcache.compile_to_ptx(write("bad one.cu", "\n\n__global__ void k() { nope(); }"))
    assert "nope" in caught.value.log and cache.entries() == []


@pytest.mark.parametrize("lto", [True, False])
def test_an_undefined_symbol_is_named(backend, lto):
    with pytest.raises(ptxcache.LinkError, match=r"twice\(float\)") as caught:
        ptxcache.build([write("user.cu", KERNELS), kernel(1)], lto=lto)
    assert "user.cu" in str(caught.value) and "twice(float)" in caught.value.log


@pytest.mark.parametrize("kinds", [("ltoir", "ltoir"), ("ptx", "ptx"), ("cubin", "ptx")])
def test_a_duplicate_symbol_is_named(backend, kinds):
    ptxcache.build([LIBRARY, KERNELS])  # after an LTO link, a duplicate crashes nvJitLink
    twice = "__device__ __noinline__ float twice(float x) { return x + x; }"
    sources = {"one.cu": twice + "__global__ void k(float* x) { *x = twice(*x); }", "two.cu": twice}
    parts = [
        ptxcache.compile_source(text, name=name, output=kind, relocatable=True)
        for (name, text), kind in zip(sources.items(), kinds, strict=True)
    ]
    with pytest.raises(ptxcache.LinkError, match=r"(?s)one\.cu.*two\.cu.*twice\(float\)"):
        ptxcache.link_modules(parts)


def test_weak_and_private_symbols_are_no_duplicates(backend):
    shared = """template <class T> __device__ __noinline__ T same(T x) { return x; }
        static __device__ int count; namespace { __device__ int other; } inline __device__ int also() { return 1; }"""
    sources = [shared + f"__global__ void {n}(int* x) {{ *x = same(count++ + other++) + also(); }}" for n in "ab"]
    assert ptxcache.build(sources, lto=False).kernels == ptxcache.build(sources).kernels == ["a", "b"]


def test_link_mistakes(backend):
    with pytest.raises(ptxcache.LinkError, match="finished cubin"):
        ptxcache.link_modules([ptxcache.compile_source(LIBRARY)])
    with pytest.raises(ptxcache.LinkError, match="compiled for sm_90a and cannot be linked for sm_90;"):
        ptxcache.link_modules([ptxcache.compile_to_ptx(LIBRARY, arch="90a")], arch=90)
    ptx = ptxcache.compile_to_ptx(LIBRARY)
    with pytest.raises(ptxcache.LinkError, match="cannot find library `nope`"):
        ptxcache.link_modules([ptx], libraries=["nope"])
    with pytest.raises(ptxcache.LinkError, match="nonsense"):
        ptxcache.link_modules([ptx.replace(b"ret;", b"nonsense;")])
    with pytest.raises(ptxcache.LinkError, match="cudadevrt"):
        ptxcache.build("__global__ void c() {} __global__ void p() { c<<<1, 1>>>(); }", options="-rdc=true")
    ltoir = ptxcache.compile_source(LIBRARY, output="ltoir").data
    for junk in (ltoir[:60], ltoir[:40] + bytes(900), b"!<arch>\n" + os.urandom(99), b"\x50\xed\x55\xba" + bytes(99)):
        with pytest.raises(ptxcache.LinkError):
            ptxcache.link_modules([junk, ptxcache.compile_to_ptx(KERNELS)])


def test_an_unknown_kernel_lists_the_others():
    with pytest.raises(ptxcache.KernelNotFoundError, match=r"'sclae'.*negate, scale"):
        ptxcache.get_function_from_module(ptxcache.build([LIBRARY, KERNELS]), "sclae")


@pytest.mark.parametrize("arch", ["sm_35", "sm_990"])
def test_an_unsupported_target(backend, arch):
    with pytest.raises(ptxcache.ToolchainError, match=f"cannot build for {arch}. It knows .*sm_90"):
        ptxcache.compile_to_ptx(LIBRARY, arch=arch)


def test_an_unsupported_link_target(backend):
    with pytest.raises(ptxcache.ToolchainError, match="sm_990"):
        ptxcache.link_modules([ptxcache.compile_to_ptx(LIBRARY)], arch="sm_990")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ptxcache.link_modules(b".version 8.0"), TypeError, "a list"),
        (lambda: ptxcache.link_modules([]), ValueError, "empty"),
        (lambda: ptxcache.link_modules([b"hello"]), ValueError, "module 0 is not PTX"),
        (lambda: ptxcache.link_modules([LIBRARY]), ValueError, "compile_to_ptx first"),
        (lambda: ptxcache.link_modules([None]), TypeError, "module 0"),
        (lambda: ptxcache.build([]), ValueError, "empty"),
        (lambda: ptxcache.build([LIBRARY, KERNELS], name_expressions=["f<1>"]), TypeError, "index"),
        (lambda: ptxcache.build([LIBRARY], name_expressions={1: ["f<1>"]}), ValueError, "numbered 0 to 0"),
        (lambda: ptxcache.compile_to_ptx("\nint\0"), ValueError, "NUL character on line 2"),
        (lambda: ptxcache.compile_to_ptx(42), TypeError, "text or a Path"),
        (lambda: ptxcache.compile_to_ptx("kernels/add.cu"), ValueError, "pathlib.Path"),
        (lambda: ptxcache.compile_to_ptx(Path("absent.cu")), FileNotFoundError, "absent.cu"),
        (lambda: ptxcache.compile_to_ptx(Path("/dev/zero")), ValueError, "not a regular file"),
        (lambda: ptxcache.compile_to_ptx("", arch="hopper"), ValueError, "like sm_90"),
        (lambda: ptxcache.compile_to_ptx("", backend="clang"), ValueError, "auto, nvcc, nvrtc"),
        (lambda: ptxcache.compile_to_ptx("", options=[3]), TypeError, "strings"),
        (lambda: ptxcache.compile_to_ptx("", options="-I"), ValueError, "needs a value"),
        (lambda: ptxcache.compile_to_ptx("", options="-o out.ptx"), ValueError, "outputs"),
        (lambda: ptxcache.compile_to_ptx("", headers={"../x.h": ""}), ValueError, "relative"),
        (lambda: ptxcache.compile_to_ptx("", cache="somewhere"), TypeError, "Cache"),
        (lambda: ptxcache.compile_source("", output="sass"), ValueError, "ptx, cubin, ltoir"),
        (lambda: ptxcache.load_module(b"junk"), ValueError, "not a saved module or a cubin"),
        (lambda: ptxcache.get_function_from_module(b"", "k"), TypeError, "link_modules"),
        (lambda: ptxcache.Cache(max_size="lots"), ValueError, "like 500M"),
    ],
)
def test_wrong_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_huge_sources_are_refused_unread():
    with open("huge.cu", "wb") as file:
        file.truncate(1 << 40)
    for source in (Path("huge.cu"), " " * ((256 << 20) + 1)):
        with pytest.raises(ValueError, match="256 MiB"):
            ptxcache.compile_to_ptx(source)


def test_cut_images_are_refused():
    module = ptxcache.build(LIBRARY)
    module.save("saved")
    for whole in (module.image, Path("saved").read_bytes()):
        for length in (70, len(whole) // 2, len(whole) - 1):
            with pytest.raises(ValueError, match="cannot open"):
                ptxcache.load_module(whole[:length])


def test_no_compiler_and_no_pycuda():
    ptxcache.build(LIBRARY).save("saved")
    bare = bare_python("bare")
    error = python("ptxcache.compile_to_ptx(kernel(1))", status=1, **bare).stderr
    assert "ToolchainError" in error and "nvcc is not on PATH" in error
    error = python("ptxcache.load_module('saved').get_function('negate')", status=1, **bare).stderr
    assert "DeviceError" in error and "pip install pycuda" in error


@needs("nvrtc")
def test_host_code_under_nvrtc():
    assert "need nvcc" in python("ptxcache.compile_to_ptx('int main() {}', backend='nvrtc')", status=1).stderr


@pytest.mark.whole_headers
@pytest.mark.parametrize("call", ["compile_source(source)", "build([source, source + ' '], lto=False)"])
def test_ctrl_c_stops_a_compile_and_the_library_still_works(backend, call):
    process = spawn(
        f"""
        source = {ENDLESS!r}
        ptxcache.build([kernel(1), "__global__ void j() {{}}"], cache=False)
        try:
            ptxcache.{call}
        except KeyboardInterrupt:
            print("stopped", flush=True)
        input()
        print(ptxcache.compile_source(kernel(1)).hit)
        """
    )
    wait_until(lambda: list(Path(os.environ["PTXCACHE_DIR"]).glob("*/misses")))
    busy = wait_until(lambda: [p for p in children(process.pid) if "/job" in os.readlink(f"/proc/{p}/cwd")])
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "stopped\n"
    wait_until(lambda: not any(map(is_running, busy)))
    assert process.communicate("\n")[0] == "False\n"


@needs("nvrtc")
def test_a_header_that_is_a_device_does_not_hang():
    with pytest.raises(ptxcache.CompileError):
        compiled('#include "/dev/zero"', backend="nvrtc")


def test_one_name_expression_with_two_meanings():
    private = "namespace { template <class T> __global__ void k(T* x) { *x = %d; } } __global__ void j%d() {}"
    with pytest.raises(ptxcache.LinkError, match="means different things"):
        ptxcache.build([private % (n, n) for n in (1, 2)], name_expressions={0: ["k<int>"], 1: ["k<int>"]})
