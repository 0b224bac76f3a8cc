"""Real servers at 127.0.0.1, for the tests of shared tiers. conftest.py offers the fixtures."""

import contextlib
import functools
import http.client
import http.server
import os
import random
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from urllib.parse import urlsplit

import pytest
from support import free_port, python, wait_until, write

from ptxcache.store.shared.shared_cache import forget_servers

TOKEN = "s3cr3t-t0ken"


@contextlib.contextmanager
def server(command, port, **keywords):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **keywords)

    def listening():
        assert process.poll() is None, f"{command[0]} exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listening, pause=0.02)
        yield
    finally:
        process.kill()
        process.wait()


@pytest.fixture(autouse=True)
def no_remembered_servers():
    forget_servers()


@pytest.fixture
def nginx(tmp_path, monkeypatch):
    with nginx_server(tmp_path, monkeypatch) as port:
        yield f"http://127.0.0.1:{port}/team"


@pytest.fixture
def tls_nginx(tmp_path, monkeypatch):
    """Its certificate comes from a private CA, which SSL_CERT_FILE names."""
    key, certificate = tmp_path / "tls.key", tmp_path / "tls.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    command += ["-subj", "/CN=cache", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with nginx_server(tmp_path, monkeypatch, f" ssl; ssl_certificate {certificate}; ssl_certificate_key {key}") as port:
        yield f"https://127.0.0.1:{port}/team"


@contextlib.contextmanager
def nginx_server(tmp_path, monkeypatch, tls=""):
    program = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin") or pytest.skip("nginx is not installed")
    port, home = free_port(), tmp_path / "nginx"
    temps = " ".join(f"{kind}_temp_path {home}/tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = write(
        home / "nginx.conf",
        f"""daemon off; master_process off; pid {home}/pid; error_log {home}/log; {"user root;" * (os.geteuid() == 0)}
        events {{}}
        http {{ access_log off; {temps}
          server {{ listen 127.0.0.1:{port}{tls}; root {home}/files;
            dav_methods PUT; create_full_put_path on; client_max_body_size 0;
            if ($http_authorization != "Bearer {TOKEN}") {{ return 401; }} }} }}""",
    )
    monkeypatch.setenv("PTXCACHE_TOKEN", TOKEN)
    with server([program, "-e", home / "log", "-c", config], port):
        yield port


@pytest.fixture(scope="session")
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
            yield {
                "AWS_ENDPOINT": f"http://127.0.0.1:{port}",
                "AWS_ACCESS_KEY_ID": "key",
                "AWS_SECRET_ACCESS_KEY": TOKEN,
                "AWS_REGION": "us-east-1",
            }


@functools.cache
def make_bucket(endpoint):
    """An administrator's first write makes it. A new server then holds the next writes for some 15 seconds."""
    code = "import ptxcache.store.shared.schemes as s; s.make_tier('s3://kernels').put('ready', b'1')"
    for _ in range(2):
        wait_until(lambda: python(code, status=None, AWS_ENDPOINT=endpoint).returncode == 0, pause=0.5)


@pytest.fixture
def s3(seaweed, monkeypatch):
    for name, value in seaweed.items():
        monkeypatch.setenv(name, value)
    make_bucket(seaweed["AWS_ENDPOINT"])
    return f"s3://kernels/team{free_port()}"


@contextlib.contextmanager
def flaky_proxy(upstream, tmp_path):
    """Passes requests on to `upstream`, with TLS if it has it, but fails a fifth. Yields its URL and the failures."""
    url, chance, failures = urlsplit(upstream), random.Random(5), []
    connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True
        upstream = None

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, data = 0, [], b""
            if chance.random() < 0.2:
                status = chance.choice([429, 500, 502, 503, 0])
                failures.append(status)
            else:
                self.upstream = self.upstream or connect(url.netloc)
                self.upstream.request(self.command, self.path, body, dict(self.headers))
                answer = self.upstream.getresponse()
                status, headers, data = answer.status, answer.getheaders(), answer.read()
            if not status:
                self.close_connection = True
                return
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() in ("etag", "last-modified", "content-type"):
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_PUT = do_POST = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as running:
        if url.scheme == "https":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tmp_path / "tls.pem", tmp_path / "tls.key")
            running.socket = context.wrap_socket(running.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=running.serve_forever, kwargs={"poll_interval": 0.02}).start()
        try:
            yield f"{url.scheme}://127.0.0.1:{running.server_port}{url.path}", failures
        finally:
            running.shutdown()


@contextlib.contextmanager
def small_server(respond, note=lambda handler: handler.headers):
    """Yields its URL, and a list with what `note` gives for each request."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(note(self))
            with contextlib.suppress(OSError):
                respond(self)

        do_PUT = do_POST = do_DELETE = do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, kwargs={"poll_interval": 0.02}).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}", requests
        finally:
            running.shutdown()


def keep_files(handler, files, bytes_per_second=1e12):
    """For `small_server`: answers as a tier whose files are in a dict."""
    if handler.command == "PUT":
        data = handler.rfile.read(int(handler.headers["Content-Length"]))
        time.sleep(len(data) / bytes_per_second)
        files[handler.path] = data
    body = files.get(handler.path, b"") if handler.command == "GET" else b""
    handler.send_response(200 if handler.path in files else 404)
    handler.send_header("Content-Length", str(len(body)))
    handler.end_headers()
    handler.wfile.write(body)
