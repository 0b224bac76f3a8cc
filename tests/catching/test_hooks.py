"""The two C libraries load into any program."""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from support import REPOSITORY, cli, execute, write

from ptxcache.base.hook_build import LIBRARIES, build_command
from ptxcache.base.native import native_library

WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wformat=2", "-Wno-format-nonliteral", "-Werror"]
OLD_GLIBC = os.environ.get("PTXCACHE_TEST_OLD_GLIBC")  # the `sysroot` folder of conda-forge's sysroot_linux-64=2.28
# It opens a file and starts a program, which takes the watcher through `dlsym`.
PROGRAM = '#include <stdio.h>\n#include <stdlib.h>\nint main(void) { return !fopen("t.c", "r") || puts("ran") < 0; }\n'


def newest_glibc(library):
    return max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", execute(["readelf", "-V", library]).stdout))


@pytest.mark.parametrize("name", LIBRARIES)
def test_it_compiles_with_no_warning_and_asks_for_an_old_glibc(name):
    execute(build_command(["gcc", *WARNINGS], name, "hook.so"))
    assert newest_glibc("hook.so") <= 28


@pytest.mark.skipif(not OLD_GLIBC, reason=".ci/run installs glibc 2.28")
def test_they_load_under_glibc_2_28():
    libraries = f"{OLD_GLIBC}/lib64"
    execute(
        [
            "gcc",
            f"--sysroot={OLD_GLIBC}",
            f"-B{OLD_GLIBC}/usr/lib64",
            f"-L{libraries}",
            write("t.c", PROGRAM),
            "-o",
            "t",
        ]
    )
    old = [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", libraries, "./t"]
    done = execute(old, LD_PRELOAD=":".join(map(native_library, LIBRARIES)), PTXCACHE_RUN_CATCH="nvcc cxx nvrtc")
    assert (done.stdout, done.stderr) == ("ran\n", "")


@pytest.mark.skipif(not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")), reason="needs qemu")
def test_on_aarch64_a_command_is_caught_and_a_program_is_watched():
    for name in LIBRARIES:
        execute(build_command(["aarch64-linux-gnu-gcc", *WARNINGS], name, f"{name}.so"))
        assert newest_glibc(f"{name}.so") <= 28
    execute(["aarch64-linux-gnu-gcc", write("t.c", PROGRAM), "-o", "nvcc"])
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E"]
    write("log", bytes(1 << 16))
    watched = execute(
        [*qemu, "LD_PRELOAD=./watch.so", "./nvcc"], PTXCACHE_WATCH_LOG="log", PTXCACHE_WATCH_TEMPORARY="/none"
    )
    assert watched.stdout == "ran\n" and re.search(rb"read\0\d+\0t\.c\0", Path("log").read_bytes())
    # The launcher is asked, counts the command as no compile, and leaves it to the program.
    script = 'exec env -u LD_PRELOAD "$@" -U LD_PRELOAD -E LD_PRELOAD=./catch.so ./nvcc'
    caught = cli("run", "--with", "nvcc", "sh", "-c", script, "sh", *qemu[:-1])
    assert caught.stdout == "ran\n" and "nvcc-not-a-compile" in cli("stats").stdout


@pytest.mark.parametrize("options", ["detect_leaks=0", "protect_shadow_gap=0:detect_leaks=0"])
def test_a_sanitized_program_with_its_own_options(options):
    execute(["gcc", "-fsanitize=address", write("t.c", PROGRAM), "-o", "t"])
    assert cli("run", "--with", "nvrtc,cxx", "env", f"ASAN_OPTIONS={options}", "./t").stdout == "ran\n"


@pytest.mark.empty_cache
def test_the_wheel_carries_them_so_that_no_c_compiler_is_needed():
    execute([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()], cwd=REPOSITORY)
    (wheel,) = Path().glob("ptxcache-*-py3-none-linux_*.whl")
    for folder in ("site", "a site"):  # the loader cannot take a path with a space, so there they are copied
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
        done = cli(
            "run", "--with", "cxx", "/bin/cat", "/proc/self/maps", PYTHONPATH=Path(folder).absolute(), PATH="/none"
        )
        assert done.stderr == "" and "/catch-" in done.stdout
        assert ("/hooks/built/" in done.stdout) == (folder == "site")
