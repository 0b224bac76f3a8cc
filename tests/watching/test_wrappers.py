"""Whatever a wrapper in front of the compiler acts on, a hit is what it would give. It is its own judge."""

import os
import re
import shutil
import sys

import pytest
from support import STORES_VALUE, compiled, define, execute, last_reason, launched, needs, python, tool, write

import ptxcache

pytestmark = pytest.mark.lean_headers
GXX = shutil.which("g++")
PASSES_ON = f'exec {GXX} "$@"'


def wrapper(text, name="g++", shell="/bin/sh"):
    path = write(f"bin/{name}", f"#!{shell}\n{text}\n")
    path.chmod(0o755)
    return path.absolute()


@pytest.fixture(autouse=True)
def source():
    write("a.cpp", "int value = VALUE;\n")


@pytest.mark.parametrize("shell", ["/bin/sh", "/usr/bin/env bash"])
@pytest.mark.parametrize("variable", ["CHOSEN", "TOP", "TERM"])
def test_a_variable_that_it_names(shell, variable):
    command = [wrapper(f'exec {GXX} -DVALUE=${variable} "$@"', shell=shell), "-c", "a.cpp"]
    assert [launched(*command, **{variable: value}) for value in (1, 1, 2)] == [False, True, False]


@pytest.mark.parametrize(
    ("shell", "text"),
    [
        ("/bin/sh", 'exec GXX -I"${PWD%/*}/include" "$@"'),
        ("/bin/sh", 'exec GXX -I"$(dirname "$(pwd)")/include" "$@"'),
        ("/bin/sh", 'exec GXX -I"$(realpath ..)/include" -I"${0%/*}" "$@"'),
        ("/bin/sh", 'exec GXX -I`realpath ..`/include "$@"'),
        (
            f"{sys.executable} -IS",
            'import os, sys; os.execv("GXX", ["GXX", "-I" + os.path.abspath("../include"), *sys.argv[1:]])',
        ),
    ],
)
def test_the_directory_that_it_runs_in(shell, text):
    command = [wrapper(text.replace("GXX", GXX), shell=shell), "-c", "b.cpp"]
    for value in (1, 2):
        define(f"{value}/include/v.h", value), write(f"{value}/src/b.cpp", "#include <v.h>\nint value = VALUE;\n")
        assert [launched(*command, cwd=f"{value}/src") for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    "test",
    [
        'case "$*" in *debug/*) level=0;; esac',
        "for word; do case $word in debug/*) level=0;; esac; done",
        'for word in "$@"; do [ "${word%%/*}" = debug ] && level=0; done',
        '[[ "$@" == *debug/* ]] && level=0',
        'echo "$@" | grep -q debug/ && level=0',
    ],
)
def test_the_paths_in_its_arguments(test):
    program = wrapper(f'level=2\n{test}\nexec {GXX} -O$level "$@"', shell="/bin/bash")
    for folder in ("release", "debug"):
        write(f"{folder}/b.cpp", "int f(int x) { return 2 * x; }")
        assert not launched(program, "-c", f"{folder}/b.cpp")
    assert "the script `g++`" in last_reason() and "PTXCACHE_ANY_PATH" in last_reason()
    for folder in ("release", "debug"):
        assert not launched(program, "-c", "release/b.cpp", output=f"{folder}/b.o")


@pytest.mark.parametrize(
    ("pattern", "more", "output"), [("*.pic.o*", [], "b.pic.o"), ("*-MD*", ["-MD"], "b.o"), ("*-lm*", ["-lm"], "b.o")]
)
def test_an_argument_that_is_not_in_the_key(pattern, more, output):
    write("b.cpp", "extern int x; int f() { return x; }")
    program = wrapper(f'case "$*" in {pattern}) code=-fPIC;; esac\nexec {GXX} $code "$@"')
    assert not launched(program, "-c", "b.cpp", output="b.o")
    assert [launched(program, "-c", "b.cpp", *more, output=output) for _ in range(2)] == [False, True]


