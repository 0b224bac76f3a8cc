"""An entry that has one of the user's paths in it serves only that path. The plain compiler is the judge."""

import os
import sys
from pathlib import Path

import pytest
from judge import nvcc
from support import STORES_VALUE, cli, compiled, define, execute, last_reason, launched, needs, python, value_in, write

import ptxcache
from ptxcache.binary.compare import code_of

pytestmark = [pytest.mark.lean_headers, needs("nvcc")]
HASH = "__host__ __device__ constexpr int hash(const char* s) { return *s ? (*s + 31 * hash(s + 1)) % 9973 : 0; }\n"
LAUNCHER = [sys.executable, "-m", "ptxcache", "nvcc"]


def hashing(expression):
    return f"{HASH}enum {{ logged = 100 + hash({expression}) }};\n#define VALUE logged\n"


@pytest.mark.parametrize("expression", ["__FILE__", "JOIN(__FI, LE__)", "__builtin_FILE()"])
def test_a_path_that_the_code_computes_with(backend, expression):
    values = []
    for place in ("one", "other"):
        write(f"{place}/v.h", "#define JOIN(a, b) a##b\n" + hashing(expression))
        call = {"source": '#include "v.h"\n' + STORES_VALUE, "include_dirs": [place]}
        values.append(compiled(**call)[0])
        assert [compiled(**call), compiled(**call, cache=False)] == [(values[-1], True), (values[-1], False)]
    assert values[0] != values[1]
    assert "-ffile-prefix-map" in last_reason() and "PTXCACHE_ANY_PATH=1" in last_reason()


def test_a_macro_that_is_never_expanded_binds_nothing(backend):
    for place, is_hit in (("one", False), ("other", True), ("third", True)):
        write(f"{place}/v.h", "#define WHERE __FILE__\n#define VALUE 100")
        source = write(f"{place}/k.cu", '#include "v.h"\n' + STORES_VALUE)
        assert compiled(source) == (100, is_hit)


@pytest.mark.parametrize("output", ["cubin", "ptx", "ltoir"])
def test_debug_information(backend, output):
    for place in ("one", "other"):
        made = ptxcache.compile_source(
            write(f"{place}/k.cu", "__global__ void k() {}"),
            options="-G -dopt=on" if output != "ltoir" else "-lineinfo",
            output=output,
        )
        assert not made.hit and (output == "ltoir" or os.path.abspath(place).encode() in made.data)


@pytest.mark.parametrize("exception", ["variable", "frozen", "installed", "throwaway"])
def test_the_exceptions(exception, monkeypatch):
    places = {"installed": "{}/site-packages/lib", "throwaway": "pip-req-build-{}"}.get(exception, "{}")
    for place in ("aaaaaaaa", "bbbbbbbb"):
        source = write(f"{places.format(place)}/k.cu", hashing("__FILE__") + STORES_VALUE)
        assert compiled(source)[1] == (place == "bbbbbbbb")
        monkeypatch.setenv({"variable": "PTXCACHE_ANY_PATH", "frozen": "PTXCACHE_FROZEN"}.get(exception, "OTHER"), "1")
    monkeypatch.delenv("PTXCACHE_ANY_PATH", raising=False), monkeypatch.delenv("PTXCACHE_FROZEN", raising=False)
    assert not compiled(write("checkout/k.cu", source.read_text()))[1]


def test_a_hit_from_another_folder_names_this_one_in_its_log(backend):
    for place in ("one", "other"):
        source = write(f"{place}/k.cu", "__global__ void k() { int unused; }")
        single, whole = ptxcache.compile_source(source), ptxcache.build([source, "__device__ int x;"])
        assert single.hit == whole.hit == (place == "other") and str(source) in single.log and str(source) in whole.log


@pytest.mark.parametrize(
    ("compiler", "options", "text", "is_shared"),
    [
        ("g++", "", "const char* where = __FILE__;", False),
        ("g++", "", "int size = sizeof(__FILE__);", False),
        ("g++", "-g", "int x;", False),
        ("g++", "-g -gz", "int x;", False),
        ("g++", "-g -gz=zlib-gnu", "#include <vector>\nstd::vector<int> x(9);", False),
        ("g++", "-flto", "int x;", False),
        ("g++", "", "int x;", True),
        ("g++", "-g -ffile-prefix-map={}=.", "const char* where = __FILE__;", True),
        ("nvcc", "", "int size = sizeof(__FILE__);", False),
        ("nvcc", "-lineinfo", "__global__ void k() {}", False),
        ("nvcc", "", "__global__ void k() {}", True),
    ],
)
def test_the_launcher_in_two_checkouts(compiler, options, text, is_shared):
    for place in map(os.path.abspath, ("one", "another")):
        source = write(f"{place}/k.{'cu' if compiler == 'nvcc' else 'cpp'}", text)
        command = [compiler, "-c", source, *options.format(place).split(), "-o"]
        execute([*LAUNCHER, *command, "ours.o"], cwd=place)
    assert ptxcache.Cache().stats().hits == is_shared
    if compiler == "g++" and "-flto" not in options:
        execute([*command, "plain.o"], cwd=place)
        assert Path(place, "ours.o").read_bytes() == Path(place, "plain.o").read_bytes()


