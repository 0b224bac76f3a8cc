"""`ptxcache run --with nvcc` and `--with cxx`. The plain compiler is the judge."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import cli, define, execute, kernel, needs, tool, value_in, write

import ptxcache

pytestmark = [pytest.mark.lean_headers, needs("nvcc")]

# Starts `NAME -ptx k.cu` in one way after another, and prints each status or error.
STARTER = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **given) {
    char *name = given[1], *path = given[2], *argv[] = {name, "-ptx", "k.cu", NULL};
    for (int way = 0; way < 9; way++) {
        pid_t child;
        int status = 0;
        if (way == 7) status = posix_spawn(&child, path, NULL, NULL, argv, environ);
        else if (way == 8) status = posix_spawnp(&child, name, NULL, NULL, argv, environ);
        else if ((child = vfork()) == 0) {
            if (way == 0) execve(path, argv, environ);
            if (way == 1) execv(path, argv);
            if (way == 2) execvp(name, argv);
            if (way == 3) execvpe(name, argv, environ);
            if (way == 4) execl(path, name, "-ptx", "k.cu", NULL);
            if (way == 5) execlp(name, name, "-ptx", "k.cu", NULL);
            if (way == 6) execle(path, name, "-ptx", "k.cu", NULL, environ);
            _exit(errno);
        }
        if (!status && waitpid(child, &status, 0)) status = WEXITSTATUS(status);
        printf("%d ", status);
    }
}
"""
CXX = '#include <vector>\n#include "v.h"\nint f() { int unused; return std::vector<int>(VALUE).size(); }\n'


def run(names, *command, **keywords):
    return cli("run", "--with", names, "--stats", *command, **keywords)


def test_each_way_of_starting_a_program_and_a_missing_one():
    write("k.cu", kernel(100))
    execute(["gcc", write("starter.c", STARTER), "-o", "starter"])
    path = f"/nonexistent:{os.path.dirname(tool('nvcc').path)}:{os.environ['PATH']}"
    done = run("nvcc", "./starter", "nvcc", tool("nvcc").path, PATH=path)
    assert done.stdout.split() == ["0"] * 9 and "8 hits, 1 miss, 0 not cached" in done.stderr
    missing = ["./starter", "nvcc-1.0", "/nonexistent/nvcc"]
    assert run("nvcc", *missing).stdout == execute(missing).stdout == "2 " * 9


def test_the_callers_own_nvcc_runs_and_probes_and_links_are_not_counted():
    write("k.cu", kernel("VALUE"))
    write("own/nvcc", f'#!/bin/sh\nexec {tool("nvcc").path} -DVALUE=321 "$@"\n').chmod(0o755)
    script = "own/nvcc --version; own/nvcc -ptx k.cu; own/nvcc -dc k.cu; own/nvcc -dlink k.o; own/nvcc -shared k.cu"
    done = run("nvcc,cxx", "sh", "-c", script + " -Xcompiler -fPIC")
    assert "0 hits, 2 misses, 1 not cached (1 nvcc-compile-and-link)" in done.stderr
    assert value_in(Path("k.ptx").read_bytes()) == 321 and "Cuda compilation tools" in done.stdout


def test_the_command_can_be_the_compiler_itself():
    write("k.cu", kernel(100))
    assert "1 miss" in run("nvcc", tool("nvcc").path, "-ptx", "k.cu").stderr


def test_the_librarys_own_compiles_are_not_caught():
    assert "0 hits, 1 miss, 0 not" in run("all", "-c", f"import ptxcache; ptxcache.build({kernel(1)!r})").stderr