def test_one_that_looks_at_its_arguments_still_hits_in_pips_folders():
    program = wrapper(f'case "$*" in *.pic.o*) code=-fPIC;; esac\nexec {GXX} $code "$@"')
    for place, is_hit in (("pip-req-build-aaaaaaaa", False), ("pip-req-build-bbbbbbbb", True)):
        source = write(f"{place}/b.cpp", "int x;").absolute()
        assert launched(program, "-c", source, cwd=place, output=source.with_suffix(".o")) == is_hit


@pytest.mark.parametrize(
    "text",
    [
        '# It says PWD and $1 only here.\nexec GXX "$@"',
        'name=`basename $0`\nif GXX --version >/dev/null 2>&1; then name=GXX; fi\nexec $name "$@"',
        'GXX $MORE "$@" || exit',
        'set -e; exec GXX \\\n  "$@"',
        'HERE="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"\nGXX -I"$HERE" "$@"',
    ],
)
def test_one_that_only_passes_the_command_on_serves_any_checkout(text):
    program = wrapper(text.replace("GXX", GXX), shell="/bin/bash")
    for place, is_hit in (("one", False), ("two", True)):
        folder = write(f"{place}/package/b.cpp", "int x;").parent.absolute()
        assert launched(program, "-c", folder / "b.cpp", cwd=folder, PWD=folder, OLDPWD=folder.parent) == is_hit
        shutil.rmtree(place)


@pytest.mark.parametrize(
    ("test", "change"),
    [
        ("[ -s flag ]", lambda: write("flag", "on")),
        ("( [ -s flag ] )", lambda: write("flag", "on")),
        ("[ -x flag ]", lambda: os.chmod("flag", 0o755)),
        ("[ flag -nt older ]", lambda: os.utime("flag", (3e8, 3e8))),
        ('[ "$(readlink link)" = two ]', lambda: execute(["ln", "-sfn", "two", "link"])),
    ],
)
def test_a_file_that_it_only_tests(test, change):
    os.utime(write("flag", ""), (1e8, 1e8)), os.utime(write("older", ""), (2e8, 2e8)), os.symlink("one", "link")
    command = [wrapper(f'value=1\n{test} && value=2\nexec {GXX} -DVALUE=$value "$@"'), "-c", "a.cpp"]
    assert [launched(*command) for _ in range(2)] == [False, True]
    change()
    assert not launched(*command)


@needs("nvcc")
def test_a_watched_run_does_not_stand_for_a_second_one(cache):
    real = tool("nvcc").path
    program = wrapper(f'{real} --version >/dev/null\nexec env -i PATH="$PATH" {real} "$@"', name="nvcc")
    for value in (100, 200):
        define("inc/v.h", value)
        assert compiled("#include <v.h>\n" + STORES_VALUE, include_dirs=["inc"], nvcc=program) == (value, False)
    assert cache.stats().uncached_reasons == {"unwatched": 2}


def test_gcc_and_gxx_that_are_one_file():
    write("a.c", "int size = sizeof('a');")
    program = wrapper(f'exec {os.path.dirname(GXX)}/${{0##*/}} "$@"', name="both")
    for name in ("gcc", "g++"):
        program.with_name(name).symlink_to("both")
        assert [launched(f"bin/{name}", "-c", "a.c") for _ in range(2)] == [False, True]


def wrapper_with_a_library(value):
    """Makes `bin/g++` once, and the library that gives it `-DVALUE` each time."""
    code = f'char* flag(void); int main(int n, char** w) {{ char* all[64] = {{"{GXX}", flag()}};'
    code += "while (--n) all[n + 1] = w[n]; return execv(all[0], all); }"
    os.makedirs("bin", exist_ok=True)
    library = write("flag.c", f'char* flag(void) {{ return "-DVALUE={value}"; }}')
    execute(["gcc", "-shared", "-fPIC", library, "-o", "bin/libflag.so"])
    if not os.path.exists("bin/g++"):
        linked = ["-Lbin", "-lflag", f"-Wl,-rpath,{os.getcwd()}/bin"]
        execute(["gcc", "-include", "unistd.h", write("w.c", code), *linked, "-o", "bin/g++"])


