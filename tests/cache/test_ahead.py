"""Looking ahead. Plain nvcc is the judge."""

import os
import random
import re
import shutil
import signal
from pathlib import Path

import pytest
from judge import nvcc
from servers import small_server
from support import (
    ENDLESS,
    children,
    cli,
    define,
    entry_files,
    is_running,
    kernel,
    needs,
    python,
    release,
    script,
    spawn,
    value_in,
    wait_until,
    write,
)

from ptxcache.base.threads import usable_cpus

pytestmark = [pytest.mark.any_compiler, pytest.mark.skipif(usable_cpus() < 2, reason="needs a CPU to spare")]

START = """
import sys, time
source = lambda n: "#include <v.h>\\n" + kernel(f"VALUE + {n}")
def ask(n, **keywords): return ptxcache.compile_source(source(n), output="ptx", include_dirs="inc", **keywords)
def entries(count):
    deadline = time.monotonic() + 60
    while len(ptxcache.Cache().entries()) < count and time.monotonic() < deadline: time.sleep(0.02)
"""
FOUR = START + "for n in range(4): ask(n)"


def orders():
    return list(Path(os.environ["PTXCACHE_DIR"]).glob("ptxcache-v1/orders/*"))


@pytest.fixture
def edited():
    """A program has asked for four kernels, and then their header has changed."""
    define("inc/v.h", 100)
    python(FOUR)
    define("inc/v.h", 200)


def test_what_followed_is_built_before_it_is_asked_for(edited):
    program = write("app.py", script(START + "ask(0); entries(8); print([ask(n).hit for n in (1, 2, 3)])"))
    done = cli("run", "--stats", program, PTXCACHE_LOG=1)
    assert done.stdout == "[True, True, True]\n" and done.stderr.count("ptxcache: built ahead") == 3
    assert "3 hits, 1 miss, 0 not cached, 3 built ahead" in done.stderr


def test_another_gpu_and_another_checkout(edited):
    shutil.copytree("inc", "other/inc")
    code = START + "ask(0, arch=80); entries(8); print([ask(n, arch=80).hit for n in (1, 2, 3)])"
    shutil.rmtree("inc")
    assert python(code, cwd="other").stdout == "[True, True, True]\n"


def test_another_toolchain(cu12_python):
    define("inc/v.h", 100)
    python(FOUR, cu12_python)
    assert python(START + "ask(0); entries(8); print(ask(3).hit)").stdout == "True\n"


def test_a_link_and_a_build_follow_their_inputs():
    code = """
library = "#include <v.h>\\n__device__ int f() { return VALUE; }"
first = ptxcache.compile_to_ptx(library, include_dirs="inc")
entries(int(sys.argv[1]))
print(ptxcache.link_modules([first, ptxcache.compile_to_ptx(source(1), include_dirs="inc")]).hit)
print(ptxcache.build([library, source(2)], include_dirs="inc").hit, len(ptxcache.Cache().entries()))
"""
    program = write("app.py", script(START + code))
    define("inc/v.h", 100)
    count = int(cli("run", program, 0).stdout.split()[-1])
    define("inc/v.h", 200)
    assert cli("run", program, 2 * count).stdout == f"True\nTrue {2 * count}\n"


@pytest.mark.parametrize("variable", ["PTXCACHE_AHEAD", "PTXCACHE_FROZEN"])
def test_turned_off_or_frozen_it_builds_nothing(edited, variable):
    code = (
        START
        + "try: ask(0)\nexcept ptxcache.CacheMissError: pass\nprint('ptxcache.cache.ahead.building' in sys.modules)"
    )
    assert python(code, **{variable: int(variable == "PTXCACHE_FROZEN")}).stdout == "False\n"


