"""Running a tier: filling it, looking into it, taking entries back, and outages."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from servers import flaky_proxy, keep_files, small_server
from support import cli, cli_json, entry_files, environment, kernel, python, release, script, spawn, write

import ptxcache

pytestmark = pytest.mark.any_compiler

POD = """
    import itertools, sys, time
    for number in itertools.count(int(sys.argv[1]) * 1000):
        ptxcache.cached(str(number), lambda: b"%d" % number * 2000)
        print(number, flush=True)
        time.sleep(0.2)
    """
READER = "for number in {}: assert ptxcache.cached(str(number), bytes) == b'%d' % number * 2000"


def fill_with_pods_that_are_stopped(tier):
    """The numbers of the results that the pods finished."""
    chance = random.Random(1)
    command = [sys.executable, "-m", "ptxcache", "run", "--with", "pycuda", write("pod.py", script(POD))]
    variables = {"PTXCACHE_PUSH": tier, "PTXCACHE_SIGNING_KEY": "key"}
    pods = [
        subprocess.Popen(
            [*command, str(n)], env=environment(PTXCACHE_DIR=f"pod{n}", **variables), stdout=subprocess.PIPE
        )
        for n in range(8)
    ]
    finished = []
    for pod in pods:
        finished.append(int(pod.stdout.readline()))
        time.sleep(chance.random() / 5)
        pod.send_signal(signal.SIGTERM)
    for pod in pods:
        with pod:
            finished += map(int, pod.stdout.read().split())
        assert pod.returncode == -signal.SIGTERM
    return finished


@pytest.mark.parametrize("kind", ["nginx", "s3"])
def test_a_fleet_fills_a_failing_tier_and_its_operator_revokes_and_prunes(kind, request, tmp_path, monkeypatch):
    tier = request.getfixturevalue(kind)
    pytest.importorskip("cryptography")
    public_key = cli_json("keygen", "key")["public_key"]
    with flaky_proxy(os.environ["AWS_ENDPOINT"] if kind == "s3" else tier, tmp_path) as (url, failures):
        if kind == "s3":
            monkeypatch.setenv("AWS_ENDPOINT", url)
        else:
            tier = url
        listable = tier if kind == "s3" else tmp_path / "nginx/files/team"
        finished = fill_with_pods_that_are_stopped(tier)
        ninth = {"PTXCACHE_SHARED": tier, "PTXCACHE_FROZEN": 1, "PTXCACHE_TRUSTED_KEYS": public_key}
        python(READER.format(finished), **ninth)
        listed = cli_json("list", "--from", listable)
        assert len(listed) >= len(finished) and {entry["signer"] for entry in listed} == {public_key}
        assert all(0 <= time.time() - entry["pushed"] < 600 for entry in listed)

        python("ptxcache.cached('0', lambda: b'0' * 2000)", PTXCACHE_DIR="one")
        key = cli_json("list", PTXCACHE_DIR="one")[0]["key"]
        assert cli_json("revoke", key, "--from", tier)["entries"] == 1
        assert cli_json("push", tier, PTXCACHE_DIR="one")["pushed"] == 0
        assert "revoked" in python(READER.format([0]), status=1, PTXCACHE_DIR="tenth", **ninth).stderr

        cli("prune", "--from", listable, "--max-size", "50K")
        left = cli_json("stats", "--from", listable)
        assert 0 < left["size"] <= 50 << 10 and left["revoked"] == 1
        assert cli_json("verify", "--from", listable) == {"checked": left["entries"], "damaged": {}, "repaired": 0}
        assert cli_json("push", tier, PTXCACHE_DIR="one")["pushed"] == 0
    assert failures


def test_a_failed_verification_names_the_tier_and_its_advice_cures():
    python("ptxcache.cached('k', lambda: b'bad')", PTXCACHE_PUSH="tier", PTXCACHE_DIR="sick")
    good = "print(ptxcache.cached('k', lambda: b'good'))"
    python(good, PTXCACHE_SHARED="tier")
    said = python(good, status=1, PTXCACHE_SHARED="tier", PTXCACHE_VERIFY=1).stderr
    for advice in said.split("`")[1::2]:
        cli(*advice.split()[1:])
    cli("push", "tier", PTXCACHE_DIR="sick")
    assert python(good, PTXCACHE_SHARED="tier", PTXCACHE_PUSH="tier").stdout == "b'good'\n"
    assert python(good, PTXCACHE_SHARED="tier", PTXCACHE_DIR="new", PTXCACHE_FROZEN=1).stdout == "b'good'\n"


def test_an_earlier_release_does_not_restore_what_was_revoked():
    old = release("e6b3575")
    python("ptxcache.compile_to_ptx(kernel(100))", PTXCACHE_DIR="old", PTXCACHE_PUSH="tier", **old)
    (entry,) = cli_json("list", "--from", "tier")
    cli("revoke", entry["key"][:8], "--from", "tier")
    for variables in (old, {}):
        cli("push", "tier", PTXCACHE_DIR="old", **variables)
    assert cli_json("list", "--from", "tier") == []


def test_verify_finds_and_removes_damage_in_a_tier():
    python("for key in 'ab': ptxcache.cached(key, bytes)", PTXCACHE_PUSH="tier")
    entry_files("tier")[0].write_bytes(b"junk")
    assert "1 damaged" in cli("verify", "--from", "tier", status=1).stdout
    cli("verify", "--from", "tier", "--repair")
    assert len(entry_files("tier")) == len(list(Path("tier").rglob("*.index"))) == 1


def test_wrong_use_names_the_cause(nginx):
    assert "whole key" in cli("revoke", "abc", "--from", nginx, status=2).stderr
    assert "no entry" in cli("revoke", "a" * 64, "--from", nginx, status=1).stderr
    assert "cannot be listed" in cli("list", "--from", nginx, status=2).stderr
    assert "--max-size" in cli("prune", "--from", ".", status=2).stderr


def test_one_process_waits_for_a_silent_tier():
    is_over = threading.Event()
    with small_server(lambda handler: is_over.wait()) as (url, requests):
        said = [python(f"ptxcache.cached('{n}', bytes)", PTXCACHE_SHARED=url).stderr for n in range(3)]
        is_over.set()
    assert len(requests) == 1 and "timed out" in said[0] and said[1:] == ["", ""]


def bundle_of(value):
    python(f"ptxcache.compile_to_ptx(kernel({value})), ptxcache.compile_to_ptx(kernel(0))", PTXCACHE_DIR=f"for{value}")
    cli("export", f"{value}.zip", PTXCACHE_DIR=f"for{value}")
    return Path(f"{value}.zip").read_bytes()


def test_one_rank_waits_for_a_bundles_silent_server():
    files, is_silent, is_over = {"/k.zip": bundle_of(100)}, threading.Event(), threading.Event()
    with small_server(lambda handler: is_over.wait() if is_silent.is_set() else keep_files(handler, files)) as server:
        url, requests = server
        code = f"ptxcache.use_bundle('{url}/k.zip'); assert ptxcache.compile_source(kernel(100), output='ptx').hit"
        python(code)
        is_silent.set()
        ranks = [spawn(code) for _ in range(4)]
        assert all("using the copy" in rank.communicate()[1] and rank.returncode == 0 for rank in ranks)
        is_over.set()
    assert len(requests) == 2


def test_a_presigned_bundle_is_rolled_back_and_outlives_a_clear(cache):
    bundles = {100: bundle_of(100), 200: bundle_of(200)}

    def respond(handler):
        handler.send_response(403 if "Content-Type" in handler.headers or "Authorization" in handler.headers else 200)
        handler.send_header("Last-Modified", handler.date_time_string(1e9 + latest))
        handler.end_headers()
        handler.wfile.write(bundles[latest])

    with small_server(respond) as (url, _):
        for latest in (200, 100):
            code = f"""
                ptxcache.use_bundle("{url}/latest.zip?Signature={latest}")
                ptxcache.compile_to_ptx(kernel({latest}))
                if {latest} == 100:
                    ptxcache.Cache().clear()
                ptxcache.compile_to_ptx(kernel(0))
                """
            assert not python(code, PTXCACHE_FROZEN=1, PTXCACHE_TOKEN="t", PTXCACHE_TOKEN_FOR=url).stderr


def test_hits_are_counted_by_origin():
    bundle_of(100)
    python("ptxcache.compile_to_ptx(kernel(200))", PTXCACHE_DIR="other", PTXCACHE_PUSH="tier")
    cache = ptxcache.Cache(shared=["100.zip", "tier"])
    ptxcache.compile_to_ptx(kernel(100), cache=cache)
    assert cache.stats().seconds_saved > 0
    for value in (200, 200, 300):
        ptxcache.compile_to_ptx(kernel(value), cache=cache)
    counts = cli_json("stats")["compilers"]["nvrtc"]
    assert [counts[name] for name in ("local_hits", "bundle_hits", "tier_hits", "misses")] == [1, 1, 1, 1]
    assert counts["seconds_compiling"] > 0
