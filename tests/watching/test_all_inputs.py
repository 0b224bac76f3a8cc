"""Whatever a compiler touches counts: other files than headers, programs, variables and the clock."""

import os
import shutil
import sys
import textwrap
import time
from pathlib import Path

import pytest
from support import (
    KERNELS,
    LIBRARY,
    STORES_VALUE,
    cli,
    compiled,
    define,
    execute,
    kernel,
    launched,
    needs,
    python,
    tool,
    write,
)

import ptxcache

pytestmark = [pytest.mark.lean_headers, needs("nvcc")]


def script(path, text):
    write(path, f"#!/bin/sh\n{text}\n").chmod(0o755)


def status_of_the_program(*options, **variables):
    """Built through the launcher, and then by plain g++."""
    statuses = []
    for launcher in ([sys.executable, "-m", "ptxcache", "nvcc"], []):
        execute([*launcher, "g++", "-c", "m.cpp", *options], **variables)
        execute(["g++", "m.o", "-o", "m"])
        statuses.append(execute(["./m"], status=None).returncode)
    assert statuses[0] == statuses[1]
    return statuses[0]


def private_toolkit():
    """A toolkit of links, with its own nvcc and profile. Gives its `bin`."""
    real = Path(tool("nvcc").fields["homes"][0]).parent
    Path("cuda/bin").mkdir(parents=True)
    for part in (*real.iterdir(), *(real / "bin").iterdir()):
        if part.name in ("nvcc", "nvcc.profile"):
            shutil.copy(part, "cuda/bin")
        elif part.name != "bin":
            Path("cuda", part.relative_to(real)).symlink_to(part)
    return Path("cuda/bin").absolute()