def test_it_stays_near_and_a_failing_guess_is_silent_and_uncounted():
    define("inc/v.h", 100)
    python(START + "for n in range(12): ask(n)")
    write("inc/v.h", "#define VALUE (200 / (__LINE__ == 2))")
    code = """
import os
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
ask(0)
from ptxcache.cache.ahead import building
(guesser,) = building._builders.values()
guesser.threads.wait()
print(len(ptxcache.Cache().entries()), ptxcache.Cache().stats().misses)
"""
    assert python(START + code).stdout == "17 13\n"
    write("inc/v.h", '#define VALUE 300\n#include "once.h"'), write("inc/once.h", "")
    breaking = "import ptxcache.jobs.compile as steps; steps.CompileJob.run = lambda job, context, run=steps.CompileJob.run: run(job, context) if b'+ 0' in job.source else 1 / 0\n"
    done = python(START + breaking + code)
    assert (done.stdout, done.stderr) == ("18 14\n", "")


@needs("nvcc")
def test_a_guess_has_low_priority_and_ends_with_the_program():
    second = f"ptxcache.compile_source({'#include <v.h>' + chr(10) + '#if VALUE > 100' + ENDLESS + '#endif'!r}, include_dirs='inc')"
    define("inc/v.h", 100)
    python(f"{START}ask(0); {second}", PTXCACHE_BACKEND="nvcc")
    define("inc/v.h", 200)
    process = spawn(START + "ask(0); print(flush=True); input()", PTXCACHE_BACKEND="nvcc")
    process.stdout.readline()
    (compiler,) = wait_until(lambda: [pid for worker in children(process.pid) for pid in children(worker)])
    assert os.getpriority(os.PRIO_PROCESS, compiler) > os.getpriority(os.PRIO_PROCESS, 0)
    assert process.communicate("\n", timeout=60) == ("", "") and not is_running(compiler)
    assert not list(Path(os.environ["PTXCACHE_DIR"]).glob("*/locks/*"))


@pytest.mark.lean_headers
@needs("nvcc")
def test_random_edits_across_processes_give_the_plain_compilers_results():
    chance = random.Random(25)
    sources = [f"#include <{'ab'[n % 2]}.h>\n#include <c.h>\n" + kernel(f"VALUE + MORE + {n}") for n in range(6)]
    code = f"""
        import sys
        for line in sys.stdin:
            print(ptxcache.compile_to_ptx({sources!r}[int(line)], include_dirs="inc").hex(), flush=True)
        """
    judged = {}

    def edit(name):
        write(f"inc/{name}.h", f"#define {'MORE' if name == 'c' else 'VALUE'} {chance.choice([100, 1000])}\n")

    def expected(n):
        state = n, *(Path(f"inc/{name}.h").read_text() for name in ("ab"[n % 2], "c"))
        if state not in judged:
            judged[state] = value_in(nvcc(sources[n], f"-I{os.path.abspath('inc')}"))
        return judged[state]

    for name in "abc":
        edit(name)
    for _ in range(5):
        processes = [spawn(code) for _ in range(3)]
        for n in range(len(sources)):
            if n == 0 or chance.random() < 0.4:  # while guesses are running
                edit(chance.choice("abc"))
            for process in processes:
                print(n, file=process.stdin, flush=True)
            assert [value_in(bytes.fromhex(process.stdout.readline())) for process in processes] == [expected(n)] * 3
        assert [process.communicate() for process in processes] == [("", "")] * 3
    assert "built_ahead" in Path(os.environ["PTXCACHE_DIR"], "ptxcache-v1/counts").read_text()


