"""Seeded random commands and call sequences, under random conditions. The same program without `run` is the judge."""

import functools
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli, execute, needs, tool, wait_until, write

import ptxcache

pytestmark = pytest.mark.lean_headers

PROGRAMS = Path(__file__).with_name("programs")
RUN = [sys.executable, "-m", "ptxcache", "run", "--with"]
SEEDS = range(int(os.environ.get("PTXCACHE_TEST_SEEDS", "4")))
OUTPUTS = [
    "absent",
    "old",
    "hard link",
    "symbolic link",
    "link to an empty file",
    "dangling link",
    "open",
    "open and old",
]
SOURCES = {
    "clean": b"int f() { return 1; }\n",
    "warns": b"#warning gr\xfcn\nint f() { int idle; return 2; }\n",
    "fails": b"int f() { return missing; }\n",
    "header": b'#include "size.h"\nint table[SIZE];\n',
}


@functools.cache
def as_process_1():
    command = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    return command if execute([*command, "true"], status=None).returncode == 0 else []


def random_command(choose):
    name = choose(list(SOURCES))
    if choose(range(4)):
        command = ["g++", "-c", f"{name}.cpp", *choose([[], ["-Wall"], ["-g"], ["-include", "/dev/fd/7"]])]
    else:
        command = ["nvcc", choose(["-ptx", "-cubin"]), f"{name}.cu"]
    return {
        "command": [*command, "-o", "out/result", *choose([[], ["-MD", "-MF", "out/rule"]])],
        "output": "out/result",
        "output is": choose(OUTPUTS),
        "ignored": choose([[], [], ["SIGCHLD"], ["SIGPIPE", "SIGINT"]]) if command[0] == "g++" else [],
        "closed": choose([[], [], [], [0], [1]]) if command[0] == "g++" else [],
        "terminal": choose([True, False]),
        "variables": {"TERM": "xterm", "LC_ALL": "", "LC_CTYPE": "", "LANG": choose(["C", "C.UTF-8"])},
    }


@needs("nvcc")
@pytest.mark.parametrize("seed", sorted({*SEEDS, 66}))  # that one writes a dependency file with /dev/fd/7 in it
def test_commands(seed, cache):
    choose = random.Random(seed).choice
    write("size.h", "#define SIZE 4\n")
    for name, text in SOURCES.items():
        write(f"{name}.cpp", text), write(f"{name}.cu", text)
    cases = [random_command(choose) for _ in range(10)]
    write("cases.json", json.dumps(cases))
    program = [sys.executable, PROGRAMS / "build_tool.py", "cases.json"]
    start = as_process_1() if seed % 2 else []
    plain = execute([*start, *program])
    for _ in ("cold", "warm"):
        ours = execute([*start, *RUN, "nvcc,cxx", *program])
        for case, *results in zip(cases, ours.stdout.splitlines(), plain.stdout.splitlines(), strict=True):
            assert results[0] == results[1], (case, *results)
        assert ours.stderr == plain.stderr
    assert cache.stats().hits


@needs("nvrtc", "nvjitlink")
@pytest.mark.parametrize("seed", SEEDS)
def test_calls(seed, cache):
    write("inc/where.h", "__device__ inline const char* where() { return __FILE__; }\n")
    os.mkdir("src")
    conditions = ["adopts closes", "", "daemon ignores", "closes"][seed % 4]
    libraries = [*tool("nvrtc").fields["libraries"], tool("nvjitlink").path]
    program = [sys.executable, PROGRAMS / "nvrtc_caller.py", seed, conditions, *libraries]
    start = as_process_1() if seed % 2 else []

    def seen(*run):
        done = execute([*start, *run, *program], PTXCACHE_AHEAD=0)
        return done.stdout, done.stderr, Path("seen").read_text().splitlines()

    plain = seen()
    assert seen(*RUN, "nvrtc") == plain
    cold = cache.stats()
    assert seen(*RUN, "nvrtc") == plain
    assert cache.stats().hits - cold.hits >= cold.entries > 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("start", [[*RUN, "cxx"], [sys.executable, "-m", "ptxcache", "nvcc"]], ids=["run", "launcher"])
