"""Never stale, and no needless rebuild: judged by the code that comes out."""

import os
import random
import shutil
import sys
import threading
import time
from pathlib import Path

import pytest
from support import (
    KERNELS,
    LIBRARY,
    STORES_VALUE,
    TOOLKIT_HEADER,
    bare_python,
    compiled,
    define,
    execute,
    kernel,
    last_reason,
    needs,
    nvcc_wrapper,
    python,
    store_of,
    tool,
    value_in,
    wait_until,
    write,
)

import ptxcache

pytestmark = [pytest.mark.lean_headers, pytest.mark.any_compiler]

INCLUDES = '#include "v.h"\n' + STORES_VALUE


def test_source_option_boundary_and_target(backend):
    source = "#ifndef B\n#define B 0\n#endif\n#define VALUE (A) + B\n" + STORES_VALUE
    assert compiled(source, options=["-DA=100"]) == (100, False)
    assert compiled(source.replace("+ B", "+ 1"), options=["-DA=100"]) == (101, False)
    assert compiled(source, options=["-DA=200"]) == (200, False)
    assert last_reason() == "option `-DA=200` was `-DA=100`"
    source = source.replace("#define VALUE (A)", "#define DB B2\n#define VALUE 300 + sizeof(S(A))")
    source = "#define T(x) #x\n#define S(x) T(x)\n" + source
    assert compiled(source, options=["-DA=1", "-DB=2"]) == (304, False)
    assert compiled(source, options=["-DA=1 -DB=2"]) == (308, False)
    assert [compiled(kernel("__CUDA_ARCH__" + "\n#ifndef __CUDA_ARCH__\n#endif\n"), arch=a)[0] for a in (80, 90)] == [
        800,
        900,
    ]
    assert last_reason() == "target sm_90 was sm_80"


@pytest.mark.parametrize("variable", ["NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"])
def test_flags_from_the_environment(backend, monkeypatch, variable):
    for value in (100, 200):
        monkeypatch.setenv(variable, f"-DVALUE={value}")
        assert compiled(STORES_VALUE) == (value, False)


def test_cpath_and_options_files(backend, monkeypatch):
    for value in (100, 200):
        monkeypatch.setenv("CPATH", str(define(f"inc{value}/v.h", value).parent))
        assert compiled(INCLUDES) == (value, False)
    for value in (300, 400):
        write("flags", f"-DVALUE={value}")
        assert compiled(STORES_VALUE, options="--options-file flags") == (value, False)


@needs("nvcc")
def test_another_nvcc(monkeypatch):
    monkeypatch.setenv("PTXCACHE_BACKEND", "nvcc")
    paths = [nvcc_wrapper(f"bin{value}", flags=f"-DVALUE={value}") for value in (100, 200)]
    for path, expected in zip(paths * 2, [(100, False), (200, False), (100, True), (200, True)], strict=True):
        monkeypatch.setenv("PATH", path)
        assert compiled(STORES_VALUE) == expected
    assert last_reason().endswith("/nvcc` changed")


@needs("nvcc")
def test_nvcc_replaced_in_place():
    code = "a = ptxcache.compile_source(kernel('VALUE'), output='ptx'); print(a.data.decode())"
    for value in (100, 200):
        path = nvcc_wrapper("bin", flags=f"-DVALUE={value}")
        assert value_in(python(code, PATH=path, PTXCACHE_BACKEND="nvcc").stdout.encode()) == value


@needs("nvrtc")
def test_another_nvrtc(cu12_python, monkeypatch):
    monkeypatch.setenv("PTXCACHE_BACKEND", "nvrtc")
    source = kernel("100 * __CUDACC_VER_MAJOR__")
    code = f"print(ptxcache.compile_to_ptx({source!r}).decode())"
    assert value_in(python(code, cu12_python, PYTHONPATH=None).stdout.encode()) == 1200
    assert compiled(source) == (1300, False)
    assert last_reason().startswith("NVRTC 12.") and " became 13." in last_reason()


@needs("nvrtc", "nvcc")
def test_a_backend_asked_for_by_name():
    source = "#ifdef __CUDACC_RTC__\n#define VALUE 100\n#else\n#define VALUE 200\n#endif\n" + STORES_VALUE
    results = [compiled(source, backend=name) for name in ("nvrtc", "nvcc", "nvrtc", "nvcc")]
    assert results == [(100, False), (200, False), (100, True), (200, True)]


