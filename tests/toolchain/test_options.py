"""Every option reaches every step that nvcc gives it to."""

import random
import re

import pytest
from judge import answers_in, asking, machine_code, nvcc, require_same_release
from support import cli, kernel, needs, write

import ptxcache
from ptxcache.binary.elf import Cubin
from ptxcache.binary.fatbin import members_of

pytestmark = [pytest.mark.lean_headers, needs("nvcc", "nvrtc")]
SOURCE = """#include <cuda_fp16.h>
extern "C" __global__ void k(float* p, __half* h, int n) {
    float a[48];
    _Pragma("unroll") for (int i = 0; i < 48; i++) a[i] = p[i * n];
    for (int j = 0; j < n; j++) { _Pragma("unroll") for (int i = 0; i < 48; i++) a[i] = a[i] * a[(i + 7) % 48] + 1; }
    _Pragma("unroll") for (int i = 0; i < 48; i++) p[i * n] = a[i];
    p[1] = sqrtf(p[2]) / p[3] + sinf(p[4]);
    h[0] = h[1] * h[2] + h[3];
}"""
OTHER = 'extern "C" __global__ void other(int* p) { *p = 1; }'
CHOICES = ["--use_fast_math", "--fmad=false", "--ftz=true", "--ftz=false", "--prec-div=false", "--prec-div=true"]
CHOICES += ["--prec-sqrt=false", "-maxrregcount=32", "-maxrregcount=0", "-Xptxas=-O1", "-lineinfo", "-O3", "-restrict"]
chance = random.Random(10)
SETS = [["--fmad=false", "--prec-div=true", "--use_fast_math"], *(chance.sample(CHOICES, 4) for _ in range(2))]


def three_calls(options, backend):
    parts = [ptxcache.compile_to_ptx(source, options=options, backend=backend) for source in (SOURCE, OTHER)]
    return ptxcache.link_modules([part.decode() for part in parts], backend=backend)


def from_artifacts(options, backend):
    parts = [
        ptxcache.compile_source(source, output="ltoir", options=options, backend=backend) for source in (SOURCE, OTHER)
    ]
    return ptxcache.link_modules(parts, backend=backend)


def traits(image):
    """What the options decide, and what two releases of the compiler agree on. Opcodes are sm_90's."""
    code = machine_code(image, "k")["k"]
    words = [int.from_bytes(code[at : at + 16], "little") for at in range(0, len(code), 16)]
    multiplies = [word for word in words if word & 0x1FF in (0x20, 0x23)]
    return {
        "fused": sum(word & 0x1FF == 0x23 for word in words) > 45,
        "half multiply": any(word & 0x1FF == 0x32 for word in words),
        "flushes": sum(word >> 80 & 1 for word in multiplies) > 45,
        "exact division": b"div_rn" in image,
        "exact root": b"sqrt_rn" in image,
        "limited": Cubin(image).resources()["k"][0] <= 32,
        "lines": b".debug_line" in image,
    }


@pytest.mark.whole_headers
@pytest.mark.parametrize("options", SETS, ids=" ".join)
def test_random_options_give_nvccs_machine_code(options):
    one = nvcc(SOURCE, *options, output="cubin")
    linked = nvcc([SOURCE, OTHER], *options, output="cubin")
    optimised = nvcc([SOURCE, OTHER], *options, "-dlto", output="cubin")
    for backend in ("auto", "nvrtc"):
        routes = {
            "one source": (ptxcache.build(SOURCE, options=options, backend=backend), one),
            "two": (ptxcache.build([SOURCE, OTHER], options=options, backend=backend, lto=False), linked),
            "three calls": (three_calls(options, backend), linked),
            "LTO": (ptxcache.build([SOURCE, OTHER], options=options, backend=backend), optimised),
            "LTO-IR artifacts": (from_artifacts(options, backend), optimised),
        }
        for route, (ours, theirs) in routes.items():
            assert traits(ours.image) == traits(theirs), (backend, route)
            if backend == "auto":
                assert machine_code(ours.image, "k") == machine_code(theirs, "k"), route


@pytest.mark.whole_headers
@pytest.mark.parametrize("options", SETS, ids=" ".join)
def test_nvrtc_of_the_same_release_gives_nvccs_machine_code(options):
    """Only for one source: from the same PTX, nvJitLink and ptxas make different machine code."""
    require_same_release()
    ours = ptxcache.build(SOURCE, options=options, backend="nvrtc")
    assert machine_code(ours.image) == machine_code(nvcc(SOURCE, *options, output="cubin"))


@pytest.mark.whole_headers
def test_modules_that_are_optimised_together_with_other_options_warn(backend):
    parts = [ptxcache.compile_source(s, output="ltoir", options=o) for s, o in ((SOURCE, "-fmad=false"), (OTHER, ""))]
    module = ptxcache.link_modules(parts)
    assert "options differ" in module.log and not traits(module.image)["fused"]


@pytest.mark.parametrize(
    "options",
    [
        "-gencode arch=compute_90,code=sm_90 -gencode arch=compute_75,code=compute_75",
        "-gencode arch=compute_80,code=sm_80",
        "-arch=compute_80 -code=sm_86",
        "-arch=sm_80 -gencode arch=compute_90,code=sm_90",
    ],
)
def test_a_fatbin_has_nvccs_members(options):
    ours = ptxcache.pycuda.compile(OTHER, options=options.split(), target="fatbin")
    theirs = nvcc(OTHER, *options.split(), output="fatbin")
    assert sorted(member[:2] for member in members_of(ours)) == sorted(member[:2] for member in members_of(theirs))