def test_a_library_that_it_is_linked_to():
    for value in (1, 2):
        wrapper_with_a_library(value)
        assert [launched("bin/g++", "-c", "a.cpp") for _ in range(2)] == [False, True]


@needs("nvcc")
def test_a_frozen_machine_does_not_need_that_library():
    wrapper_with_a_library(100)
    call = {"source": write("k.cu", STORES_VALUE), "options": ["-ccbin", os.path.abspath("bin/g++")]}
    assert compiled(**call) == (100, False)
    os.remove("bin/libflag.so")
    assert compiled(**call, cache=ptxcache.Cache(frozen=True)) == (100, True)


def test_the_variable_that_chooses_ccaches_compiler():
    program = shutil.which("ccache") or pytest.skip("needs ccache")
    os.mkdir("masks"), os.symlink(program, "masks/g++")
    for value in (1, 2):
        write(f"{value}/g++", f'#!/bin/sh\nexec {GXX} -DVALUE={value} "$@"\n').chmod(0o755)
        variables = {"CCACHE_PATH": os.path.abspath(str(value)), "CCACHE_DIR": os.path.abspath("ccache")}
        assert not launched("masks/g++", "-c", "a.cpp", **variables)


@pytest.mark.parametrize(
    ("interpreter", "text"),
    [
        ("bash", f'exec {GXX} -DVALUE=$CHOSEN "$@"'),
        (
            f"{sys.executable} -IS",
            f'import os, sys; os.execv("{GXX}", ["{GXX}", "-DVALUE=" + os.environ["CHOSEN"], *sys.argv[1:]])',
        ),
    ],
)
def test_a_second_script_that_it_hands_to_an_interpreter(interpreter, text):
    command = [wrapper(f'exec {interpreter} {write("second", text).absolute()} "$@"'), "-c", "a.cpp"]
    assert [launched(*command, CHOSEN=value) for value in (1, 1, 2)] == [False, True, False]


@pytest.mark.parametrize("as_host", [False, pytest.param(True, marks=needs("nvcc"))])
def test_links_to_one_that_goes_by_its_own_path(as_host):
    program = wrapper(f'exec {GXX} -include "${{0%/*}}/v.h" "$@"')
    write("k.cu", "__device__ int value = VALUE;")
    for value in (1, 2):
        define(f"{value}/v.h", value), os.symlink(program, link := os.path.abspath(f"{value}/g++"))
        command = ["nvcc", "-ccbin", link, "-ptx", "k.cu"] if as_host else [link, "-c", "a.cpp"]
        assert [launched(*command) for _ in range(2)] == [False, True]


@needs("nvcc")
def test_a_bash_script_as_the_librarys_host_compiler():
    code = f"print(ptxcache.compile_source(kernel(1), options='-ccbin {wrapper(PASSES_ON, shell='/bin/bash')}').hit)"
    assert [python(code).stdout for _ in range(2)] == ["False\n", "True\n"]


def test_a_library_that_only_the_callers_search_path_brings():
    listed = execute(["ldd", execute([GXX, "-print-prog-name=cc1plus"]).stdout.strip()]).stdout
    library = re.search(r"/\S+/libz\.so\S*", listed) or pytest.skip("this gcc does not use zlib's library")
    for place, is_hit in (("one", False), ("two", True)):
        os.mkdir(place), shutil.copy(library[0], place)
        assert launched(GXX, "-DVALUE=1", "-c", "a.cpp", LD_LIBRARY_PATH=os.path.abspath(place)) == is_hit
        shutil.rmtree(place)
