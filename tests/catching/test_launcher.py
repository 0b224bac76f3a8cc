"""`ptxcache nvcc`."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import STORES_VALUE, bare_python, cli, cli_json, define, execute, kernel, needs, tool, value_in, write

import ptxcache

pytestmark = [pytest.mark.lean_headers, needs("nvcc")]
SOURCE = '#include "v.h"\n__global__ void idle() { int unused; }\n' + STORES_VALUE


def checkout(folder, value=100):
    write(f"{folder}/src/k.cu", SOURCE), define(f"{folder}/my inc/v.h", value)
    return os.path.abspath(folder)


def counts():
    stats = ptxcache.Cache().stats()
    return stats.hits, stats.misses


@pytest.mark.parametrize(
    ("mode", "output"), [("--ptx", "k.ptx"), ("-cubin", "k.cubin"), ("--fatbin", "k.fatbin"), ("-c", "k.o")]
)
def test_each_mode_hits_from_another_checkout_with_the_same_messages(mode, output):
    runs = [
        cli("nvcc", mode, "-arch=sm_90", f"-I{root}/my inc", f"{root}/src/k.cu", cwd=root)
        for root in map(checkout, "ab")
    ]
    assert counts() == (1, 1) and Path("a", output).read_bytes() == Path("b", output).read_bytes()
    real = execute([tool("nvcc").path, mode, "-arch=sm_90", "-Ib/my inc", f"{os.path.abspath('b')}/src/k.cu"])
    assert "unused" in real.stderr and (runs[1].stdout, runs[1].stderr) == (real.stdout, real.stderr)
    assert mode == "-c" or Path(output).read_bytes() == Path("b", output).read_bytes()


@pytest.mark.parametrize("flag", ["-MD", "--generate-nonsystem-dependencies-with-compile"])
def test_dependency_files_name_this_checkouts_paths(flag):
    words = ["-c", flag, "-MP", "-MT", "goal", "-MF", "k.d", "-I", "my inc", "src/k.cu", "-o", "out.o"]
    for root in map(checkout, "ab"):
        cli("nvcc", *words, cwd=root)
    rule = Path("b/k.d").read_text()
    execute(["nvcc", *words], cwd="b")
    assert counts() == (1, 1) and rule == Path("b/k.d").read_text()


@pytest.mark.parametrize("source", ["k.cu", "./k.cu", "../b/k.cu", "{root}/k.cu"])
def test_dependency_files_spell_paths_as_nvcc_does(source):
    root = os.path.abspath("b")
    for name in ("beside.h", "gen/g.h", "up/u.h", "abs/a.h", "sys/s.h", "pre/p.h"):
        write(f"b/{name}", "")
    write("b/k.cu", "".join(f'#include "{name}.h"\n' for name in ("beside", "g", "u", "a", "s")))
    options = ["-ptx", source.format(root=root), "-Igen/", "-I../b/up", f"-I{root}/abs", "-isystem", "./sys"]
    options += ["-include", "pre/p.h", "-MD", "-MF", "k.d"]

    def listed():
        """ninja takes `./` and `//` out, but does not know that a relative and an absolute path are one file."""
        paths = map(os.path.normpath, Path("b/k.d").read_text().split())
        return {path for path in paths if path.startswith(root) or not os.path.isabs(path)}

    execute([tool("nvcc").path, *options], cwd=root)
    expected = listed()
    for _ in range(2):
        cli("nvcc", *options, cwd=root)
        assert listed() == expected
    assert counts() == (1, 1)


def test_an_edit_with_the_old_mtime_gives_new_code():
    root = checkout("a")
    for value in (100, 200):
        os.utime(define("a/my inc/v.h", value), (0, 0))
        cli("nvcc", "-ptx", "-Imy inc", "src/k.cu", cwd=root)
        assert value_in(Path("a/k.ptx").read_bytes()) == value


def test_what_shapes_an_object_is_in_the_key():
    write("k.cu", "#ifndef __CUDA_ARCH__\n#include <host.h>\n#endif\n__global__ void k() {}"), write("host.h", "int a;")
    variants = [
        "-arch=sm_80",
        "-gencode=arch=compute_80,code=sm_80",
        "-arch=sm_80 -rdc=true",
        "-arch=sm_80 -Xcompiler -fPIC",
    ]
    for options in variants:
        cli("nvcc", "-c", "-I.", "k.cu", *options.split())
    write("host.h", "int only_the_host_sees_this;")
    cli("nvcc", "-c", "-I.", "k.cu", variants[0])
    assert counts() == (0, 5) and b"only_the_host_sees_this" in Path("k.o").read_bytes()


def test_a_failure_is_nvccs_own_and_is_not_cached():
    write("bad.cu", "oops")
    real = execute([tool("nvcc").path, "-c", "bad.cu"], status=None)
    for _ in range(2):
        assert cli("nvcc", "-c", "bad.cu", status=real.returncode).stderr == real.stderr
    assert real.returncode and counts() == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "reason", "made"),
    [
        ("--version", "not-a-compile", "k.cu"),
        ("-E k.cu -o k.ii", "not-a-compile", "k.ii"),
        ("-ptx k.cu j.cu", "several-inputs", "j.ptx"),
        ("-ptx -time times.csv k.cu", "option", "times.csv"),
        ("-c k.cu -Xcompiler -ftime-report", "option", "k.o"),
    ],
)
def test_the_rest_goes_to_nvcc_with_a_counted_reason(arguments, reason, made):
    for name in ("k.cu", "j.cu"):
        write(name, "int x;")
    cli("nvcc", *arguments.split())
    assert Path(made).exists() and cli_json("stats")["uncached_reasons"] == {f"nvcc-{reason}": 1}


def test_a_hit_needs_no_nvcc():
    bare = bare_python("bare")
    for root, variables in zip(map(checkout, "ab"), ({}, bare), strict=True):
        cli("nvcc", "-c", "-MD", "-Imy inc", "src/k.cu", cwd=root, **variables)
    assert Path("a/k.o").read_bytes() == Path("b/k.o").read_bytes()
    assert "needs the real nvcc" in cli("nvcc", "-c", "-O1", "src/k.cu", cwd=root, status=1, **bare).stderr


def test_a_cuda_home_whose_nvcc_is_ours():
    home = cli("cuda-home", "home").stdout.strip()
    inside = {"PATH": f"{home}/bin:{os.environ['PATH']}", "CUDA_HOME": home}
    assert cli("cuda-home", "home", **inside).stdout.strip() == home and Path(home, "include/cuda_runtime.h").exists()
    for root in map(checkout, "ab"):
        execute([f"{home}/bin/nvcc", "-cubin", "-Imy inc", "src/k.cu"], cwd=root, **inside)
    assert counts() == (1, 1)
    assert "not empty" in cli("cuda-home", "a", status=2).stderr


@pytest.mark.skipif(not all(map(shutil.which, ("cmake", "ninja", "make"))), reason="needs cmake, ninja and make")
@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_cmake_project(generator):
    lists = """
        cmake_minimum_required(VERSION 3.20)
        project(demo CUDA)
        add_executable(demo src/k.cu src/main.cu)
        target_include_directories(demo PRIVATE "my inc")
        """
    for root in map(checkout, "ab"):
        write(f"{root}/CMakeLists.txt", lists)
        write(f"{root}/src/main.cu", '#include "v.h"\nint main() { return VALUE; }')
        options = [f"-DCMAKE_CUDA_COMPILER_LAUNCHER={sys.executable};-m;ptxcache;nvcc", "-DCMAKE_CUDA_ARCHITECTURES=90"]
        options.append(f"-DCMAKE_CUDA_COMPILER={tool('nvcc').path}")
        execute(["cmake", "-G", generator, "-S", root, "-B", f"{root}/build", *options])
        execute(["cmake", "--build", f"{root}/build"])
        execute([f"{root}/build/demo"], status=100)
    assert counts() == (2, 2)
    define("b/my inc/v.h", 101)  # the build knows of this header only from the restored dependency file
    execute(["cmake", "--build", "b/build"])
    execute(["b/build/demo"], status=101)


def test_an_empty_cpath_entry_is_the_working_directory():
    for value in (100, 200):
        define(f"{value}/v.h", value), write(f"{value}/src/k.cu", "#include <v.h>\n" + STORES_VALUE)
    for value in (100, 200):
        cli("nvcc", "-ptx", "src/k.cu", cwd=str(value), CPATH="/opt/none:")
        assert value_in(Path(f"{value}/k.ptx").read_bytes()) == value


def test_relocatable_objects_of_one_source_still_link_together():
    for folder in "xy":
        write(f"{folder}/r.cu", "static __device__ int n; static __global__ void k() { ++n; }")
        cli("nvcc", "-dc", f"{folder}/r.cu", "-o", f"{folder}.o")
    execute([tool("nvcc").path, "-dlink", "x.o", "y.o", "-o", "linked.o"])
    assert Path("linked.o").exists()


def test_equal_relocatable_commands_in_two_folders_still_link():
    for folder in "ab":
        write(f"{folder}/own.cu", "namespace { __global__ void k() {} void (*keep)() = k; }")
        write(f"{folder}/shared.cu", "__global__ void k() {}")
        for name in ("own", "shared"):
            cli("nvcc", "-dc", f"{name}.cu", "-o", f"{name}.o", cwd=folder)
    execute([tool("nvcc").path, "-dlink", "a/own.o", "b/own.o", "b/shared.o", "-o", "linked.o"])
    assert counts() == (1, 3)


def script_at(path, command):
    write(path, f'#!/bin/sh\nexec {command} "$@"\n').chmod(0o755)
    return os.path.abspath(path)


def test_the_first_argument_can_be_any_compiler():
    write("k.cu", kernel(100)), write("host.cpp", "int x;")
    for name in ("nvcc.real", "nvcc_wrapper", "nvcc_wrapper"):
        cli("nvcc", script_at(name, tool("nvcc").path), "-ptx", "k.cu")
    cli("nvcc", "g++", "-c", "host.cpp")
    assert counts() == (1, 3) and Path("host.o").exists()
    assert cli("nvcc", script_at("other", "echo"), "-ptx", "k.cu").stdout == "-ptx k.cu\n"


@pytest.mark.parametrize("inner", ["{nvcc}", "", "ccache {nvcc}"])
def test_called_through_itself(inner):
    """With no compiler named, the inner launcher finds that very script on PATH."""
    if "ccache" in inner and not shutil.which("ccache"):
        pytest.skip("needs ccache")
    write("k.cu", kernel(100))
    # The inner Python is a part of the compiler. If it were measured, the coverage data would be a changing input.
    python = f"env -u PTXCACHE_TEST_COVERAGE {sys.executable}"
    script = script_at("bin/nvcc", f"{python} -m ptxcache nvcc {inner.format(nvcc=tool('nvcc').path)}")
    variables = {"PATH": f"{os.getcwd()}/bin:{os.environ['PATH']}", "CCACHE_DIR": os.path.abspath("ccache")}
    for _ in range(2):
        cli("nvcc", script, "-ptx", "k.cu", seconds=60, **variables)
    assert value_in(Path("k.ptx").read_bytes()) == 100 and counts() == (1, 1)


def test_a_pipe_in_an_outputs_place_stays():
    write("k.cu", kernel(100))
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    for extra in ([], ["-MMD", "-MF", "pipe"]):
        cli("nvcc", "-ptx", "k.cu", *extra)
    assert Path("pipe").is_fifo() and b"k.cu" in os.read(reader, 1 << 16)


@pytest.mark.parametrize("name", ["/no/such/k.cu", "generated.cu", "<string>"])
def test_a_line_directive_that_names_an_absent_file(name):
    write("k.cu", f'#line 1 "{name}"\n' + kernel(100))
    for _ in range(2):
        cli("nvcc", "-ptx", "k.cu")
    assert counts() == (1, 1)


def test_a_prefix_map_of_the_checkout_hits_from_another():
    for folder, old in (("a", "a"), ("b", "b"), ("c", "c/src")):
        source = write(f"{folder}/src/k.cu", "const char* where = __FILE__;")
        cli("nvcc", "-c", source, f"-Xcompiler=-ffile-prefix-map={os.path.abspath(old)}=.,-rdynamic", cwd=folder)
    assert counts() == (1, 2)
    assert b"./src/k.cu" in Path("b/k.o").read_bytes() and b"./k.cu" in Path("c/k.o").read_bytes()


def test_an_option_that_may_name_a_file_binds_the_entry_to_its_directory():
    for option in ("--apply-controls=controls", "-v,-dlcm=ca,--register-usage-level=10"):
        for folder in ("a", "b"):
            write(f"{folder}/k.cu", kernel(100))
            cli("nvcc", "-ptx", "k.cu", "-Xptxas", option, cwd=folder)
    assert counts() == (1, 3)


def test_it_starts_under_any_pythonpath():
    """pip's isolated build has a sitecustomize that hides site-packages."""
    write("k.cu", kernel(100))
    write(
        "path/sitecustomize.py",
        "import sys; sys.path[:] = [p for p in sys.path if '-packages' not in p and '/src' not in p]",
    )
    commands = [[cli("cuda-home", "home").stdout.strip() + "/bin/nvcc"]]
    commands += [[command, "nvcc"] for command in Path(sys.executable).parent.glob("ptxcache")]
    for command in commands:
        execute([*command, "-ptx", "k.cu"], PYTHONPATH="path")
    assert counts() == (len(commands) - 1, 1)


def test_an_option_that_nvcc_forwards_to_the_host_compiler_is_part_of_the_key():
    write("k.cu", kernel(100))
    for flag in ("-fPIC", "-fPIC", "-fno-strict-aliasing"):
        cli("nvcc", "-c", "-forward-unknown-to-host-compiler", flag, "k.cu")
    assert counts() == (1, 2)


def test_a_compiler_that_is_a_script_with_no_first_line_runs():
    write("bin/nvcc", 'echo "ran $1"\n').chmod(0o755)
    assert cli("nvcc", os.path.abspath("bin/nvcc"), "--version").stdout == "ran --version\n"
