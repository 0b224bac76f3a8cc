"""The launcher's second chance, and the commands that it caches without knowing their options.

Each case runs the plain compiler and then the launcher in the same place, and compares all that they leave and say.
"""

import os
import random
import shlex
import shutil
import time
from pathlib import Path

import pytest
from support import cli, cli_json, entry_files, execute, needs, python, release, tool, write

import ptxcache
from ptxcache.binary.elf import Elf

HEADER = "#pragma once\n#define VALUE 100\ninline int twice(int x) {\n  return 2 * x;\n}\n"
SOURCE = '#include "h.h"\nint f(int x) {\n  return twice(x) + VALUE;\n}\n'
KERNEL = '#include "h.h"\n__global__ void k(int* x) {\n  *x = VALUE;\n}\n'


@pytest.fixture(autouse=True)
def project():
    write("h.h", HEADER), write("a.cpp", SOURCE), write("k.cu", KERNEL), write("a.c", "int f(void) { return 1; }\n")
    os.mkdir("one"), os.mkdir("two"), os.mkdir("out")


def outputs():
    """The files in `out`, which is then emptied."""
    found = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    shutil.rmtree("out"), os.mkdir("out")
    return found


def is_hit(command, compare=lambda files: files, **variables):
    words = shlex.split(command)
    plain = execute(words, status=None)
    expected = outputs()
    before = ptxcache.Cache().stats().hits
    cached = cli("nvcc", *words, status=plain.returncode, **variables)
    assert (cached.stdout, cached.stderr) == (plain.stdout, plain.stderr)
    assert compare(outputs()) == compare(expected)
    return ptxcache.Cache().stats().hits > before


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new, 1))


def test_comments_unused_macros_and_the_order_of_folders_hit_and_then_hit_directly():
    command = "g++ -O2 -c a.cpp -o out/a.o -MMD"
    assert not is_hit(f"{command} -Ione -Itwo -DVERSION=1")
    assert is_hit(f"{command} -Itwo -Ione -DVERSION=2")
    edit("h.h", "inline", "// A comment\n/* and\n another */\n\ninline")
    edit("a.cpp", "VALUE;", "VALUE;  // here too")
    assert is_hit(command)
    cli("nvcc", *command.split(), PTXCACHE_FROZEN=1)
    outputs()
    edit("h.h", "100", "200")
    assert not is_hit(command)
    edit("h.h", "200", "100")
    write("one/h.h", HEADER.replace("100", "300")), os.rename("h.h", "two/h.h")
    assert not is_hit(f"{command} -Ione -Itwo") and not is_hit(f"{command} -Itwo -Ione")


@pytest.mark.parametrize(
    ("options", "code"),
    [("-g", ""), ("-Wall", "static int unused;"), ("", "int line = __builtin_LINE();"), ("-fsanitize=undefined", "")],
)
def test_where_lines_reach_the_result_only_a_comment_after_all_code_hits(options, code):
    write("h.h", f"{HEADER}{code}\n")
    command = f"g++ {options} -c a.cpp -o out/a.o"
    assert not is_hit(command)
    write("h.h", f"{HEADER}{code}\n// at the end\n")
    assert is_hit(command)
    write("h.h", f"// at the start\n{HEADER}{code}\n")
    assert not is_hit(command)
    edit("h.h", "2 * x", "2    * x")
    assert not is_hit(command)


