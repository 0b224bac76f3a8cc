"""Tiers that fail, redirect, or want credentials. All are at 127.0.0.1."""

import base64
import os
import time

import pytest
from servers import TOKEN, flaky_proxy, small_server
from support import cli, cli_json, compiled, free_port, kernel, python, spawn

import ptxcache
from ptxcache.store.shared.schemes import make_tier

pytestmark = pytest.mark.any_compiler

# PTXCACHE_TEST_FULL=1 gives the size that we promise. It takes minutes on two cores.
PROCESSES, KERNELS = (32, 200) if os.environ.get("PTXCACHE_TEST_FULL") else (4, 30)


def answer(handler, status, body=b"", **headers):
    handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
    handler.send_response(status)
    for name, value in (headers | {"Content-Length": len(body)}).items():
        handler.send_header(name.replace("_", "-"), str(value))
    handler.end_headers()
    handler.wfile.write(body)


@pytest.mark.parametrize("kind", ["tls_nginx", "s3"])
def test_frozen_readers_and_a_push_get_through_a_proxy_that_fails_a_fifth(kind, request, tmp_path, monkeypatch):
    tier = request.getfixturevalue(kind)
    for value in range(KERNELS):
        ptxcache.compile_to_ptx(kernel(value))
    with flaky_proxy(os.environ["AWS_ENDPOINT"] if kind == "s3" else tier, tmp_path) as (url, failures):
        if kind == "s3":
            monkeypatch.setenv("AWS_ENDPOINT", url)
        else:
            tier = url
        assert cli_json("push", tier) == {"pushed": KERNELS}
        code = f"print(len({{ptxcache.compile_to_ptx(kernel(v)) for v in range({KERNELS})}}))"
        frozen = {"PTXCACHE_SHARED": tier, "PTXCACHE_FROZEN": 1}
        readers = [spawn(code, PTXCACHE_DIR=tmp_path / f"reader{n}", **frozen) for n in range(PROCESSES)]
        assert [reader.communicate() for reader in readers] == [(f"{KERNELS}\n", "")] * PROCESSES
    assert len(failures) > PROCESSES * KERNELS / 4


def test_an_unknown_ca_is_named(tls_nginx):
    done = python("ptxcache.compile_to_ptx(kernel(1))", PTXCACHE_SHARED=tls_nginx, SSL_CERT_FILE=None)
    assert "SSL_CERT_FILE" in done.stderr


def test_a_frozen_miss_blames_the_tier_and_asks_it_again():
    with small_server(lambda handler: answer(handler, 403)) as (url, requests):
        cache = ptxcache.Cache(shared=url, frozen=True)
        for _ in range(3):
            with pytest.raises(ptxcache.CacheMissError, match="status 403"):
                compiled(kernel(1), cache=cache)
    assert len(requests) >= 3


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_a_frozen_process_outwaits_a_stalled_answer(scheme, tmp_path):
    compiled(kernel(100))
    cli("push", tmp_path / "served/bucket")

    def respond(handler):
        if len(requests) == 1:
            time.sleep(3)
        file = tmp_path / "served" / handler.path.lstrip("/")
        if file.is_file():
            answer(handler, 200, file.read_bytes(), Last_Modified="Thu, 01 Jan 2026 00:00:00 GMT")
        else:
            answer(handler, 404)

    with small_server(respond) as (url, requests):
        place = f"{url}/bucket" if scheme == "http" else "s3://bucket"
        variables = {"PTXCACHE_SHARED": place, "PTXCACHE_FROZEN": 1, "AWS_ENDPOINT": url, "HOME": os.getcwd()}
        code = "print(ptxcache.compile_source(kernel(100), output='ptx').hit)"
        assert python(code, PTXCACHE_DIR=tmp_path / "new", **variables).stdout == "True\n"