def test_link_inputs_and_libraries(backend):
    user = ptxcache.compile_to_ptx(KERNELS)
    for name in ("first", "second"):
        library = ptxcache.compile_source(LIBRARY.replace("negate", name), relocatable=True)
        assert name in ptxcache.link_modules([user, library]).kernels
        write("library.cubin", library.data)
        assert name in ptxcache.build(KERNELS, libraries=["library.cubin"]).kernels


@needs("nvcc")
def test_a_toolkit_library(monkeypatch):
    cache = ptxcache.Cache()
    monkeypatch.setattr(tool("nvlink", store_of(cache).memo), "library_dirs", [os.getcwd()])
    for name in ("first", "second"):
        write("l.cu", LIBRARY.replace("negate", name))
        execute([tool("nvcc").path, "-lib", "-rdc=true", "-arch=sm_90", "l.cu", "-o", "libtwice.a"])
        assert name in ptxcache.build(KERNELS, libraries=["twice"], backend="nvcc", cache=cache).kernels


@pytest.mark.parametrize(
    ("prefix", "keywords"),
    [
        ('#include "outer.h"', {"include_dirs": ["inc"]}),
        ('#define NAME "sub/v.h"\n#include NAME', {"include_dirs": ["inc"]}),
        ("#define S(x) #x\n#include S(sub/v.h)", {"include_dirs": ["inc"]}),
        ("#include NAME", {"options": ["-DNAME=<v.h>", "-Iinc/sub"]}),
        ("  #  /* why not */ incl\\\nude <v.h>", {"options": "-isystem inc/sub"}),
        ("", {"options": ["--pre-include", "inc/sub/v.h"]}),
        ("", {"options": "-include outer.h -I inc"}),
        ("#include <v.h>", {"options": ["-Xcompiler", "-Iinc/sub"]}),
        ('#include "m.h"', {"headers": {"m.h": "#include <sub/v.h>"}, "options": ["--include-path=inc"]}),
        ('#include "../sub/v.h"', {"include_dirs": ["inc/sub"]}),
        ('#include "{}/inc/sub/v.h"', {}),
    ],
)
def test_a_header_edit_however_it_is_reached(backend, prefix, keywords):
    write("inc/outer.h", '#include "sub/v.h"')
    source = f"{prefix.replace('{}', os.getcwd())}\n{STORES_VALUE}"
    before = define("inc/sub/v.h", 100).stat()
    assert [compiled(source, **keywords) for _ in range(2)] == [(100, False), (100, True)]
    os.utime(define("inc/sub/v.h", 200), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compiled(source, **keywords) == (200, False)
    assert last_reason().endswith("v.h` changed")
    define("inc/sub/v.h", 100)
    assert compiled(source, **keywords) == (100, True)


def test_edits_to_settled_headers_whose_signatures_are_remembered(backend):
    """Past two seconds, digests are remembered in the process and, for many files, on disk."""
    for index in range(8):
        write(f"inc/{index}.h", f"// {index}")
    source = "".join(f'#include "{index}.h"\n' for index in range(8)) + INCLUDES + TOOLKIT_HEADER
    before = define("inc/v.h", 100).stat()
    time.sleep(2.1)
    assert [compiled(source, include_dirs=["inc"]) for _ in range(2)] == [(100, False), (100, True)]
    os.utime(define("inc/v.h", 200), ns=(before.st_atime_ns, before.st_mtime_ns))
    code = f"print(ptxcache.compile_to_ptx({source!r}, include_dirs=['inc']).decode())"
    assert value_in(python(code).stdout.encode()) == 200
    write("inc/math_constants.h", "#error shadowed")
    with pytest.raises(ptxcache.CompileError, match="shadowed"):
        compiled(source, include_dirs=["inc"])


def test_headers_are_still_listed_after_a_compile_that_died_inside_one(backend):
    for text in ("#error stop", '#include "absent.h"', "oops;" * 500):
        write("inc/v.h", text)
        with pytest.raises(ptxcache.CompileError):
            compiled(INCLUDES, include_dirs=["inc"])
        define("inc/v.h", value := 100 + len(text))
        assert [compiled(INCLUDES, include_dirs=["inc"]) for _ in range(2)] == [(value, False), (value, True)]


@pytest.mark.parametrize("spelling", ['"../common/v.h"', "S(../common/v.h)"])
def test_another_checkout_never_hits_on_this_ones_header(backend, spelling):
    for value in (100, 200):
        define(f"{value}/common/v.h", value)
        write(f"{value}/inc/lib.h", f"#define S(x) #x\n#define H {spelling}\n#include H")
    for value in (100, 200):
        assert compiled("#include <lib.h>\n" + STORES_VALUE, options=["-isystem", f"{value}/inc"]) == (value, False)


@pytest.mark.parametrize("folder", ['a"b', "a\\b"])
def test_a_path_that_the_compiler_lists_wrongly(backend, folder):
    for value in (100, 200):
        define(f"{folder}/v.h", value)
        assert compiled(INCLUDES, include_dirs=[folder]) == (value, False)


def test_a_directory_that_is_also_a_system_one(backend):
    define("a/v.h", 100)
    assert compiled(INCLUDES, options="-Ia -Ib -isystem a") == (100, False)
    define("b/v.h", 200)
    assert compiled(INCLUDES, options="-Ia -Ib -isystem a")[0] == (200 if backend == "nvcc" else 100)


def test_files_that_only_a_line_directive_names_are_no_headers(backend):
    source = f'#line 7 "{write("generator.py", "")}"\n#line 1 "/nowhere/x.cu"\n' + kernel(100)
    assert compiled(source) == (100, False)
    Path("generator.py").unlink()
    assert compiled(source) == (100, True)


@needs("nvrtc")
def test_production_needs_no_toolkit_directory_that_ci_had_on_its_path(monkeypatch):
    source = "#include <cuda_fp16.h>\n" + kernel(100)
    monkeypatch.setenv("CPATH", tool("nvrtc").include_roots[1])
    compiled(source)
    monkeypatch.delenv("CPATH")
    assert compiled(source, cache=ptxcache.Cache(frozen=True)) == (100, True)


def test_in_memory_header(backend):
    for value in (100, 200):
        assert compiled(INCLUDES, headers={"v.h": f"#define VALUE {value}"}) == (value, False)
    assert last_reason() == "in-memory header `v.h` changed"


@pytest.mark.parametrize(("link", "target"), [("inc", "{}"), ("inc/v.h", "../{}/v.h")])
def test_a_retargeted_symlink(backend, link, target):
    Path(link).parent.mkdir(exist_ok=True)
    define("100/v.h", 100), define("200/v.h", 200)
    for value in (100, 200):
        Path(link).unlink(missing_ok=True)
        Path(link).symlink_to(target.format(value))
        assert compiled(INCLUDES, include_dirs=["inc"]) == (value, False)


@pytest.mark.parametrize("line", ['#include "v.h"', '#define N "v.h"\n#include N'])
def test_a_new_header_that_shadows_an_old_one(backend, line):
    write("b/sub/outer.h", line)
    define("c/v.h", 100)
    source, keywords = '#include "sub/outer.h"\n' + STORES_VALUE, {"include_dirs": ["a", "b", "c", "d"]}
    assert compiled(source, **keywords) == (100, False)
    if "N" not in line:
        define("d/v.h", 999), write("a/unrelated.h", "")
        assert compiled(source, **keywords) == (100, True)
    for value, path in ((200, "b/v.h"), (300, "a/v.h"), (400, "b/sub/v.h")):
        define(path, value)
        assert compiled(source, **keywords) == (value, False)
    assert "is new on the include path" in last_reason()
    Path("b/sub/v.h").unlink()
    assert compiled(source, **keywords) == (300, True)


@pytest.mark.parametrize(
    "test", ['#if __has_include("opt.h")', "#if __has_include ( <opt.h> )", '#define N "opt.h"\n#if __has_include(N)']
)
def test_a_has_include_that_flips(backend, test):
    write("inc/v.h", f"{test}\n#define VALUE 200\n#else\n#define VALUE 100\n#endif")
    assert compiled(INCLUDES, include_dirs=["inc"]) == (100, False)
    write("inc/opt.h", "")
    assert compiled(INCLUDES, include_dirs=["inc"]) == (200, False)
    Path("inc/opt.h").unlink()
    assert compiled(INCLUDES, include_dirs=["inc"]) == (100, True)


def test_a_header_skipped_as_a_copy_of_another_still_counts(backend):
    write("inc/a.h", "#pragma once\n#define VALUE 100")
    Path("inc/b.h").symlink_to("a.h")
    source = '#include "a.h"\n#include "b.h"\n' + STORES_VALUE
    assert compiled(source, include_dirs=["inc"]) == (100, False)
    Path("inc/b.h").unlink()
    write("inc/b.h", "#undef VALUE\n#define VALUE 200")
    assert compiled(source, include_dirs=["inc"]) == (200, False)


@pytest.mark.whole_headers
@pytest.mark.parametrize("line", ['#include "v.h"', '#define N "v.h"\n#include N'])
def test_an_edit_during_the_compile(backend, line, cache):
    """The header is read at once; CUB then keeps the compiler busy while the header changes."""
    header = define("inc/v.h", 100)
    os.utime(header, (0, time.time()))
    slow_at_first = "#if VALUE == 100\n#undef VALUE\n#undef N\n#include <cub/block/block_reduce.cuh>\n#endif\n"
    source = f"{line}\nenum {{ kept = VALUE }};\n" + slow_at_first + kernel("kept")
    compiled(kernel(100))
    results = []
    thread = threading.Thread(target=lambda: results.append(compiled(source, include_dirs=["inc"])))
    thread.start()
    wait_until(lambda: cache.stats().misses == 2)
    time.sleep(0.7)
    define(header, 200)
    thread.join()
    assert results[0][0] in (100, 200)
    assert compiled(source, include_dirs=["inc"])[0] == 200


@needs("nvcc")
@pytest.mark.parametrize("edited", ["b/v.h", "a/v.h"])
def test_an_edit_at_the_last_moment_is_not_stored(cache, monkeypatch, edited):
    define("b/v.h", 100), write("a/other.h", "")
    monkeypatch.setenv("PATH", nvcc_wrapper("bin", after=f"echo '#define VALUE 200' > '{os.getcwd()}/{edited}'"))
    assert compiled(INCLUDES, include_dirs=["a", "b"], backend="nvcc") == (100, False)
    assert cache.entries() == [] and cache.stats().uncached_reasons == {"changed": 1}


@needs("nvrtc")
def test_a_precompiled_header_never_outlives_an_edit():
    """In a process of its own, so that one worker with no history does all the compiles."""
    done = python(
        """
        import glob, pathlib, tempfile
        from ptxcache.toolchain.workers import pool
        def build(n, **keywords):
            source = '#include "v.h"\\n' + kernel(f"VALUE + {n}")
            print(ptxcache.compile_to_ptx(source, include_dirs=["a", "b"], **keywords).decode(), "====")
        def define(path, value):
            pathlib.Path(path).parent.mkdir(exist_ok=True)
            pathlib.Path(path).write_text(f"#include <cuda_fp16.h>\\n#define VALUE {value}")
        define("b/v.h", 100); build(1); build(2)
        assert glob.glob(pool.current.idle[-1].scratch + "/pch/*") + glob.glob(ptxcache.Cache().directory + "/*/pch/*")
        define("b/v.h", 200); build(3); build(2); build(4)
        define("a/v.h", 300); build(5); build(4)
        """,
        PTXCACHE_BACKEND="nvrtc",
    )
    assert [value_in(ptx.encode()) for ptx in done.stdout.split("====")[:-1]] == [101, 102, 203, 202, 204, 305, 304]


@needs("nvrtc")
@pytest.mark.parametrize("options", ["", "-lineinfo", "-G"])
def test_a_precompiled_header_changes_no_output(options):
    from ptxcache.toolchain.workers import pool

    def build(index):
        source = "\n" * index + "#include <cuda_fp16.h>\n__global__ void k(half* x) { *x = float(*x) + __LINE__; }"
        made = ptxcache.compile_source(source, name=f"{index}.cu", options=options, backend="nvrtc", cache=False)
        return made.data

    pool.shutdown()
    through_pch = [build(index) for index in range(3)][-1]
    pool.shutdown()
    assert through_pch == build(2)


@pytest.mark.parametrize("macro", ["__DATE__", "__TIME__"])
def test_the_clock_is_not_cached(backend, macro, cache):
    write("inc/v.h", f"#define VALUE 100 + sizeof({macro})")
    assert [compiled(INCLUDES, include_dirs=["inc"])[1] for _ in range(2)] == [False, False]
    assert [ptxcache.build([INCLUDES, LIBRARY], include_dirs=["inc"]).hit for _ in range(2)] == [False, False]
    assert cache.stats().uncached_reasons == {"volatile": 4}
    assert [compiled(f"// no {macro} here\n" + kernel(100))[1] for _ in range(2)] == [False, True]


def test_build_sees_a_header_edit(backend):
    for name, hit in (("first", False), ("second", False), ("first", True)):
        write("inc/n.h", f"#define negate {name}")
        module = ptxcache.build([KERNELS, '#include "n.h"' + LIBRARY], include_dirs=["inc"])
        assert (module.kernels, module.hit) == (sorted([name, "scale"]), hit)


@needs("nvrtc")
def test_a_toolkit_header(tmp_path):
    from ptxcache.toolchain import nvrtc

    own = shutil.copytree(nvrtc.HEADERS, tmp_path / "toolkit")
    code = f"""
        ptxcache.toolchain.nvrtc.HEADERS = {str(own)!r}
        print(ptxcache.compile_to_ptx("#include <float.h>\\n" + kernel("VALUE"), backend="nvrtc").decode())
        """
    for value in (100, 200):
        define(own / "float.h", value)
        assert value_in(python(code).stdout.encode()) == value


def test_no_rebuild_for_where_and_when(backend, tmp_path):
    write("one/src/k.cu", TOOLKIT_HEADER + '#include "../shared.h"\n' + STORES_VALUE)
    write("one/shared.h", "#include <v.h>"), define("one/inc/v.h", 100), write("one/pre.h", "")
    code = """
        import pathlib, os
        root = os.environ["ROOT"]
        print(ptxcache.compile_source(pathlib.Path(root, "src/k.cu"), options=f"-I{root}/inc -include {root}/pre.h").hit)
        """
    assert python(code, ROOT="one").stdout == "False\n"
    Path("one/inc/v.h").touch()
    assert python(code, ROOT="one").stdout == "True\n"
    shutil.move("one", "two")
    shutil.copytree(tmp_path / "cache", tmp_path / "copy", copy_function=shutil.copy)
    assert python(code, ROOT=".", cwd="two", PTXCACHE_DIR=tmp_path / "copy").stdout == "True\n"
    # Another environment, with the same toolchain under other paths.
    other = bare_python("other")["interpreter"]
    site = next(Path("other").glob("lib/*/site-packages"))
    for folder in sys.path:
        for package in ("cuda", "nvidia"):
            if Path(folder, package).is_dir() and not (site / package).exists():
                (site / package).symlink_to(Path(folder, package))
    assert python(code, other, ROOT="two").stdout == "True\n"


def test_random_changes_always_match_an_uncached_build(backend):
    chance = random.Random(7)
    root, folders, extra = Path("p0"), ["a", "b", "c"], 0
    places = [f"{folder}/{name}" for folder in ("a", "b", "src") for name in ("x.h", "sub/x.h", "sub/y.h", "opt.h")]

    def put(place):
        macro = place.rpartition("/")[2][0].upper()
        includes = '#include "x.h"\n' if macro == "Y" else ""
        write(
            root / place,
            f"{includes}#ifndef {macro}\n#define {macro} {chance.randrange(1, 4) * (10 if macro == 'Y' else 1)}\n#endif\n",
        )

    put("c/x.h"), put("c/sub/y.h")
    probe = '#include "sub/y.h"\n#if __has_include(<opt.h>)\n#define BASE 2000\n#else\n#define BASE 1000\n#endif\n'
    write(root / "src/k.cu", probe + kernel("BASE + X + Y + EXTRA"))
    hits = 0
    for step in range(60 if backend == "nvrtc" else 24):
        action, place = chance.choice("eeeddmos"), chance.choice(places)
        if action == "e":
            put(place)
        elif action == "d":
            (root / place).unlink(missing_ok=True)
        elif action == "m":
            root = root.rename(f"p{step + 1}")
        elif action == "o":
            extra = chance.choice([0, 100])
        else:
            chance.shuffle(folders)
        keywords = {"include_dirs": [root / folder for folder in folders], "options": [f"-DEXTRA={extra}"]}
        value, hit = compiled(root / "src/k.cu", **keywords)
        assert value == compiled(root / "src/k.cu", cache=False, **keywords)[0], f"step {step}"
        hits += hit
    assert hits >= 5


@pytest.mark.parametrize("other_files", [0, 1500])
def test_one_of_many_absent_headers_turns_up(other_files):
    """Many names are ruled out by listing the folder, unless it is crowded."""
    for number in range(other_files):
        write(f"include/other{number}", "")
    names = [*(f"absent{number}.h" for number in range(30)), "Mixed/Case.h", "größe.h"]
    source = "".join(f'#if __has_include("{name}")\n#include "{name}"\n#endif\n' for name in names)
    source += "#ifndef VALUE\n#define VALUE 100\n#endif\n" + STORES_VALUE
    os.makedirs("include", exist_ok=True)
    assert compiled(source, include_dirs=["include"]) == (100, False)
    for value, name in enumerate(names[-3:], 101):
        assert compiled(source, include_dirs=["include"]) == (100, True)
        header = define(f"include/{name}", value)
        assert compiled(source, include_dirs=["include"]) == (value, False)
        header.unlink()