def test_what_the_preprocessed_text_does_not_show():
    fall = "int g(int x) {\n  switch (x) {\n  case 1: x++;\n  // fall through\n  case 2: x++;\n  }\n  return x;\n}\n"
    write("a.cpp", f'{fall}asm(".incbin \\"blob\\"");\n'), write("blob", "one")
    command = "g++ -Wextra -c a.cpp -o out/a.o"
    assert not is_hit(command)
    write("blob", "two")
    assert not is_hit(f"{command} -DA")
    edit("a.cpp", "fall through", "something else")
    assert not is_hit(command)
    assert not is_hit("g++ -g3 -c a.cpp -o out/a.o -DA") and not is_hit("g++ -g3 -c a.cpp -o out/a.o -DB")
    assert not is_hit("g++ -c a.cpp -o out/a.o -DA=1 -DA=2") and not is_hit("g++ -c a.cpp -o out/a.o -DA=1")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('const char* s = R"(a\nb)";', 'const char* s = R"(a\n\n\nb)";'),
        (
            "#define EQ(a, b) a==b\nint g(int x) { return EQ(x,x); }",
            "#define EQ(a, b) a==b\nint g(int x) { return x==x; }",
        ),
        ('asm(".incbin \\"a.cpp\\"");', 'asm(".incbin \\"a.cpp\\"");\n// more'),
    ],
)
def test_an_edit_that_the_preprocessor_hides(before, after):
    for text in (before, after):
        write("a.cpp", text + "\n")
        assert not is_hit("g++ -Wall -Werror -c a.cpp -o out/a.o")


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="AVX2 is x86's")
def test_a_pragma_that_defines_macros_only_in_the_compile():
    write("a.c", '#pragma GCC target("avx2")\n#ifdef __AVX2__\nint width = WIDTH;\n#endif\n')
    assert not is_hit("gcc -c a.c -o out/a.o -DWIDTH=8") and not is_hit("gcc -c a.c -o out/a.o -DWIDTH=16")


def test_another_order_of_folders_for_the_assembler_and_for_a_precompiled_header():
    write("b.cpp", 'asm(".incbin \\"blob\\"");\n'), write("one/blob", "1"), write("two/blob", "2")
    assert not is_hit("g++ -c b.cpp -o out/b.o -I./one -I./two") and not is_hit(
        "g++ -c b.cpp -o out/b.o -I./two -I./one"
    )
    os.rename("h.h", "two/h.h")
    assert not is_hit("g++ -c a.cpp -o out/a.o -Itwo") and is_hit("g++ -c a.cpp -o out/a.o -Ione -Itwo -DA")
    execute(["g++", "-x", "c++-header", write("other.h", HEADER.replace("100", "200")), "-o", "one/h.h.gch"])
    assert not is_hit("g++ -c a.cpp -o out/a.o -Ione -Itwo -DA")


@needs("nvcc")
@pytest.mark.lean_headers
def test_another_host_compiler_of_the_same_version_and_another_target_in_an_options_file():
    for name, value in (("one", 1), ("two", 2)):
        write(f"{name}/g++", f'#!/bin/sh\nexec g++ -DVALUE_TOO={value} "$@"\n').chmod(0o755)
    write("k.cu", "#ifndef VALUE_TOO\n#define VALUE_TOO 0\n#endif\n__device__ int value = VALUE_TOO;\n")
    for option in ("", "-ccbin one/g++", "-ccbin two/g++"):
        assert not is_hit(f"nvcc -ptx k.cu -o out/k.ptx {option}")
    for target in "ab":
        write("options", f"-MT {target}")
        is_hit("nvcc -ptx k.cu -o out/k.ptx -MD --options-file options", lambda files: files["k.d"][:3])


def test_random_edits_give_the_plain_compilers_files_and_messages():
    chance = random.Random(7)
    lines = ["", "// note", "/* note */", "#define SPARE", "#undef VALUE\n#define VALUE __LINE__", "static int idle;"]
    hits = 0
    for options in ("-O2", "-g", "-Wall"):
        for _ in range(8):
            write("h.h", HEADER), write("a.cpp", SOURCE)
            path = Path(chance.choice(["h.h", "a.cpp"]))
            text = path.read_text().splitlines()
            text.insert(chance.choice([2, 5, 9]) if path.name == "h.h" else chance.choice([1, 4]), chance.choice(lines))
            path.write_text("\n".join([*text, ""]))
            hits += is_hit(f"g++ {options} -c a.cpp -o out/a.o -MD -DRUN={chance.randrange(99)}")
    assert hits > 3


def code_and_data(files):
    """nvcc's objects name its temporary files."""
    elf = Elf(files["k.o"])
    return [elf.section(name) for name in (".text", ".data", ".nv_fatbin")], files["k.d"]


