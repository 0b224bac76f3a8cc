"""Shared tiers, on real servers at 127.0.0.1."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from project import APPLICATION, make_project
from servers import TOKEN, small_server
from support import (
    STORES_VALUE,
    all_files,
    cli,
    cli_json,
    compiled,
    define,
    entry_files,
    free_port,
    kernel,
    python,
)

import ptxcache
from ptxcache.api.cache import lookup_of
from ptxcache.warming.transfer import push_entries

pytestmark = pytest.mark.any_compiler


@pytest.fixture(params=["directory", "nginx", "s3"])
def tier(request, tmp_path):
    return str(tmp_path / "nfs") if request.param == "directory" else request.getfixturevalue(request.param)


def test_push_then_read_from_another_machine(tier, tmp_path):
    manifest = make_project()
    assert cli_json("warm", manifest, "--arch", 90, "--push", tier)["pushed"] > 0
    assert cli_json("push", tier, manifest, "--arch", 90) == {"pushed": 0}
    other = {"cwd": "project", "PTXCACHE_DIR": tmp_path / "other", "PTXCACHE_FROZEN": 1}
    done = python(APPLICATION, PTXCACHE_SHARED=f"{tmp_path / 'cache/..'},{tier}", **other)
    assert (done.stdout.split(), done.stderr) == (["True", "sm_90"], "")
    assert python(APPLICATION, **other).stdout.split() == ["True", "sm_90"], "it was copied locally"
    # A miss is no error, and nothing is written unasked.
    assert python("ptxcache.compile_to_ptx(kernel(5))", PTXCACHE_SHARED=tier).stderr == ""
    python("ptxcache.compile_to_ptx(kernel(5))", PTXCACHE_SHARED=tier, status=1, **other)
    assert not any(TOKEN.encode() in path.read_bytes() for path in all_files())


def test_the_log_names_the_tier_that_had_the_entry(tmp_path):
    code = "ptxcache.compile_to_ptx(kernel(5))"
    python(code)
    cli("push", tmp_path / "nfs")
    log = python(code, PTXCACHE_DIR="other", PTXCACHE_SHARED=tmp_path / "nfs", PTXCACHE_LOG=1).stderr
    assert f"in {tmp_path / 'nfs'}" in log


def test_parallel_pushers_keep_each_others_candidates(tier, tmp_path):
    source, values = '#include "v.h"\n' + STORES_VALUE, (100, 200, 300, 400)
    for value in values:
        compiled(source, include_dirs=[define(f"{value}/v.h", value).parent], cache=ptxcache.Cache(f"cache{value}"))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda value: cli("push", tier, PTXCACHE_DIR=f"cache{value}"), values))
    code = f"print([ptxcache.compile_source({source!r}, output='ptx', include_dirs=[str(v)]).hit for v in {values}])"
    assert python(code, PTXCACHE_SHARED=tier).stdout.strip() == str([True] * 4)


def test_what_is_fetched_is_verified_and_a_push_mends_it(nginx, tmp_path, warnings_of):
    source = ptxcache.Cache("source")
    compiled(kernel(100), cache=source)
    push_entries(lookup_of(source), nginx, None)
    (stored,) = entry_files(tmp_path / "nginx/files/team")
    stored.write_bytes(stored.read_bytes().replace(b", 100;", b", 666;"))
    assert compiled(kernel(100), cache=ptxcache.Cache(shared=nginx)) == (100, False) and len(warnings_of()) == 1
    assert push_entries(lookup_of(source), nginx, None) == 1
    assert compiled(kernel(100), cache=ptxcache.Cache("third", shared=nginx)) == (100, True)


@pytest.mark.lean_headers
def test_wrong_credentials_are_reported_and_never_shown(tier):
    if "://" not in tier:
        tier = "/proc/nope"
    wrong = {"PTXCACHE_TOKEN": "wr0ng", "AWS_SECRET_ACCESS_KEY": "wr0ng", "PTXCACHE_LOG": 1}
    urls = [tier, *([tier.replace("//", "//me:wr0ng@") + "?sig=wr0ng"] * tier.startswith("http"))]
    for index, url in enumerate(urls):
        read = python(
            f"for v in (1, 2): ptxcache.compile_to_ptx(kernel({index} * 9 + v))", PTXCACHE_SHARED=url, **wrong
        ).stderr
        said = (
            read
            + cli("push", url, status=1, **wrong).stderr
            + cli("doctor", PTXCACHE_SHARED=url, status=1, **wrong).stdout
        )
        assert read.count("going on without it") == 1 and "wr0ng" not in said


def test_s3_in_a_forked_child_does_not_hang(s3):
    code = """
        import os
        ptxcache.compile_to_ptx(kernel(1))
        if os.fork() == 0:
            print(ptxcache.compile_source(kernel(2)).hit, flush=True)
            os._exit(0)
        os.wait()
        """
    done = python(code, PTXCACHE_SHARED=s3)
    assert done.stdout == "False\n" and "forked" in done.stderr


def raw(text):
    return lambda handler: handler.wfile.write(text.encode())


def drip(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    for _ in range(100):
        handler.wfile.write(b"0")
        time.sleep(0.1)


@pytest.mark.parametrize(
    "respond",
    [
        lambda _: time.sleep(5),
        drip,
        raw("HTTP/1.0 500 Oops\r\n\r\n"),
        raw("HTTP/1.0 200 OK\r\n\r\n<html>log in</html>"),
        raw("SSH-2.0\r\n"),
        raw(""),
    ],
    ids=["silent", "dripping", "failing", "a-login-page", "not-http", "hanging-up"],
)
def test_a_bad_server_is_asked_for_one_key_and_costs_one_warning(respond, warnings_of):
    with small_server(respond) as (url, requests):
        cache = ptxcache.Cache(shared=url)
        assert compiled(kernel(100), cache=cache) == (100, False)
        with_retries = len(requests)
        assert [compiled(kernel(v), cache=cache) for v in (200, 300)] == [(200, False), (300, False)]
        assert 1 <= with_retries == len(requests) <= 11 and len(warnings_of()) == 1


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_a_dead_server(scheme):
    if scheme == "s3":
        pytest.importorskip("obstore")
    address = f"http://127.0.0.1:{free_port()}"
    variables = {"PTXCACHE_SHARED": address if scheme == "http" else "s3://bucket", "AWS_ENDPOINT": address}
    done = python("for v in (1, 2): ptxcache.compile_to_ptx(kernel(v))", **variables)
    assert done.stderr.count("ptxcache:") == 1 and "going on without it" in done.stderr


def test_the_token_does_not_follow_a_redirect_to_another_host(monkeypatch):
    monkeypatch.setenv("PTXCACHE_TOKEN", TOKEN)
    with small_server(raw("HTTP/1.0 404 No\r\n\r\n")) as (elsewhere, seen_there):

        def redirect(handler):
            target = elsewhere if handler.path == "/moved" else "/moved"
            raw(f"HTTP/1.0 307 Moved\r\nLocation: {target}\r\n\r\n")(handler)

        with small_server(redirect) as (url, seen_here):
            assert compiled(kernel(100), cache=ptxcache.Cache(shared=url)) == (100, False)
    assert [headers["Authorization"] for headers in seen_here] == [f"Bearer {TOKEN}"] * 2
    assert [headers["Authorization"] for headers in seen_there] == [None]


def test_a_cache_directory_is_a_tier_as_it_is():
    compiled(kernel(100), cache=ptxcache.Cache("theirs"))
    before = all_files("theirs")
    assert compiled(kernel(100), cache=ptxcache.Cache(shared=[Path("theirs")])) == (100, True)
    assert all_files("theirs") == before and len(entry_files()) == 1