DAMAGE = {
    "noise": lambda text: "\0" + text[::-1],
    "a later version": lambda text: text.replace('"version": 1', '"version": 2'),
    "other fields": lambda text: re.sub(r'"(search|options)": \[', r'"\1": [7, ', text),
    "other options": lambda text: text.replace('"options": []', '"options": ["-DVALUE=1"]'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_order_costs_nothing_but_time(edited, damage):
    for path in orders():
        path.write_text(DAMAGE[damage](path.read_text()))
    done = python(START + "for n in range(4): print(ask(n).data.hex())")
    assert [value_in(bytes.fromhex(line)) for line in done.stdout.split()] == [200, 201, 202, 203] and not done.stderr


def test_a_warm_run_writes_no_order_again_and_clear_removes_it():
    define("inc/v.h", 100)
    for code in (FOUR, FOUR, START + "ask(1); ask(2)"):
        python(code)
    assert len(orders()) == 1
    cli("clear")
    assert not list(Path(os.environ["PTXCACHE_DIR"]).iterdir())


def served(folder, asked):
    def respond(handler):
        asked.append(handler.path)
        path = Path(folder + handler.path)
        data = path.read_bytes() if path.exists() else b""
        handler.send_response(200 if data else 404)
        handler.send_header("Content-Length", str(len(data)))
        handler.end_headers()
        handler.wfile.write(data)

    return small_server(respond)


@pytest.mark.parametrize("way", ["push", "warm", "variable"])
def test_what_followed_a_remote_hit_is_fetched_ahead(way):
    """The reader waits until the server has sent all the others, before it asks for them."""
    count = 70 if way == "push" else 4
    ci = {"PTXCACHE_DIR": "ci", "PTXCACHE_RECORD": "k.jsonl", "PTXCACHE_PUSH": "tier" if way == "variable" else None}
    python(f"for n in range({count}): ptxcache.build(kernel(n))", **ci)
    if way != "variable":
        cli(
            *(["push"] if way == "push" else ["warm", "k.jsonl", "--push"]),
            "tier",
            PTXCACHE_DIR=way.replace("push", "ci"),
        )
    asked = []
    with served("tier", asked) as (url, _):
        code = f"for n in range({count}):\n ptxcache.build(kernel(n))\n if n in (0, 40): input()"
        process = spawn(code, PTXCACHE_SHARED=url, PTXCACHE_FROZEN=1)
        for expected in (min(count, 49), count):
            wait_until(lambda: sum("-" in path[-20:] for path in asked) == expected)  # noqa: B023
            print(file=process.stdin, flush=True)
        assert process.communicate()[1] == "" and len(entry_files()) == count
    assert len(asked) == len(set(asked))


def test_a_foreign_order_or_a_damaged_entry_in_a_tier_brings_nothing_in():
    python("for n in range(100, 104): ptxcache.compile_to_ptx(kernel(n))", PTXCACHE_DIR="ci")
    cli("push", "tier", PTXCACHE_DIR="ci")
    (order,) = Path("tier").rglob("*.next")
    header, *keys = order.read_text().splitlines()
    order.write_text("\n".join([header, "../../x", "f" * 64, *keys]))
    (entry,) = Path("tier").rglob(f"{keys[0]}/*")
    entry.write_bytes(entry.read_bytes().replace(b"101", b"666"))
    with served("tier", []) as (url, _):
        done = python("for n in (100, 101): print(ptxcache.compile_to_ptx(kernel(n)).hex())", PTXCACHE_SHARED=url)
    assert [value_in(bytes.fromhex(line)) for line in done.stdout.split()] == [100, 101] and len(entry_files()) == 2


def test_the_last_release_shares_a_cache_and_a_tier_with_orders(edited):
    old = release("4ef51c4")
    cli("push", "tier")
    assert orders() and list(Path("tier").rglob("*.next"))
    define("inc/v.h", 100)
    assert not python(FOUR, PTXCACHE_DIR="old", PTXCACHE_SHARED="tier", **old).stderr
    assert not python(FOUR, **old).stderr
    for command in (["verify"], ["list"], ["prune"], ["push", "tier"], ["list", "--from", "tier"]):
        assert not cli(*command, **old).stderr
    assert not python(FOUR).stderr


@pytest.mark.parametrize("value", [100, 200])
def test_ctrl_c_still_ends_the_process_by_that_signal(edited, value):
    """Python forgets an interrupt if anything that runs at exit defines a named tuple, as many an import does."""
    define("inc/v.h", value)
    python(START + "ask(0); ask(2); raise KeyboardInterrupt", status=-signal.SIGINT)