@needs("nvcc")
@pytest.mark.lean_headers
def test_nvcc_compares_every_pass():
    command = "nvcc -c k.cu -o out/k.o -MD -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"
    assert not is_hit(command, code_and_data)
    edit("h.h", "inline", "// A comment\ninline")
    assert is_hit(f"{command} -DVERSION=2", code_and_data)
    cli("nvcc", *command.split(), "-DVERSION=2", PTXCACHE_FROZEN=1)
    outputs()
    edit("h.h", "inline", "#if __CUDA_ARCH__ == 800\n#undef VALUE\n#define VALUE 200\n#endif\ninline")
    assert not is_hit(command, code_and_data)


@needs("nvcc")
@pytest.mark.parametrize("options", ["-MD", "-MMD -MP"])
@pytest.mark.parametrize("compiler", ["nvcc -ptx k.cu", "g++ -c a.cpp"])
def test_the_dependency_file_is_the_compilers_after_a_second_chance_and_in_another_checkout(compiler, options):
    write("two/quiet.h", "#include <stddef.h>\n"), write("one/a b.h", '#include <quiet.h>\n#line 1 "gen.y"\nint g();\n')
    edit("h.h", "#define", '#include <limits.h>\n#include "a b.h"\n#define')

    def command():
        return f"{compiler} -I{os.getcwd()}/one -isystem {os.getcwd()}/two {options} -o out/result"

    assert not is_hit(command())
    edit("h.h", "inline", "// A comment\ninline")
    assert is_hit(command()) and is_hit(command())
    for folder in ("one", "two", "out"):
        shutil.copytree(folder, f"another/{folder}")
    for name in ("h.h", "k.cu", "a.cpp"):
        shutil.copy(name, "another")
    os.chdir("another")
    assert is_hit(command())


@needs("nvcc")
@pytest.mark.parametrize("compiler", ["nvcc -c k.cu", "g++ -c a.cpp"])
def test_an_entry_that_was_made_without_a_dependency_file_gives_the_compilers(compiler):
    edit("h.h", "#define", "#include <limits.h>\n#warning hello\n#define")
    hits = [is_hit(f"{compiler} -o out/k.o {option}", lambda files: files.get("k.d")) for option in ("", "-MD", "-MMD")]
    assert hits == [False, True, True]
    assert is_hit(f"{compiler} -o out/k.o -MMD", lambda files: files["k.d"], PTXCACHE_FROZEN=1)


def test_a_tool_that_reads_variables_with_odd_names():
    """A GPU's driver does that, under `nvcc -arch=native`."""
    real = shutil.which("as")
    code = rf'int main(int n, char** words) {{ getenv("\xff odd"); return execv("{real}", words); }}'
    execute(["gcc", "-include", "stdlib.h", "-include", "unistd.h", write("as.c", code), "-o", "one/as"])
    time.sleep(2.1)  # a verdict on newer files is not remembered
    variables = {"PATH": f"{os.getcwd()}/one:{os.environ['PATH']}"}
    assert [is_hit("g++ -c a.cpp -o out/a.o", **variables) for _ in range(3)] == [False, True, True]
    assert not is_hit("g++ -c a.cpp -o out/a.o", **variables, **{os.fsdecode(b"\xff odd"): "set"})


@needs("nvcc")
@pytest.mark.lean_headers
@pytest.mark.parametrize("directive", ["warning", "error"])
def test_for_a_dependency_file_nvcc_preprocesses_device_code_for_the_host_too(directive):
    edit("h.h", "#define", f"#ifndef __CUDA_ARCH__\n#{directive} for the host\n#endif\n#define")
    hits = [is_hit(f"nvcc -ptx k.cu -o out/k.ptx {option}") for option in ("", "-MD", "")]
    assert hits == [False, False, True]


def test_the_command_itself_is_a_launcher():
    for compiler in (shutil.which("gcc"), "gcc"):
        cli(compiler, "-c", "a.c")
    assert Path("a.o").exists() and cli_json("stats")["hits"] == 1