def test_a_relative_path_binds_only_its_spelling():
    for place in ("one", "other"):
        write(f"{place}/src/k.cpp", "const char* where = __FILE__;")
        execute([*LAUNCHER, "g++", "-c", "src/k.cpp"], cwd=place)
    assert ptxcache.Cache().stats().hits == 1
    execute([*LAUNCHER, "g++", "-c", "other/src/k.cpp"])
    assert b"other/src/k.cpp" in b"".join(code_of(Path("k.o").read_bytes()))


@pytest.mark.parametrize("link", [False, True])
def test_what_lies_beside_a_system_headers_real_path_moves_with_the_checkout(link):
    for value in (100, 200):
        write(f"{value}/real/lib.h", '#include "v.h"'), define(f"{value}/real/v.h", value)
        write(f"{value}/a/long/path/outer.h", '#include "lib.h"' if link else '#include "../../../real/lib.h"')
        Path(f"{value}/a/long/path/lib.h").symlink_to("../../../real/lib.h")
        assert compiled("#include <outer.h>\n" + STORES_VALUE, options=f"-isystem {value}/a/long/path") == (
            value,
            False,
        )


def test_a_root_inside_another(backend):
    """The outer one counts only if the text can lead through it."""
    define("top/gen/v.h", 100), define("elsewhere/v.h", 100), define("second/gen/v.h", 200), write("empty/x", "")
    for name, roots, expected in (
        ("v.h", ["empty", "elsewhere"], (100, True)),
        ("gen/v.h", ["second", "elsewhere"], (200, False)),
    ):
        source = f"#include <{name}>\n" + STORES_VALUE
        assert compiled(source, include_dirs=["top", "top/gen"]) == (100, False)
        assert compiled(source, include_dirs=roots) == expected


@pytest.mark.parametrize(
    ("places", "command"),
    [
        (("one", "other"), "nvcc -ptx -I{}/inc/ k.cu"),
        (("one", "other"), "nvcc -ptx -I{}/inc inc/k.cu"),
        (("josé", "rené"), "nvcc -ptx -lineinfo -DNO_NAME -I{}/inc k.cu"),
        (("one", "other"), "g++ -c -isystem {}/inc/deep/er -DFROM_ABOVE k.cpp"),
    ],
)
def test_however_the_path_is_spelled(places, command):
    text = "#ifdef FROM_ABOVE\n#include <up.h>\n#else\n#include <v.h>\n#endif\n"
    where = "#ifdef NO_NAME\n__global__ void k() {}\n#elif __CUDACC__\n__device__ char where[] = __FILE__;\n#else\nchar where[] = __FILE__;\n#endif"
    for place in map(os.path.abspath, places):
        for name in ("k.cu", "inc/k.cu", "k.cpp"):
            write(f"{place}/{name}", text)
        write(f"{place}/inc/v.h", where), write(f"{place}/inc/deep/er/up.h", '#include "../next.h"')
        write(f"{place}/inc/deep/next.h", '#include "../v.h"')
        for launcher, output in ((LAUNCHER, "ours"), ([], "plain")):
            execute([*launcher, *command.format(place).split(), "-o", output], cwd=place)
        assert Path(place, "ours").read_bytes() == Path(place, "plain").read_bytes()


def test_a_relative_path_that_only_a_sanitizer_adds():
    for place in ("one", "two"):
        write(f"{place}/a.cpp", "int f(int x) { return x + 1; }")
        execute([*LAUNCHER, "g++", "-fsanitize=undefined", "-c", f"{place}/a.cpp"])
        assert f"{place}/a.cpp".encode() in Path("a.o").read_bytes()


def test_messages_name_headers_as_this_command_spells_them():
    write("inc/w.h", "#warning here"), write("src/k.cpp", "#include <w.h>"), os.mkdir("build")
    for folder, up in ((".", ""), ("build", "../")):
        command = ["g++", "-c", f"{up}src/k.cpp", f"-I{up}inc"]
        assert execute([*LAUNCHER, *command], cwd=folder).stderr == execute(command, cwd=folder).stderr
    assert ptxcache.Cache().stats().hits == 1


