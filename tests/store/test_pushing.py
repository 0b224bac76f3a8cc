"""PTXCACHE_PUSH."""

import signal
import sys
import textwrap
import threading
import time

import pytest
from servers import keep_files, small_server
from support import cli, cli_json, entry_files, execute, kernel, needs, python, script, spawn, wait_until, write

import ptxcache

pytestmark = pytest.mark.any_compiler


def test_a_silent_tier_gives_one_warning_and_the_next_process_sends_what_is_left():
    is_back, files = threading.Event(), {}

    def respond(handler):
        if not is_back.is_set():
            return is_back.wait()
        return keep_files(handler, files)

    with small_server(respond) as (url, _):
        first = python("for n in range(3): ptxcache.cached(str(n), bytes)", PTXCACHE_PUSH=url)
        second = python("ptxcache.cached('3', bytes)", PTXCACHE_PUSH=url)
        assert first.stderr.count("\n") == 1 and "`ptxcache push`" in first.stderr and not second.stderr
        assert cli_json("stats")["unsent"] == 4
        is_back.set()
        wait_until(lambda: python("ptxcache.cached('3', bytes)", PTXCACHE_PUSH=url) and not cli_json("stats")["unsent"])
    assert sum(path.endswith(".index") for path in files) == 4


def test_a_large_entry_on_a_slow_link_arrives():
    files = {}
    with small_server(lambda handler: keep_files(handler, files, bytes_per_second=2e6)) as (url, _):
        done = python("import os; ptxcache.cached('k', lambda: os.urandom(8 << 20))", PTXCACHE_PUSH=url)
    assert not done.stderr and max(map(len, files.values())) > 8 << 20


def test_an_entry_that_the_server_refuses_holds_up_no_other():
    files = {}

    def respond(handler):
        size = int(handler.headers.get("Content-Length", 0))
        if size < 100_000:
            return keep_files(handler, files)
        handler.rfile.read(size)
        return handler.send_error(413)

    with small_server(respond) as (url, _):
        code = "for size in (200_000, *range(20)): ptxcache.cached(str(size), lambda: bytes(size))"
        assert "413" in python(code, PTXCACHE_PUSH=url).stderr
    assert sum(path.endswith(".index") for path in files) == 20


def test_all_of_a_keys_entries_reach_its_index():
    code = """
        for value in range(100, 104):
            open("v.h", "w").write(f"#define VALUE {value}")
            ptxcache.compile_to_ptx('#include "v.h"\\n' + kernel("VALUE"), include_dirs=["."])
        """
    files = {}
    with small_server(lambda handler: time.sleep(0.1) or keep_files(handler, files)) as (url, _):
        python(code, PTXCACHE_PUSH=url)
    (index,) = [data for path, data in files.items() if path.endswith(".index")]
    assert len(index.split()) == 4


ENDINGS = {
    "a server whose main thread has returned": """
        import threading, time
        threading.Thread(target=lambda: [(time.sleep(0.1), work(n)) for n in range(4)]).start()
        """,
    "a pool that is terminated": """
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(4))
        """,
}
WORK = "def work(n): ptxcache.cached(str(n), bytes)\n"


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_entry_arrives_from(ending):
    files = {}
    with small_server(lambda handler: time.sleep(0.1) or keep_files(handler, files)) as (url, _):
        assert not python(WORK + textwrap.dedent(ENDINGS[ending]), PTXCACHE_PUSH=url).stderr
    assert sum(path.endswith(".index") for path in files) == 4


def test_run_as_a_containers_first_process_sends_what_its_killed_command_made(nginx, tmp_path):
    container = ["unshare", "--pid", "--fork", "--mount-proc"]
    if execute([*container, "true"], status=None).returncode:
        pytest.skip("needs the right to make a PID namespace")
    code = script(WORK + "import os\nwork(1), work(2), os.kill(os.getpid(), 9)")
    execute([*container, sys.executable, "-m", "ptxcache", "run", "-c", code], status=137, PTXCACHE_PUSH=nginx)
    assert len(entry_files(tmp_path / "nginx/files/team")) == 2


def test_a_kill_during_a_push_leaves_nothing_damaged(nginx, tmp_path):
    big = "'__device__ int data[1 << 20] = {%d};' % value"
    process = spawn(f"for value in range(1, 99): ptxcache.build({big})", PTXCACHE_PUSH=nginx)
    files = tmp_path / "nginx/files/team"
    wait_until(lambda: len(entry_files(files)) >= 2)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert ptxcache.Cache(files).verify().damaged == ptxcache.Cache().verify().damaged == {}
    assert not python(f"value = 1; ptxcache.build({big})", PTXCACHE_SHARED=nginx, PTXCACHE_DIR="new").stderr


@needs("nvcc")
def test_the_launcher_and_a_multiprocessing_child_push_too():
    cli("nvcc", "-ptx", write("k.cu", kernel(1)), PTXCACHE_PUSH="tier")
    code = """
        import multiprocessing
        child = multiprocessing.get_context("fork").Process(target=ptxcache.build, args=[kernel(2)])
        child.start()
        child.join()
        """
    python(code, PTXCACHE_PUSH="tier")
    assert sorted(entry["kind"] for entry in cli_json("list", "--from", "tier")) == ["cubin", "ptx", "text"]