def with_own_system_folder(code, **variables):
    """Runs `code` where /usr/local/include is the folder `local`."""
    if execute(["unshare", "-rm", "true"], status=None).returncode:
        pytest.skip("needs a mount namespace")
    os.makedirs("local", exist_ok=True)
    write("program.py", "from support import *\n" + textwrap.dedent(code))
    mounted = ["unshare", "-rm", "sh", "-c", 'mount --bind local /usr/local/include && exec "$@"', "sh"]
    path = os.pathsep.join([str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH", "")])
    return execute([*mounted, sys.executable, "program.py"], PYTHONPATH=path, **variables).stdout


@pytest.mark.parametrize("directive", ['.include \\"n.s\\"', 'n: .incbin \\"n.bin\\"'])
def test_what_the_assembler_reads(directive):
    write("m.cpp", f'asm(".data\\n{directive}\\n.text"); extern "C" char n; int main() {{ return n; }}')
    for value in (11, 22, 11):
        write("n.s", f"n: .byte {value}\n"), write("n.bin", bytes([value]))
        assert status_of_the_program() == value
    assert ptxcache.Cache().stats().hits == 1


def test_an_embedded_files_line_ends_count():
    write("m.cpp", 'asm(".data\\nn: .incbin \\"n.h\\"\\n.text"); extern "C" char n; int main() { return n; }')
    for text in (b"\n", b"\r\n"):
        write("n.h", text)
        assert status_of_the_program() == text[0]


def test_an_assembler_that_appears_on_path_and_changes():
    write(
        "m.cpp",
        'asm(".data\\n.ifndef N\\nN=1\\n.endif\\nn: .byte N\\n.text"); extern "C" char n; int main() { return n; }',
    )
    path = f"{os.path.abspath('bin')}:{os.environ['PATH']}"
    assert status_of_the_program(PATH=path) == 1
    for value in (11, 22):
        script("bin/as", f'exec {shutil.which("as")} --defsym N={value} "$@"')
        assert status_of_the_program(PATH=path) == value
    assert status_of_the_program(PATH=f"/nowhere:{os.environ['PATH']}") == 1 and ptxcache.Cache().stats().hits == 1


def test_a_precompiled_header_of_gccs():
    write("m.cpp", "int main() { return VALUE; }"), write("inc/all.h", '#include "v.h"')
    for value in (11, 22):
        define("inc/v.h", value)
        execute(["g++", "-x", "c++-header", "inc/all.h", "-o", "all.h.gch"])
        define("inc/v.h", 0)
        assert status_of_the_program("-Iinc", "-include", "all.h") == value


def test_copies_under_pragma_once():
    write("m.cpp", 'int main() { int n = 0;\n#include "a.h"\n#include "b.h"\nreturn n; }')
    for second, expected in ((1000, 1), (2000, 2)):
        os.utime(write("a.h", "#pragma once\nn++;\n"), (1000, 1000))
        os.utime(write("b.h", "#pragma once\nn++;\n"), (second, second))
        assert status_of_the_program() == expected


@pytest.mark.parametrize("spelled", [os.path.abspath, str])
def test_a_response_file(spelled):
    options = ["-Xcompiler", f"@{spelled('flags')}"]
    for value in (100, 200):
        write("flags", f"-DVALUE={value}")
        assert [compiled(STORES_VALUE, options=options) for _ in range(2)] == [(value, False), (value, True)]


def test_nvccs_profile_and_a_links_assembler(monkeypatch):
    folder = private_toolkit()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    profile = (folder / "nvcc.profile").read_text()
    for value in (100, 200):
        write(folder / "nvcc.profile", f"{profile}\nINCLUDES += -DVALUE={value} $(_SPACE_)\n")
        assert compiled(STORES_VALUE) == (value, False)
    ptx = [ptxcache.compile_to_ptx(source) for source in (LIBRARY, KERNELS)]
    before = ptxcache.link_modules(ptx).image
    ptxas = os.path.realpath(folder / "ptxas")
    (folder / "ptxas").unlink()
    script(folder / "ptxas", f'exec {ptxas} -O0 "$@"')
    assert ptxcache.link_modules(ptx).image != before


def test_the_same_toolkit_in_another_place_hits():
    real = tool("nvcc").fields["homes"][0]
    assert compiled(kernel(100), nvcc=f"{real}/nvcc") == (100, False)
    assert compiled(kernel(100), nvcc=private_toolkit() / "nvcc") == (100, True)


@needs("nvrtc")
def test_a_variable_that_nvrtc_reads_as_it_is_loaded(monkeypatch):
    def ptx():
        return ptxcache.compile_source(kernel(100), output="ptx", backend="nvrtc", verbatim=True).data

    before = ptx()
    monkeypatch.setenv("NV_NVVM_VERSION", "nvvm-latest")
    fresh = python(
        "print(ptxcache.compile_source(kernel(100), output='ptx', backend='nvrtc', verbatim=True, cache=False).data)"
    )
    assert str(ptx()) == fresh.stdout.strip() != str(before)


@pytest.mark.parametrize(
    "use", ["sizeof(JOIN(__TI, ME__))", "sizeof(TEXT(JOIN(__DA, TE__)))", "sizeof(JOIN(_, JOIN(_TIME, __)))"]
)
def test_a_pasted_clock(backend, use, cache):
    macros = "#define JOIN2(a, b) a##b\n#define JOIN(a, b) JOIN2(a, b)\n#define TEXT2(a) #a\n#define TEXT(a) TEXT2(a)\n"
    compiled(macros + kernel(f"100 + {use}"))
    assert cache.stats().uncached_reasons == {"volatile": 1}
    assert [compiled("#if 0\n__TIME__\n#endif\n" + kernel(100))[1] for _ in range(2)] == [False, True]


@pytest.mark.parametrize("wrapper", ["empty environment", "static", "pipe"])
def test_what_cannot_be_watched_is_returned_counted_and_not_stored(wrapper, cache):
    real = tool("nvcc").path
    if wrapper == "static":
        write("w.c", f'#include <unistd.h>\nint main(int n, char** words) {{ execv(words[0] = "{real}", words); }}')
        os.mkdir("bin")
        execute(["gcc", "-static", "w.c", "-o", "bin/nvcc"])
    elif wrapper == "pipe":
        script("bin/nvcc", f'exec {real} $(echo -w | cat /dev/stdin) "$@"')
    else:
        script("bin/nvcc", f'exec env -i PATH="$PATH" {real} "$@"')
    assert [compiled(kernel(100), nvcc="bin/nvcc") for _ in range(2)] == [(100, False)] * 2
    assert cache.stats().uncached_reasons == {"unwatched": 2} and "could not be watched" in cli("explain").stdout


def test_a_running_process_sees_a_new_nvcc_and_its_variables(monkeypatch):
    os.mkdir("bin")
    source = "#ifndef VALUE\n#define VALUE 100\n#endif\n" + STORES_VALUE
    real = tool("nvcc").path
    monkeypatch.setenv("PATH", f"{os.path.abspath('bin')}:{os.environ['PATH']}")
    time.sleep(2.1)  # so that signatures are trusted
    assert [compiled(source) for _ in range(3)] == [(100, False), (100, True), (100, True)]
    script("bin/nvcc", f'exec {real} -DVALUE=${{CHOSEN:-200}} "$@"')
    assert compiled(source) == (200, False)
    time.sleep(2.1)
    assert [compiled(source) for _ in range(2)] == [(200, True)] * 2
    monkeypatch.setenv("CHOSEN", "300")
    assert compiled(source) == (300, False)


def test_a_running_process_sees_an_upgraded_package(backend):
    theirs = {"backend": backend, "verbatim": True, "options": ["-Isite-packages/lib"]}
    write("site-packages/lib/cuda_runtime.h", "") if backend == "nvrtc" else None  # that makes it no toolkit
    source = "#include <sub/v.h>\n" + STORES_VALUE
    define("site-packages/lib/sub/v.h", 100)
    time.sleep(2.1)
    assert [compiled(source, **theirs) for _ in range(3)] == [(100, False), (100, True), (100, True)]
    define("site-packages/lib/sub/v.h", 200)
    assert compiled(source, **theirs) == (200, False)


def test_a_system_header_that_is_shadowed_or_upgraded():
    code = """
        source = "#include <sysexits.h>\\n" + kernel("100 + EX_USAGE")
        frozen = ptxcache.Cache(frozen=True)
        time.sleep(2.1)
        assert [compiled(source), compiled(source), compiled(source)] == [(164, False), (164, True), (164, True)]
        for value in (11, 22):
            write("local/sysexits.h", f"#define EX_USAGE {value}")
            with pytest.raises(ptxcache.CacheMissError, match="sysexits.h"):
                compiled(source, cache=frozen)
            assert [compiled(source), compiled(source, cache=frozen)] == [(100 + value, False), (100 + value, True)]
        os.unlink("local/sysexits.h")
        print(compiled(source, cache=frozen)[1])  # a header that is absent is not compared
        """
    assert with_own_system_folder(code) == "True\n"


def test_a_frozen_machine_gets_no_object_for_another_cpu():
    write("k.cu", kernel(1))
    command = [sys.executable, "-m", "ptxcache", "nvcc", "-c", "k.cu"]
    execute(command), execute(command, PTXCACHE_FROZEN=1)
    assert "it is for the CPU" in execute(["setarch", "linux32", *command], status=1, PTXCACHE_FROZEN=1).stderr


def test_a_header_that_was_written_a_moment_ago_is_stored(backend):
    for value in range(100, 104):
        define("inc/v.h", value)
        results = [compiled('#include "v.h"\n' + STORES_VALUE, include_dirs=["inc"]) for _ in range(2)]
        assert results == [(value, False), (value, True)]


def test_only_the_source_sees_the_headers_beside_it():
    define("src/config.h", 100), define("inc/config.h", 200), write("lib/lib.h", '#include "config.h"')
    assert compiled(write("src/k.cu", "#include <lib.h>\n" + STORES_VALUE), include_dirs=["lib", "inc"]) == (200, False)


def test_a_new_root_behind_an_include_next():
    write("first/sysexits.h", "#include_next <sysexits.h>"), write("second/sysexits.h", "#define EX_USAGE 11")
    write("m.cpp", "#include <sysexits.h>\nint main() { return EX_USAGE; }")
    assert [status_of_the_program("-Ifirst"), status_of_the_program("-Ifirst", "-Isecond")] == [64, 11]


def test_a_root_that_gcc_skipped_as_its_own():
    define("bundled/v.h", 11), define("opt/v.h", 22), write("m.cpp", "#include <v.h>\nint main() { return VALUE; }")
    assert [status_of_the_program(f"-I{first}", "-Ibundled") for first in ("/usr/include", "opt")] == [11, 22]


def test_a_folder_of_links_that_is_pointed_at_another_release():
    write("m.cpp", "#include <lib.h>\nint main() { return VALUE; }"), os.makedirs("a/long/way/to/the/view")
    for value in (11, 22):
        write(f"{value}/lib.h", '#include "v.h"'), define(f"{value}/v.h", value)
        execute(["ln", "-sf", os.path.abspath(f"{value}/lib.h"), "a/long/way/to/the/view"])
        assert status_of_the_program("-isystem", os.path.abspath("a/long/way/to/the/view")) == value


@pytest.mark.parametrize("folder", ['$(dirname "$0")', "$(readlink -f {}/current)", "$(cd -P {}/current && pwd)"])
def test_a_wrapper_that_works_out_where_its_files_are(folder):
    write("m.cpp", "int main() { return VALUE; }")
    for value in (11, 22):
        define(f"{value}/v.h", value)
        execute(["ln", "-sfn", value, "current"])
        place = os.path.abspath(str(value) if "$0" in folder else "bin")
        script(f"{place}/g++", f'exec {shutil.which("g++")} -include "{folder.format(os.getcwd())}/v.h" "$@"')
        execute([sys.executable, "-m", "ptxcache", "nvcc", f"{place}/g++", "-c", "m.cpp"])
        execute(["g++", "m.o", "-o", "m"]), execute(["./m"], status=value)


@needs("nvrtc")
def test_a_precompiled_header_does_not_outlive_a_link_to_a_header_that_was_read():
    write("inc/a.h", "#pragma once\n#include <cuda_fp16.h>\n#define VALUE 100"), Path("inc/b.h").symlink_to("a.h")
    write("inc/other.h", "#undef VALUE\n#define VALUE 200")

    def value(number):
        source = '#include "a.h"\n#include "b.h"\n' + kernel(f"VALUE + {number}")
        return compiled(source, include_dirs=["inc"], backend="nvrtc")[0] - number

    assert list(map(value, range(3))) == [100] * 3
    execute(["ln", "-sf", "other.h", "inc/b.h"])
    assert value(3) == 200


def test_a_frozen_machine_needs_neither_the_toolkit_nor_the_times_of_files():
    os.symlink(tool("nvcc").include_roots[0], "toolkit")
    for name in "ab":
        os.utime(write(f"inc/{name}.h", "#pragma once\n"), (1000, 1000))
    call = {"source": '#include "a.h"\n#include "b.h"\n' + kernel(100), "options": "-Iinc -Itoolkit -isystem toolkit"}
    compiled(**call)
    os.unlink("toolkit"), os.utime("inc/a.h")
    assert compiled(**call, cache=ptxcache.Cache(frozen=True)) == (100, True)


def test_a_file_that_a_line_directive_names():
    write("a.cpp", '#line 1 "k.tpl"\nasm(".incbin \\"k.tpl\\"");')
    write("k.cu", '#line 1 "k.tpl"\n__global__ void k(int* x) { *x = 1; }')
    for text in ("first\n", "second\n"):
        write("k.tpl", text)
        assert not launched("g++", "-c", "a.cpp") and not launched("nvcc", "-ptx", "-lineinfo", "-src-in-ptx", "k.cu")


def test_a_copy_under_pragma_once_that_gets_other_line_ends():
    text = "#pragma once\n#ifdef SEEN\nint twice;\n#endif\n#define SEEN\n"
    write("a.cpp", '#include "a/h.h"\n#include "b/h.h"')
    for ending in ("\n", "\r\n"):
        write("a/h.h", text), write("b/h.h", "").write_bytes(text.replace("\n", ending).encode())
        os.utime("a/h.h", (1e9, 1e9)), os.utime("b/h.h", (1e9, 1e9))
        assert not launched("g++", "-c", "a.cpp")


def test_gccs_specs_on_the_library_path():
    write("a.cpp", "#ifdef MORE\nint more;\n#endif")
    write("lib/specs", execute(["g++", "-dumpspecs"]).stdout.replace("*cpp:\n", "*cpp:\n-DMORE "))
    assert not launched("g++", "-c", "a.cpp") and not launched("g++", "-c", "a.cpp", LIBRARY_PATH="lib")
