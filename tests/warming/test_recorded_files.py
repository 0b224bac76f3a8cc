"""What a recording holds, and when its replay fails. After a replay that succeeds, the frozen program runs."""

import base64
import json
import os
import shutil
import zlib
from pathlib import Path

import pytest
from support import REPOSITORY, cli, define, kernel, script, write

import ptxcache

pytestmark = pytest.mark.any_compiler


def record(code, *options, name="k.jsonl"):
    cli("run", *options, "--record", name, write("app.py", script(code)))


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def assert_warms_the_program(arch="sm_90", **variables):
    report = ptxcache.warm("k.jsonl", arch=arch, cache=ptxcache.Cache("ci"))
    assert report.failed == []
    cli("run", "app.py", PTXCACHE_DIR="ci", PTXCACHE_FROZEN=1, PTXCACHE_ARCH=arch, **variables)


def failures():
    """What `warm` says. The check must say the same."""
    failed = [f"{problem.what}: {problem.why}" for problem in ptxcache.warm("k.jsonl").failed]
    assert [f"{problem.what}: {problem.why}" for problem in ptxcache.warm("k.jsonl", check=True).missing] == failed
    return "\n".join(failed)


def recorded_text():
    text = Path("k.jsonl").read_text()
    files = [base64.b64decode(line["data"]) for line in map(json.loads, text.splitlines()) if "data" in line]
    return text + "".join(zlib.decompress(data).decode() for data in files)


def test_only_what_a_compiler_was_given_is_held():
    write("secrets.yaml.j2", "password: HIDDEN\n")
    write(".env", "TOKEN=HIDDEN\n")
    write("unused.h", "// HIDDEN\n")
    write("k.cu.j2", '{# HIDDEN #}// We include no ".env".\n#if 0\n#include "unused.h"\n#endif\n' + kernel(100))
    code = """
        password = "HIDDEN"
        open("secrets.yaml.j2").read()
        ptxcache.build(open("k.cu.j2").read().partition("#}")[2], include_dirs=".")
        """
    record(code)
    assert "HIDDEN" not in recorded_text() and "secrets" not in recorded_text() and "k.cu.j2" in recorded_text()
    write("secrets.yaml.j2", "password: another\n")
    assert_warms_the_program()


def test_a_lock_file_of_the_project_is_left_alone():
    write("k.lock", "pinned")
    record("ptxcache.build(kernel(100))", name="k")
    assert Path("k.lock").read_text() == "pinned"
    assert not list(Path().glob(".ptxcache*"))


@pytest.mark.parametrize(
    ("old", "new", "sources"),
    [
        ("160\n", "320\n", "kernel(text.strip()), kernel('160 + 1')"),
        ("4", "2", "kernel(f'sizeof(float{text})')"),
        ("", "#define A\n", "text + kernel(100)"),
        ("#define A 1\n", "#define A 2\n", "text + kernel(100), '#define A 1\\n' + kernel(200)"),
        ("#define A 1\n", "#define A 2\n", "text + text + kernel(100)"),
        ("#define A 1\n", "#define A 2", "text + '\\n' + kernel(100)"),
    ],
)
def test_text_whose_place_is_in_doubt_is_not_put_in(old, new, sources):
    write("part.inc", old)
    record(f"text = open('part.inc').read()\nfor each in [{sources}]: ptxcache.build(each)")
    write("part.inc", new)
    assert "part.inc: it has changed" in failures()


def test_of_two_equal_files_either_may_be_the_source():
    for name in ("a.cu", "b.cu"):
        write(name, kernel(100))
    record("for name in ('a.cu', 'b.cu'): ptxcache.build(open(name).read())")
    write("a.cu", kernel(200))
    assert "a.cu: it has changed" in failures()


def test_similar_files_are_each_followed():
    write("a.cu", kernel(100)), write("b.cu", kernel(200))
    record("for text in [open(name).read() for name in ('a.cu', 'b.cu')]: ptxcache.build('// mine\\n' + text)")
    write("a.cu", kernel(300)), write("b.cu", kernel(400))
    assert_warms_the_program()


KERNELS = '''
"""Kernels that set *x = 100."""
TILE = 160
PLAIN = "__global__ void plain(int* x) { *x = 100; }"
TEMPLATE = "__global__ void filled(%s* x) { *x = %d; }" % ("float", TILE)
FORMATTED = f"__global__ void formatted(int* x) {{ x[{TILE}] = 7; }}"
OPTIONS = ["-DUNUSED=1"]
GREETING = "hello there"
STEPS = 12
'''
USES_KERNELS = "from kernels import *\nfor each in PLAIN, TEMPLATE, FORMATTED: ptxcache.build(each, options=OPTIONS)"