def test_retry_after_is_obeyed():
    times = []

    def respond(handler):
        times.append(time.monotonic())
        answer(handler, 429, Retry_After=1) if len(times) == 1 else answer(handler, 200, b"data")

    with small_server(respond) as (url, _):
        assert make_tier(url).get("x") == b"data"
    assert times[1] - times[0] >= 1


def test_an_at_sign_in_the_path_changes_no_host(monkeypatch):
    monkeypatch.setenv("PTXCACHE_TOKEN", TOKEN)
    with (
        small_server(lambda handler: answer(handler, 404)) as (url, asked),
        small_server(lambda handler: answer(handler, 404)) as (other, strays),
    ):
        ptxcache.compile_to_ptx(kernel(1), cache=ptxcache.Cache(shared=f"{url}/team@{other.removeprefix('http://')}/x"))
    assert not strays and asked[0]["Authorization"] == f"Bearer {TOKEN}"
    assert asked[0]["User-Agent"] == f"ptxcache/{ptxcache.__version__}"


def test_basic_credentials_and_a_redirected_put():
    with (
        small_server(lambda handler: answer(handler, 201)) as (other, stored),
        small_server(lambda handler: answer(handler, 307, Location=f"{other}/there")) as (url, asked),
    ):
        make_tier(url.replace("//", "//ci:p%2Fw@")).put("x", b"data")
    assert asked[0]["Authorization"] == "Basic " + base64.b64encode(b"ci:p/w").decode()
    assert stored[0]["Content-Length"] == "4" and "Authorization" not in stored[0]


def test_a_proxy_is_used(monkeypatch):
    target = f"http://127.0.0.1:{free_port()}"
    with small_server(lambda handler: answer(handler, 200, handler.path.encode())) as (proxy, _):
        monkeypatch.setenv("http_proxy", proxy)
        assert make_tier(target).get("x") == f"{target}/x".encode()


def test_a_tier_that_is_slower_than_compiling_is_dropped(warnings_of):
    with small_server(lambda handler: (time.sleep(0.9), answer(handler, 404))) as (url, requests):
        for value in range(100, 108):
            assert compiled(kernel(value), cache=ptxcache.Cache(shared=url)) == (value, False)
    assert len(requests) < 5
    assert len(warnings_of()) == 1 and "slower than compiling" in warnings_of()[0]


def test_a_bucket_that_does_not_exist(s3):
    assert "no such bucket" in python("ptxcache.compile_to_ptx(kernel(1))", PTXCACHE_SHARED="s3://nothing").stderr


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_a_body_that_is_cut_off_is_fetched_again(scheme):
    def respond(handler):
        handler.send_response(200)
        handler.send_header("Content-Length", "4")
        handler.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
        handler.end_headers()
        handler.wfile.write(b"data" if len(requests) > 2 else b"da")

    with small_server(respond) as (url, requests):
        place = url if scheme == "http" else "s3://bucket"
        code = f"from ptxcache.store.shared.schemes import make_tier; print(make_tier({place!r}).get('x'))"
        assert python(code, AWS_ENDPOINT=url, HOME=os.getcwd()).stdout == "b'data'\n"


def test_retry_after_does_not_hold_up_a_compile(warnings_of):
    with small_server(lambda handler: answer(handler, 503, Retry_After=60)) as (url, requests):
        assert compiled(kernel(100), cache=ptxcache.Cache(shared=url)) == (100, False)
    assert len(requests) == 1 and "60 s" in warnings_of()[0]


@pytest.mark.parametrize(("no_proxy", "is_direct"), [("a.test, 127.0.0.0/8", True), ("10.0.0.0/8,::1/128", False)])
def test_no_proxy_takes_ranges(no_proxy, is_direct, monkeypatch):
    with small_server(lambda handler: answer(handler, 200, handler.path.encode())) as (url, _):
        monkeypatch.setenv("http_proxy", url)
        monkeypatch.setenv("no_proxy", no_proxy)
        assert (make_tier(url).get("x") == b"/x") is is_direct