def test_a_command_that_is_tied_to_its_directory_says_so():
    for output in ("a.o", "b.o"):
        cli("g++", "-iquote", "one", "-c", "a.cpp", "-o", output)
    assert any("ties the entry" in miss["reason"] for miss in cli_json("explain"))


COMMANDS = [
    "gcc -c a.c",
    "gcc -x c++ -c a.c",
    "g++ -S a.cpp",
    "g++ -c a.cpp --std=c++17 --param ssp-buffer-size=4 -Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE=2 -O2 -Wa,--noexecstack",
    "g++ -c a.cpp -iquote one --sysroot=/",
    "g++ -c a.cpp -march=native",
    "g++ -c a.cpp -g -gsplit-dwarf",
    "g++ -c a.cpp -fstack-usage -save-temps=obj -Wp,-MD,out/deps",
    "g++ @options",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_it_is_cached(command):
    write("options", "-c 'a.cpp' -DVALUE_TOO=1")
    assert [is_hit(f"{command} -o out/a.o") for _ in range(2)] == [False, True]
    is_hit(f"{command} -o out/other.o")
    for path, old, new in (("h.h", "100", "200"), ("a.c", "1", "2")):
        edit(path, old, new)
    assert not is_hit(f"{command} -o out/a.o")


def test_a_response_file_and_the_language_count():
    assert not is_hit("gcc -c a.c -o out/a.o") and not is_hit("g++ -c a.c -o out/a.o")
    for level in "02":
        write("options", f"-O{level}")
        assert not is_hit("g++ @options -c a.cpp -o out/a.o")


def test_a_precompiled_header_is_made_and_used():
    write("all.h", HEADER.removeprefix("#pragma once\n"))
    write("b.cpp", "int f() { return twice(VALUE); }\n")
    for _ in range(2):
        cli("nvcc", "g++", "-x", "c++-header", "-c", "all.h", "-o", "all.h.gch")
        is_hit("g++ -Winvalid-pch -include all.h -c b.cpp -o out/b.o")
        os.remove("all.h.gch")
    assert cli_json("stats")["hits"] == 2


@needs("nvcc")
@pytest.mark.lean_headers
@pytest.mark.parametrize("options", ["-odir out", "-o out/k.ptx -keep -keep-dir out", "-o out/k.ptx -arch=native"])
def test_nvcc_with(options):
    assert [is_hit(f"nvcc -ptx k.cu {options}", lambda files: files["k.ptx"]) for _ in range(2)] == [False, True]


@pytest.mark.gpu("torch")
def test_the_native_target_on_a_gpu():
    assert [is_hit("nvcc -ptx k.cu -o out/k.ptx -arch=native") for _ in range(2)] == [False, True]


def test_what_is_passed_on_names_its_option():
    cli("nvcc", "g++", "-O2", "-ftime-report", "-Wall", "-c", "a.cpp")
    assert "option: -ftime-report" in cli_json("explain")[0]["reason"]


def test_entries_are_compressed_and_the_last_release_takes_them_for_a_miss():
    write("a.cpp", "int table[100000] = {1};\n")
    cli("nvcc", "g++", "-c", "a.cpp")
    assert sum(path.stat().st_size for path in entry_files()) < Path("a.o").stat().st_size / 10
    stored = entry_files()
    old = cli("nvcc", "g++", "-c", "a.cpp", **release("e6b3575"))
    assert not old.stderr and cli_json("stats")["hits"] == 0 and set(stored) < set(entry_files())


@needs("nvcc")
def test_an_nvcc_that_is_a_link_is_not_approved():
    os.symlink(f"{tool('nvcc').fields['homes'][0]}/nvcc", "one/nvcc")
    path = f"{os.path.abspath('one')}:{os.environ['PATH']}"
    assert "symbolic link" in cli("cuda-home", "home", status=1, PATH=path).stderr
    found = python(
        "from ptxcache.cli.doctor import _toolchains as t; print(next(f for f in t() if f.what == 'nvcc'))", PATH=path
    )
    assert "symbolic link" in found.stdout and "'ok'" not in found.stdout