def test_pips_isolated_build():
    write("p/k.cu", kernel(100))
    write("p/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n')
    write(
        "p/backend.py",
        f"import subprocess\nsubprocess.run([{tool('nvcc').path!r}, '-ptx', 'k.cu'])\nraise SystemExit(1)",
    )
    pytest.importorskip("pip")
    assert "1 miss" in run("all", "-m", "pip", "wheel", "--no-index", "./p", status=1).stderr


@pytest.mark.skipif(not shutil.which("ninja"), reason="needs ninja")
def test_turning_it_on_or_off_makes_ninja_rebuild_nothing():
    rules = f"""\
        rule cuda
          command = {tool("nvcc").path} -MD -MF $out.d -c $in -o $out
          depfile = $out.d
          deps = gcc
        rule cxx
          command = g++ -MMD -MF $out.d -c $in -o $out
          depfile = $out.d
          deps = gcc
        build k.o: cuda k.cu
        build f.o: cxx f.cpp
        """
    for folder in "ab":
        write(f"{folder}/build.ninja", rules), write(f"{folder}/f.cpp", CXX), define(f"{folder}/v.h", 100)
        write(f"{folder}/k.cu", '#include "v.h"\n' + kernel("VALUE"))
        done = run("nvcc,cxx", "ninja", cwd=folder)
        assert "no work to do" in execute(["ninja"], cwd=folder).stdout
    assert "2 hits" in done.stderr
    define("b/v.h", 200)
    assert "[2/2]" in execute(["ninja"], cwd="b").stdout
    assert "no work to do" in run("all", "ninja", cwd="b").stdout


@pytest.mark.parametrize("options", ["-O2 -fPIC -Wall", "-std=c++20 -DX=a,b -U Y -isystem . -MMD -MP -MQ $goal"])
def test_gxx_gives_the_same_object_messages_and_dependencies(options):
    command = ["g++", *options.split(), "-I", "inc", "-c", "src/f.cpp", "-o", "f.o"]
    for folder in ("plain", "cold", "warm"):
        write(f"{folder}/src/f.cpp", CXX), define(f"{folder}/inc/v.h", 100)
    plain = execute(command, cwd="plain", LC_ALL=None, LANG=None)
    for folder, counted in (("cold", "1 miss"), ("warm", "1 hit")):
        done = run("cxx", *command, cwd=folder, LC_ALL=None, LANG=None, PYTHONCOERCECLOCALE=0)
        assert done.stderr.startswith(plain.stderr) and counted in done.stderr.removeprefix(plain.stderr)
        assert Path(folder, "f.o").read_bytes() == Path("plain/f.o").read_bytes()
        if "-MMD" in options:
            ours, theirs = (Path(each, "f.d").read_text().replace(":", " ").split() for each in (folder, "plain"))
            assert {*ours, "\\"} == {*theirs, "\\"}
    define("warm/inc/v.h", 200)
    assert "1 miss" in run("cxx", *command, cwd="warm").stderr


@pytest.mark.parametrize("options", ["-ftime-report", "-fopt-info-all=log"])
def test_gxx_hands_on_what_a_hit_could_not_repeat(options):
    write("f.cpp", "int x;")
    assert "1 not cached" in run("cxx", "g++", "-c", "f.cpp", *options.split()).stderr and Path("f.o").exists()


def test_a_frozen_miss_fails_only_a_compiler_that_was_named():
    write("k.cu", kernel(100)), write("f.cpp", "int x;")
    for name, command, made in (
        ("nvcc", [tool("nvcc").path, "-ptx", "k.cu"], "k.ptx"),
        ("cxx", ["g++", "-c", "f.cpp"], "f.o"),
    ):
        assert "frozen" in run(f"all,{name}", *command, PTXCACHE_FROZEN=1, status=1).stderr
        assert not Path(made).exists()
        assert "frozen" in run("all", *command, PTXCACHE_FROZEN=1).stderr and Path(made).exists()


def test_eight_ranks_compile_once():
    write("k.cu", kernel(100))
    ranks = f"for n in 1 2 3 4 5 6 7 8; do {tool('nvcc').path} -cubin k.cu -o $n.cubin & done; wait"
    assert "7 hits, 1 miss" in run("nvcc", "sh", "-c", ranks).stderr


def test_an_existing_preload_and_a_sanitized_program_work_as_before():
    loud = '#include <unistd.h>\n__attribute__((constructor)) void f(void) { write(1, "!", 1); }'
    execute(["gcc", "-shared", "-fPIC", write("loud.c", loud), "-o", "loud.so"])
    assert run("all", "/bin/true", LD_PRELOAD=os.path.abspath("loud.so")).stdout.count("!") >= 2
    if execute(["gcc", "-fsanitize=address", write("m.c", "int main() {}"), "-o", "m"], status=None).returncode:
        pytest.skip("needs AddressSanitizer")
    run("all", "./m", ASAN_OPTIONS="detect_leaks=0")


def test_trouble_of_ours_goes_to_the_real_compiler():
    write("f.cpp", "int x;")
    done = run("cxx", "sh", "-c", "PTXCACHE_MAX_SIZE=much g++ -c f.cpp")
    assert "runs without the cache" in done.stderr and Path("f.o").exists()


@pytest.mark.empty_cache
def test_with_no_c_compiler_it_says_so_once_and_goes_on():
    done = cli("run", "--with", "nvcc,cxx", "/bin/echo", "ran", PATH="/nonexistent")
    assert done.stdout == "ran\n" and done.stderr.count("\n") == 1 and "no C compiler" in done.stderr


def preloaded(*prefix, **variables):
    command = [*prefix, sys.executable, "-m", "ptxcache", "run", "--with", "nvcc", "printenv", "LD_PRELOAD"]
    done = execute(command, TMPDIR=os.getcwd(), XDG_RUNTIME_DIR=None, **variables)
    assert not done.stderr
    return Path(done.stdout.strip())


def test_the_hook_is_never_loaded_from_where_others_can_write_or_when_damaged():
    first = preloaded()
    assert first.is_relative_to(ptxcache.Cache().directory)
    first.write_bytes(first.read_bytes()[:5000])
    assert preloaded().stat().st_size > 5000
    os.chmod(ptxcache.Cache().directory, 0o777)
    assert preloaded().is_relative_to(os.getcwd())
    cli("clear")
    assert not first.parent.exists()


def test_a_noexec_cache():
    if execute(["unshare", "-m", "true"], status=None).returncode:
        pytest.skip("needs a mount namespace")
    mounted = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o noexec,mode=755 none /mnt; exec "$@"', "sh"]
    assert preloaded(*mounted, PTXCACHE_DIR="/mnt").is_relative_to(os.getcwd())


def test_a_relative_cache_and_bundle_mean_the_same_in_every_directory():
    write("sub/f.cpp", "int x;")
    build = ["sh", "-c", "cd sub && g++ -c f.cpp"]
    cli("run", "--with", "cxx", *build, PTXCACHE_DIR="relative")
    cli("export", "f.zip", PTXCACHE_DIR="relative")
    frozen = {"PTXCACHE_DIR": "other", "PTXCACHE_SHARED": "f.zip", "PTXCACHE_FROZEN": 1}
    assert "1 hit" in cli("run", "--stats", "--with", "cxx", *build, **frozen).stderr


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_frozen_cache_does_not_answer_a_configure_check():
    lists = "cmake_minimum_required(VERSION 3.18)\nproject(x CXX)\ninclude(CheckIncludeFileCXX)\n"
    write("CMakeLists.txt", lists + "check_include_file_cxx(unistd.h HAVE_UNISTD)")
    assert "unistd.h - found" in cli("run", "--with", "cxx", "cmake", "-B", "build", PTXCACHE_FROZEN=1).stdout