SHOWS_V = "#define S(...) #__VA_ARGS__\n#define X(...) S(__VA_ARGS__)\n__device__ char text[] = X(V);"
QUOTED = [
    r"-DV=\"hi\"",
    '-DV="a,b"',
    "-DV='1'",
    r"-DV=a\,b",
    r"-DV=\"a\\n\"",
    r"-DV=\\\"a\\\"",
    r"-DV=a\ b",
    r'-DV="a\b"',
]


def text_in(ptx):
    return bytes(map(int, re.search(rb"text\[\d+\] = \{([^}]*)", ptx)[1].split(b","))).rstrip(b"\0")


@pytest.mark.parametrize("in_file", [False, True])
def test_quotes_mean_what_they_do_to_nvcc(in_file):
    words = [word.replace("-DV", f"-DV{n}") for n, word in enumerate(QUOTED) if not (in_file and "," in word)]
    words.remove(r"-DV5=\\\"a\\\"") if not in_file else None
    options = ["--options-file", str(write("o.rsp", "\n".join(words)))] if in_file else words
    source = SHOWS_V.replace("X(V)", f"X({' | '.join(f'V{n}' for n in range(len(QUOTED)))})")
    expected = text_in(nvcc(source, *options))
    for backend in ("nvrtc", "nvcc"):
        assert text_in(ptxcache.compile_to_ptx(source, options=options, backend=backend)) == expected


def test_the_launcher_tells_apart_what_nvcc_does():
    write("v.cu", SHOWS_V)
    for text in ("-DV=1", "-DV='1'"):
        cli("nvcc", "-ptx", "v.cu", "--options-file", write("o.rsp", text))
        with open("v.ptx", "rb") as file:
            assert text_in(file.read()) == text_in(nvcc(SHOWS_V, "--options-file", "o.rsp"))


@pytest.mark.parametrize(
    ("variable", "value"),
    [("PTXAS_FLAGS", "-O0"), ("OCG_FLAGS", "-O0"), ("NVVM_FLAGS", "-O0"), ("INCLUDES", "-DV=200")],
)
def test_a_variable_that_steers_nvcc_is_in_the_key(variable, value, monkeypatch):
    source = "#ifndef V\n#define V 100\n#endif\n" + kernel("V")
    clean = ptxcache.compile_source(source, backend="nvcc")
    monkeypatch.setenv(variable, value)
    steered = ptxcache.compile_source(source, backend="nvcc")
    assert steered.key != clean.key and machine_code(steered.data) == machine_code(nvcc(source, output="cubin"))


def test_the_host_compilers_options_come_before_nvccs_own(monkeypatch):
    for value, folder in enumerate(("plain", "host", "variable"), 1):
        write(f"{folder}/first.h", f"#define FIRST {value}")
    for value, folder in enumerate(("plain", "variable"), 1):
        write(f"{folder}/second.h", f"#define SECOND {value}")
    monkeypatch.setenv("INCLUDES", "-Ivariable -DC=2")
    options = ["-Iplain", "-DA=1", "-DB=1", "-DC=1", "-Xcompiler", "-DA=2,-UB,-Ihost"]
    source = asking("#include <first.h>\n#include <second.h>", "FIRST", "SECOND", "A", "B", "C")
    assert answers_in(nvcc(source, *options)) == [2, 1, 1, 1, 1]
    for backend in ("nvcc", "nvrtc"):
        assert answers_in(ptxcache.compile_to_ptx(source, options=options, backend=backend)) == [2, 1, 1, 1, 1]


@pytest.mark.whole_headers
@pytest.mark.parametrize(
    "options", ["-maxrregcount=32 -Xptxas -maxrregcount=64", "-Xptxas -maxrregcount=64 -Xptxas --maxrregcount,32"]
)
def test_one_of_several_register_limits_wins(options):
    source = SOURCE.partition("\n")[2].replace("__half", "double")
    assert Cubin(nvcc(source, *options.split(), output="cubin")).resources()["k"][0] <= 32
    for sources in (source, [source, OTHER]):
        assert Cubin(ptxcache.build(sources, options=options).image).resources()["k"][0] <= 32


def test_a_stray_byte_changes_no_literal(backend):
    source = b"// \xa9 1999\n" + asking("", 'sizeof("µ")').encode()
    assert answers_in(ptxcache.compile_to_ptx(write("k.cu", source))) == answers_in(nvcc(source)) == [3]


def test_a_latin_1_literal_is_taken_as_the_compiler_takes_it():
    source = asking("", 'sizeof("µ")').encode("latin-1")
    nvcc(source, status=1)
    with pytest.raises(ptxcache.CompileError, match="multibyte"):
        ptxcache.compile_to_ptx(write("k.cu", source))
    assert answers_in(ptxcache.compile_to_ptx(write("k.cu", source), backend="nvrtc")) in ([2], [3])


@pytest.mark.whole_headers
def test_the_drop_ins_cubin_is_that_of_pycudas_command():
    source = "static __device__ int n; namespace { __device__ float m; }\n" + SOURCE.partition("\n")[2].replace(
        "__half", "double"
    )
    ptxcache.compile_source(
        f'extern "C" {{\n{source}\n}}\n', backend="nvrtc"
    )  # NVRTC's entry for the same key must not be taken
    theirs = nvcc(f'extern "C" {{\n{source}\n}}\n', output="cubin")
    assert machine_code(ptxcache.pycuda.compile(source, arch="sm_90")) == machine_code(theirs)
    assert ptxcache.Cache().entries()[0].toolchain.startswith("nvcc")