@pytest.mark.parametrize("compiler", ["g++ -c", "nvcc -ptx -x cu"])
def test_a_system_header_below_a_link(compiler):
    text = "#ifdef __CUDACC__\n__device__\n#endif\nchar where[] = __FILE__;"
    for place in map(os.path.abspath, ("one", "two")):
        write(f"{place}/lib/h.h", text), write(f"{place}/src/a.cpp", "#include <lib/h.h>")
        os.makedirs(f"{place}/build/include"), os.symlink("../../lib", f"{place}/build/include/lib")
        assert not launched(*compiler.split(), "-isystem", f"{place}/build/include", f"{place}/src/a.cpp")


def test_a_header_of_the_users_that_mentions_nvidia():
    text = "// For NVIDIA GPUs\nconstexpr int last(const char* s = __builtin_FILE()) { return s[__builtin_strlen(s) - 7]; }"
    for place in map(os.path.abspath, ("one", "two")):
        write(f"{place}/include/h.h", text), write(f"{place}/a.cpp", '#include "h.h"\nextern const int x = last();')
        assert not launched("g++", "-c", f"-I{place}/include", f"{place}/a.cpp")


@pytest.mark.parametrize("name", ["h.txx", "no_suffix"])
def test_a_file_in_the_working_directory_with_any_name(name):
    write(f"in/{name}", "__device__ char where[] = __FILE__;"), write("in/k.cu", f'#include "{name}"')
    assert not launched("nvcc", "-ptx", "k.cu", cwd="in") and not launched("nvcc", "-ptx", "in/k.cu")


def test_a_doubled_slash():
    write("s/a.cpp", "const char* where = __FILE__;")
    assert not launched("g++", "-c", "s/a.cpp") and not launched("g++", "-c", "s//a.cpp")


def test_a_prefix_map_hides_no_difference_below_it():
    top = os.getcwd()
    write("real/a.cpp", "int x;"), os.symlink("real", "link")
    for name in ("debug", "other"):
        os.mkdir(f"real/{name}")
        options = ["-g", f"-ffile-prefix-map={top}/link=/src"]
        assert not launched("g++", "-c", *options, f"{top}/link/a.cpp", cwd=f"link/{name}", PWD=f"{top}/link/{name}")
        write("p.cpp", f'#line 1 "{top}/{name}/parser.y"\nconst char* where = __FILE__;')
        assert not launched("g++", "-c", f"-ffile-prefix-map={top}=.", "p.cpp")


def test_a_prefix_map_and_a_link_to_another_release_of_a_system_header():
    write("a.cpp", "#include <x.h>")
    for release in ("v1", "v2"):
        write(f"{release}/x.h", "const char* where = __FILE__;"), execute(["ln", "-sfn", release, "third_party"])
        assert not launched(
            "g++", "-c", f"-ffile-prefix-map={os.getcwd()}=.", f"-isystem{os.getcwd()}/third_party", "a.cpp"
        )


def test_a_replay_elsewhere_warms_a_call_with_a_prefix_map():
    write("app/k.cu", "__global__ void k() {}"), os.mkdir("ci")
    code = """
        import os, pathlib
        options = ["-Xcompiler", f"-ffile-prefix-map={os.getcwd()}=."]
        print(ptxcache.compile_source(pathlib.Path("k.cu"), options=options).hit)
        """
    python(code, cwd="app", PTXCACHE_RECORD="../ci/calls.jsonl", PTXCACHE_DIR="../first")
    os.rename("app", "away")
    cli("warm", "calls.jsonl", cwd="ci")
    os.rename("away", "app")
    assert python(code, cwd="app").stdout == "True\n"


def test_a_prefix_map_in_the_library():
    for place, folder, is_hit in (("one", "old", False), ("two", "old", True), ("two", "new", False)):
        write(f"{place}/{folder}/v.h", hashing("__FILE__"))
        source = write(f"{place}/k.cu", "#include <v.h>\n" + STORES_VALUE)
        options = [
            "-Xcompiler",
            f"-ffile-prefix-map={os.path.abspath(place)}=.",
            f"-I{os.path.abspath(place)}/{folder}",
        ]
        assert compiled(source, options=options) == (value_in(nvcc(source.read_text(), *options)), is_hit)


def test_a_root_inside_another_and_a_computed_include():
    write(
        "src/a.cpp",
        "#define STR(x) #x\n#define NAME(x) STR(x)\n#define HEADER lib/v.h\n#include NAME(HEADER)\nint x = VALUE;",
    )
    for value in (1, 2):
        define(f"{value}/lib/v.h", value)
        assert not launched("g++", "-c", f"-I{os.getcwd()}/{value}", f"-I{os.getcwd()}/1/lib", "src/a.cpp")
