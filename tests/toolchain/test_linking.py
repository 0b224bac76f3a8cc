"""Links tell the truth, and what links under nvcc links under `auto`."""

import re
from pathlib import Path

import pytest
from support import KERNELS, LIBRARY, execute, needs, tool, write

import ptxcache
from ptxcache.binary.elf import Cubin

pytestmark = [pytest.mark.lean_headers, needs("nvcc", "nvrtc")]


def made_by_nvcc(name, source, *options):
    execute([tool("nvcc").path, *options, write("source.cu", source), "-o", name])
    return Path(name)


def test_a_kernels_name_is_not_taken_for_an_error(backend):
    assert "l2_error" in ptxcache.build([LIBRARY, KERNELS.replace("scale", "l2_error")], options="-Xptxas=-v").kernels


@pytest.mark.parametrize(("mode", "name"), [("-lib", "libl.a"), ("-c", "l.o"), ("-fatbin", "l.fatbin")])
def test_an_input_that_a_linker_would_drop_is_refused_by_name(mode, name):
    user = ptxcache.compile_to_ptx(KERNELS)
    for options, words in ((["-arch=sm_90"], "without -rdc"), (["-arch=sm_100", "-rdc=true"], "only for sm_100")):
        with pytest.raises(ptxcache.LinkError, match=f"{name} .*{words}"):
            ptxcache.link_modules([user, made_by_nvcc(name, LIBRARY, mode, *options)])
    good = made_by_nvcc(name, LIBRARY, mode, "-arch=sm_80", "-rdc=true")
    assert "scale" in ptxcache.link_modules([user, good], backend="nvrtc").kernels


@pytest.mark.parametrize(
    ("definition", "declaration", "use", "words"),
    [
        (
            'extern "C" __device__ int f(int) { return 1; }',
            'extern "C" __device__ int f(int, int);',
            "f(1, 2)",
            "Proto",
        ),
        ("__device__ float f() { return 1; }", "__device__ double f();", "f()", "Proto"),
        ('extern "C" __device__ void f(int) {}', 'extern "C" __device__ int f(int);', "f(1)", "Proto"),
        ("__device__ int a[4];", "extern __device__ int a[8];", "a[*x]", "Size"),
    ],
)
def test_declarations_that_disagree_are_refused_as_by_nvcc(definition, declaration, use, words):
    sources = [write("a.cu", definition), write("b.cu", f"{declaration} __global__ void k(int* x) {{ *x = {use}; }}")]
    plain = execute([tool("nvcc").path, "-arch=sm_90", "-rdc=true", "-dlink", *sources], status=None)
    assert re.search(f"{words}.* doesn't match", plain.stderr)
    for backend in ("nvrtc", "nvcc"):
        with pytest.raises(ptxcache.LinkError, match=f"{words}.* doesn't match .*b.cu.*a.cu"):
            ptxcache.build(sources, lto=False, backend=backend)
        with pytest.raises(ptxcache.LinkError, match=f"{words}.* doesn't match"):
            ptxcache.link_modules([ptxcache.compile_to_ptx(s, backend=backend) for s in sources], backend=backend)


@pytest.mark.parametrize("space", ["__device__", "__constant__"])
def test_lto_does_not_invent_a_variable_that_no_module_defines(backend, space):
    user = write("user.cu", f"extern {space} int table; __global__ void k(int* x) {{ *x = table; }}")
    with pytest.raises(ptxcache.LinkError, match=r"Undefined reference to 'table' in 'user\.cu'"):
        ptxcache.build([user, write("other.cu", "__global__ void j() {}")])
    assert "k" in ptxcache.build([user, f"{space} int table = 5;"]).kernels


def test_lto_takes_a_variable_from_a_module_without_lto(backend):
    user = ptxcache.compile_source("extern __device__ int t; __global__ void k(int* x) { *x = t; }", output="ltoir")
    linked = ptxcache.link_modules([user, ptxcache.compile_to_ptx("__device__ int t = 0x1234ABCD;")])
    assert Cubin(linked.image).variables() == ["t"]
    assert (0x1234ABCD).to_bytes(4, "little") in linked.image