def test_a_command_dies_as_its_compiler_does(start, number):
    write("a.cpp", '#include "pipe.h"\n')
    os.mkfifo("pipe.h")
    hear_ctrl_c = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen([*start, "g++", "-c", "a.cpp"], start_new_session=True, preexec_fn=hear_ctrl_c)

    def opened():
        try:
            return os.open("pipe.h", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return None

    writer = wait_until(opened)
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert process.wait(30) == -number
    os.close(writer)


def test_a_failed_compile_never_stores_the_old_object(cache):
    write("a.cpp", SOURCES["fails"]), write("a.o", "last time's")
    code = "import signal, subprocess; signal.signal(signal.SIGCHLD, signal.SIG_IGN); subprocess.run(['g++', '-c', 'a.cpp'])"
    assert "missing" in execute([*RUN, "cxx", "-c", code]).stderr
    assert not cache.entries()


@pytest.mark.parametrize("python", ["/no/such/python", "/bin/false", "/bin/cat"])
def test_where_our_python_cannot_start_the_compiler_runs(python):
    write("a.cpp", SOURCES["clean"])
    done = execute([*RUN, "cxx", "env", f"PTXCACHE_RUN_PYTHON={python}", "g++", "-c", "a.cpp"])
    assert done.stderr == "" and Path("a.o").exists()


def test_no_variable_has_a_newline():
    inner = [*RUN, "all", "--record", "b.jsonl", "env", "-0"]
    assert "\n" not in execute([*RUN, "all", "--record", "a.jsonl", *RUN, "all", "--record", "c.jsonl", *inner]).stdout


@needs("nvrtc")
@pytest.mark.parametrize("adopts", [0, 1])
def test_the_librarys_workers_stay_out_of_sight(adopts):
    code = f"""
        import ctypes, os, ptxcache
        ctypes.CDLL(None).prctl(36, {adopts}, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
        ptxcache.compile_to_ptx("__global__ void a() {{}}", backend="nvrtc")
        os.closerange(3, 1024)
        for number in range(3, 600):
            os.dup2(os.open("mine", os.O_RDWR | os.O_CREAT), number)
        ptxcache.compile_to_ptx("__global__ void b() {{}}", backend="nvrtc")
        assert all(os.fstat(number).st_size == 0 for number in range(3, 600))
        try:
            print(os.waitpid(-1, os.WNOHANG))
        except ChildProcessError:
            print("no child")
        """
    assert execute([*RUN, "nvrtc", write("app.py", code)]).stdout == "no child\n"
    assert len(ptxcache.Cache().entries()) == 2


@needs("nvrtc")
def test_an_interrupt_that_a_console_has_handled_does_not_end_the_program():
    code = """
        import code, ptxcache
        ptxcache.compile_to_ptx("__global__ void k() {}", backend="nvrtc")
        code.InteractiveInterpreter().runsource("raise KeyboardInterrupt")
        exec("1")
        """
    assert execute([sys.executable, write("app.py", code)], status=None).returncode == 0


SCRIPTS = {
    "a header's relative path": "for d in one two; do g++ -I$d -c s.cpp; strings s.o | grep x.ipp; done",
    "the source as the output": "g++ -c a.cpp; g++ -c a.cpp -o a.cpp; echo $?; cat a.cpp",
    "a folder that is gone": "mkdir i; for n in 1 2; do g++ -Werror -Wmissing-include-dirs -Ii -c a.cpp; rm -rf i; done",
    "options that gcc warns of": "g++ -c a.cpp; g++ -c a.cpp -I s.cpp; g++ -c a.cpp -x c++",
    "a dependency file": "g++ -Ione -c s.cpp; g++ -Ione -c ./s.cpp -MMD -MP -o ./$(printf %060d 0).o; cat 0*.d",
    "a pipe that nobody reads": "g++ -Wall -c a.cpp; (sleep 0.1; g++ -Wall -c a.cpp 2>&1; echo $? >&2) | true",
    "the locale and a program's name": 'echo "$0 [$LC_CTYPE]"',
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_says_the_same(name):
    for folder in ("one", "two"):
        write(f"{folder}/x.ipp", "const char* f() { return __FILE__; }\n")
    write("s.cpp", "#include <x.ipp>\n")
    write("a.cpp", "int f() { int unused; return 1; }\n")
    command, locale = ["bash", "-c", SCRIPTS[name]], {"LANG": "C", "LC_ALL": None, "LC_CTYPE": None}
    plain = execute(command, status=None, **locale)
    caught = cli("run", "--with", "all", *command, status=plain.returncode, **locale)
    assert (caught.stdout, caught.stderr) == (plain.stdout, plain.stderr) != ("", "")