def test_an_edited_python_string_fails_and_other_edits_do_not():
    write("kernels.py", KERNELS)
    record(USES_KERNELS)
    edits = {"100; }": "200; }", "%d;": "%d + 1;", "= 7": "= 8", "float": "double", "160": "320", "UNUSED": "OTHER"}
    for old, new in edits.items():
        write("kernels.py", KERNELS.replace(old, new))
        assert "kernels.py: a string or a number" in failures(), old
    os.remove("kernels.py")
    assert "kernels.py: it had a part in a kernel, and is gone" in failures()
    write("kernels.py", KERNELS.replace("hello", "bye").replace("12", "13").replace("Kernels", "Some") + "# more\n")
    assert_warms_the_program()


def test_recording_again_accepts_an_edited_string():
    write("kernels.py", KERNELS)
    record(USES_KERNELS)
    edit("kernels.py", "100; }", "2000; }")
    record(USES_KERNELS)
    assert_warms_the_program()
    edit("kernels.py", "= 7", "= 8")
    assert "kernels.py" in failures()


def test_a_string_that_is_written_to_a_header():
    os.mkdir("inc")
    code = """
        open("inc/v.h", "w").write("#define VALUE 100")
        ptxcache.build("#include <v.h>\\n" + kernel("VALUE"), include_dirs="inc")
        """
    record(code)
    edit("app.py", "100", "200")
    assert "app.py: a string" in failures()


def test_every_damaged_line_is_named():
    record("for value in (100, 200): ptxcache.build(kernel(value))")
    whole = Path("k.jsonl").read_text()
    last = whole.count("\n")
    for text in (whole[:-30], whole.replace("sm_90", "sm_80"), whole.replace('"call"', '"cell"', 1) + "[]\n"):
        write("k.jsonl", text)
        assert "the line is damaged" in failures()
    write("k.jsonl", whole + "=======\n>>>>>>> theirs\n")
    assert [line.split(": ")[0] for line in failures().splitlines()] == [f"k.jsonl:{last + 1}", f"k.jsonl:{last + 2}"]


@pytest.mark.parametrize("gone", ["inc/v.h", "inc", "k.cu"])
def test_a_file_that_is_gone_fails_only_in_a_checkout(gone, monkeypatch):
    define("inc/v.h", 100)
    write("k.cu", "#include <v.h>\n" + kernel("VALUE"))
    record("import pathlib; ptxcache.build(pathlib.Path('k.cu'), include_dirs='inc')")
    os.rename(gone, "renamed")
    assert gone in failures() and "is gone from this checkout" in failures()
    os.mkdir("../bare")
    shutil.copy("k.jsonl", "../bare")
    monkeypatch.chdir("../bare")
    assert failures() == ""


def test_a_source_file_under_another_name_is_followed():
    write("k.cu", kernel(100))
    record("import pathlib; ptxcache.build(pathlib.Path('k.cu'), name='shown.cu')")
    write("k.cu", kernel(200))
    assert_warms_the_program()


@pytest.mark.parametrize("folder", ["inc", "../inc", "env/site-packages/mine/include"])
def test_a_header_that_only_another_target_includes(folder, monkeypatch):
    write(f"{folder}/v.h", '#if __CUDA_ARCH__ < 900\n#include "older.h"\n#else\n#define VALUE 100\n#endif\n')
    define(f"{folder}/older.h", 200)
    record(f"ptxcache.build('#include <v.h>\\n' + kernel('VALUE'), include_dirs={folder!r})")
    monkeypatch.syspath_prepend("env/site-packages")
    assert_warms_the_program("sm_80")
    shutil.rmtree(folder)
    os.remove("app.py")
    (problem,) = ptxcache.warm("k.jsonl", arch="sm_80").failed
    assert "older.h" in problem.why


def test_a_damaged_file_in_an_older_recording_is_named():
    shutil.copy(REPOSITORY / "tests/formats/v3/text.jsonl", "k.jsonl")
    edit("k.jsonl", "eJyLj0/PyU9K", "eJyLj0/AAAAA")
    assert "k.jsonl:3: the line is damaged" in failures()


def test_a_python_string_that_reaches_a_caught_nvrtc():
    pytest.importorskip("cuda.bindings")
    code = """
        from cuda.bindings import nvrtc
        _, program = nvrtc.nvrtcCreateProgram(b"__global__ void c(int* y) { y[0] = 100; }", b"c.cu", 0, [], [])
        nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"])
        """
    record(code, "--with", "nvrtc")
    assert failures() == ""
    edit("app.py", "100", "200")
    assert "app.py: a string" in failures()