def test_an_array_of_another_size_in_a_cubin_is_refused(backend):
    """nvJitLink prints this error, and then reports success or crashes."""
    library = made_by_nvcc("a.cubin", "__device__ int a[4];", "-cubin", "-arch=sm_90", "-rdc=true")
    user = ptxcache.compile_to_ptx("extern __device__ int a[8]; __global__ void k(int* x) { *x = a[*x]; }")
    with pytest.raises(ptxcache.LinkError, match=r"Size doesn't match for 'a'|nvJitLink crashed"):
        ptxcache.link_modules([library, user])
    assert "scale" in ptxcache.build([LIBRARY, KERNELS], lto=False).kernels


def test_declarations_that_differ_harmlessly_link_as_under_nvcc():
    library = write("a.cu", '__device__ int a[4]; extern "C" __device__ char f(unsigned, short) { return 1; }')
    declarations = 'extern __device__ int a[]; extern "C" __device__ int f(float, int);'
    user = write("b.cu", declarations + "__global__ void k(int* x) { *x = f(a[*x], 2); }")
    execute([tool("nvcc").path, "-arch=sm_90", "-rdc=true", "-dlink", library, user])
    for backend in ("nvrtc", "nvcc"):
        assert "k" in ptxcache.build([library, user], lto=False, backend=backend).kernels


@pytest.mark.parametrize("lto", [True, False])
def test_an_undefined_symbol_blames_its_user(backend, lto):
    library = made_by_nvcc("libinnocent.a", LIBRARY, "-lib", "-arch=sm_90", "-rdc=true")
    user = write("user.cu", KERNELS.replace("twice", "thrice"))
    with pytest.raises(ptxcache.LinkError, match=r"thrice\(float\)' in 'user\.cu'"):
        ptxcache.build([user, write("other.cu", "__global__ void j() {}")], libraries=[library], lto=lto)


@pytest.mark.parametrize("lto", [True, False])
def test_two_static_kernels_of_one_name_are_ambiguous(backend, lto):
    static = "static __device__ int count = %d; static __global__ void init(int* p) { *p = count++; }"
    module = ptxcache.build([static % n for n in (11, 22)], lto=lto)
    assert len(module.kernels) == 2
    for look_up, name in (
        (module.get_function, "init"),
        (module.get_function, "_Z4initPi"),
        (module.get_global, "count"),
    ):
        with pytest.raises(ptxcache.KernelNotFoundError):
            look_up(name)


@pytest.mark.whole_headers
@pytest.mark.parametrize("lto", [True, False])
def test_modules_from_both_compilers_share_names_and_layouts(lto):
    shared = "#include <stdint.h>\nstruct Item { int_fast32_t id; int weight; };\n__device__ uint64_t weigh(Item*, uint64_t, uintptr_t);\n"
    library = (
        shared
        + "__device__ int a = 0x5A5A1000 + sizeof(Item); __device__ uint64_t weigh(Item* i, uint64_t, uintptr_t) { return i->weight + a; }"
    )
    user = (
        "#include <iostream>\n"
        + shared
        + "__device__ int b = 0x5A5A2000 + sizeof(Item); __global__ void k(Item* i) { i->id = weigh(i, b, 0); }"
    )
    output = "ltoir" if lto else "ptx"
    parts = [ptxcache.compile_source(s, output=output, backend=b) for s, b in ((library, "nvrtc"), (user, "nvcc"))]
    image = ptxcache.link_modules(parts, backend="nvrtc").image  # it may be the newer linker
    assert {entry.toolchain.split()[0] for entry in ptxcache.Cache().entries()} >= {"NVRTC", "nvcc"}
    assert [re.search(b"(?s)(.)" + tag + b"ZZ", image)[1] for tag in (b"\x10", b"\x20")] == [b"\x10"] * 2


def test_a_family_target_is_kept_from_every_kind_of_input(monkeypatch):
    monkeypatch.setattr("ptxcache.api.arguments.detect_arch", lambda: "sm_100")
    monkeypatch.delenv("PTXCACHE_ARCH")
    source = '__global__ void k() { asm volatile("tcgen05.fence::before_thread_sync;"); }'
    for output in ("ptx", "ltoir", "cubin"):
        made = ptxcache.compile_source(
            source, options="-gencode arch=compute_100f,code=sm_100", output=output, relocatable=True
        )
        assert ptxcache.link_modules([made], backend="nvrtc" if output == "ltoir" else None).arch == "sm_100f"
    assert ptxcache.link_modules([made.data]).arch == "sm_100f"
