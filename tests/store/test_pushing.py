"""PTXCACHE_PUSH."""

import os
import signal
import threading

import pytest
from servers import flaky_proxy, small_server
from support import cli, cli_json, entry_files, kernel, needs, python, spawn, wait_until, write

import ptxcache

pytestmark = pytest.mark.any_compiler


@pytest.mark.parametrize("kind", ["nginx", "s3"])
def test_eight_processes_fill_a_failing_tier_and_a_ninth_finds_everything(kind, request, tmp_path, monkeypatch):
    tier = request.getfixturevalue(kind)
    pytest.importorskip("cryptography")
    public_key = cli_json("keygen", "key")["public_key"]
    with flaky_proxy(os.environ["AWS_ENDPOINT"] if kind == "s3" else tier, tmp_path) as (url, failures):
        if kind == "s3":
            monkeypatch.setenv("AWS_ENDPOINT", url)
        else:
            tier = url
        # As servers do, they live on after their last compile.
        code = "for n in (0, %d, 10 + %d): ptxcache.cached(str(n), lambda: bytes(n + 1))\nprint(flush=True); input()"
        signed = {"PTXCACHE_PUSH": tier, "PTXCACHE_SIGNING_KEY": "key"}
        fleet = [spawn(code % (n, n), PTXCACHE_DIR=f"cache{n}", **signed) for n in range(8)]
        assert all(process.stdout.readline() for process in fleet)
        reader = {"PTXCACHE_SHARED": tier, "PTXCACHE_FROZEN": 1, "PTXCACHE_TRUSTED_KEYS": public_key}
        everything = "for n in [*range(8), *range(10, 18)]: assert ptxcache.cached(str(n), bytes) == bytes(n + 1)"
        wait_until(lambda: python(everything, status=None, **reader).returncode == 0, pause=0.5)
        assert [process.communicate("\n")[0] for process in fleet] == [""] * 8
    assert failures and len(entry_files()) == 16


def test_a_silent_tier_holds_up_no_compile_and_not_the_next_process():
    is_over = threading.Event()
    with small_server(lambda handler: is_over.wait()) as (url, requests):
        done = python("for value in range(3): ptxcache.build(kernel(value))", PTXCACHE_PUSH=url)
        asked = len(requests)
        python("ptxcache.build(kernel(4))", PTXCACHE_PUSH=url)
        is_over.set()
    assert done.stderr.count("\n") == 1 and "`ptxcache push`" in done.stderr and 0 < asked == len(requests)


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
    assert len(entry_files("tier")) == 2
