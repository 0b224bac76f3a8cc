"""Shared tiers, on real servers at 127.0.0.1."""

import contextlib
import http.server
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from project import APPLICATION, make_project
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
    wait_until,
    write,
)

import ptxcache
from ptxcache.cache.public import lookup_of
from ptxcache.store.shared.shared_cache import forget_servers
from ptxcache.warming.transfer import push_entries

TOKEN = "s3cr3t-t0ken"


@contextlib.contextmanager
def server(command, port, **keywords):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **keywords)

    def listening():
        assert process.poll() is None, f"{command[0]} exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listening)
        yield
    finally:
        process.kill()
        process.wait()


@pytest.fixture(autouse=True)
def no_remembered_servers():
    forget_servers()


@pytest.fixture
def nginx(tmp_path, monkeypatch):
    program = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin") or pytest.skip("nginx is not installed")
    port, home = free_port(), tmp_path / "nginx"
    temps = " ".join(f"{kind}_temp_path {home}/tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = write(
        home / "nginx.conf",
        f"""daemon off; master_process off; pid {home}/pid; error_log {home}/log; {"user root;" * (os.geteuid() == 0)}
        events {{}}
        http {{ access_log off; {temps}
          server {{ listen 127.0.0.1:{port}; root {home}/files;
            dav_methods PUT; create_full_put_path on; client_max_body_size 0;
            if ($http_authorization != "Bearer {TOKEN}") {{ return 401; }} }} }}""",
    )
    monkeypatch.setenv("PTXCACHE_TOKEN", TOKEN)
    with server([program, "-e", home / "log", "-c", config], port):
        yield f"http://127.0.0.1:{port}/team"


@pytest.fixture(scope="module")
def seaweed():
    pytest.importorskip("obstore")
    program = shutil.which("weed") or pytest.skip("SeaweedFS (weed) is not installed")
    names = [
        "master.port",
        "master.port.grpc",
        "volume.port",
        "volume.port.grpc",
        "filer.port",
        "filer.port.grpc",
        "s3.port.grpc",
    ]
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        identity = f'{{"name": "ci", "credentials": [{{"accessKey": "key", "secretKey": "{TOKEN}"}}], "actions": ["Admin", "Read", "Write", "List"]}}'
        config = write(f"{home}/s3.json", f'{{"identities": [{identity}]}}')
        command = [program, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={home}", "-s3", f"-s3.port={port}"]
        command += [
            f"-s3.config={config}",
            "-master.volumeSizeLimitMB=8",
            *(f"-{name}={free_port()}" for name in names),
        ]
        usage = subprocess.run([program, "server", "-h"], capture_output=True, text=True).stderr
        optional = {"-master.telemetry": "false", "-s3.port.iceberg": "0", "-s3.port.lance": "0"}
        command += [f"{flag}={value}" for flag, value in optional.items() if flag in usage]
        with server(command, port, cwd=home):
            yield port


@pytest.fixture
def s3(seaweed, monkeypatch):
    variables = {
        "ENDPOINT": f"http://127.0.0.1:{seaweed}",
        "ACCESS_KEY_ID": "key",
        "SECRET_ACCESS_KEY": TOKEN,
        "REGION": "us-east-1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    # An administrator's first write makes the bucket, once the volume server has come up.
    code = "ptxcache.store.shared.schemes.make_tier('s3://kernels').put('ready', b'1')"
    wait_until(lambda: python("import ptxcache.store.shared.schemes\n" + code, status=None).returncode == 0)
    return f"s3://kernels/team{free_port()}"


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


@contextlib.contextmanager
def small_server(respond):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.headers)
            with contextlib.suppress(OSError):
                respond(self)

        do_PUT = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, kwargs={"poll_interval": 0.02}).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}", requests
        finally:
            running.shutdown()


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
def test_a_bad_server_is_asked_once_and_costs_one_warning(respond, warnings_of):
    with small_server(respond) as (url, requests):
        cache = ptxcache.Cache(shared=url)
        assert [compiled(kernel(v), cache=cache) for v in (100, 200, 300)] == [(v, False) for v in (100, 200, 300)]
        assert len(requests) == 1 and len(warnings_of()) == 1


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
