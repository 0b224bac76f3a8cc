"""A shared tier behind HTTP GET and PUT."""

from __future__ import annotations

import contextlib
import io
import ipaddress
import logging
import os
import threading
import time
from concurrent.futures import Future
from typing import IO, NamedTuple
from urllib.parse import SplitResult, unquote, urljoin, urlsplit, urlunsplit
from urllib.request import getproxies, proxy_bypass

from ...base.keys import digest
from ...base.version import VERSION
from ..entry import MAX_ENTRY
from .tier import TooLarge, Unreachable, obeys_retry_after, read_timeout, too_large
from .token import ORIGIN_VARIABLE, is_presigned, origin_of, token_for

try:
    import urllib3
except ImportError:
    raise Unreachable("it needs urllib3, which pip installs with ptxcache") from None

# A transfer slower than this is not worth waiting for.
_MIN_BYTES_PER_SECOND = 1 << 20
_PUT_TIMEOUT = 30.0
_MAX_REDIRECTS = 5
_CONNECTIONS = 32
# The pauses are 0, 20, 40, ... and at most 300 ms: under 2 s in all, for a server that always fails.
_RETRIES = 10
_LONGEST_RETRY_AFTER = 5.0
_ABSENT = (404, 410)
_UNCHANGED = 304
_TOO_LARGE = 413
_THREAD_NAME = "ptxcache-http"

# urllib3 warns of each retry, and quotes the URL's query, which can hold a credential.
logging.getLogger("urllib3.connectionpool").addFilter(lambda record: record.threadName != _THREAD_NAME)


class _Version(NamedTuple):
    """Tells one version of a download from another. An older date is a change too: a release can be rolled back."""

    file: str
    etag: str
    modified: str
    length: str


def _file_at(url: str) -> str:
    return digest(url.partition("?")[0].encode(errors="replace"))


class _Transfer:
    """One GET or PUT and its deadline. The deadline is extended for each retry, and for each byte that arrives."""

    def __init__(self, url: str, data: bytes | None = None, body: IO[bytes] | None = None) -> None:
        """With `data`, the request is a PUT. The response is written to `body`."""
        self.url = url
        self.data = data
        self.method = "GET" if data is None else "PUT"
        self.known: _Version | None = None  # for a download: the version that we have
        self.found: _Version | None = None
        self.body = body or io.BytesIO()
        self.limit = MAX_ENTRY
        self.too_large = Unreachable("the server sends more than any entry holds")
        self.timeout = read_timeout.get() if data is None else _PUT_TIMEOUT
        self.allowance = self.timeout + len(data or b"") / _MIN_BYTES_PER_SECOND
        self.deadline = time.monotonic() + self.allowance
        self.obeys_retry_after = obeys_retry_after.get()
        self.result: Future[urllib3.BaseHTTPResponse] = Future()

    def is_unchanged(self, response: urllib3.BaseHTTPResponse) -> bool:
        is_same = response.status == 200 and self.found == self.known
        return self.known is not None and (is_same or response.status == _UNCHANGED)

    def restart(self, pause: float) -> None:
        self.deadline = time.monotonic() + pause + self.allowance

    def has_time(self) -> bool:
        return time.monotonic() < self.deadline


def _retries(transfer: _Transfer) -> urllib3.Retry:
    class Retry(urllib3.Retry):
        def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
            seconds = super().get_retry_after(response)
            if seconds and not transfer.obeys_retry_after:
                raise Unreachable(f"the server asks to be left alone for {seconds:.0f} s")
            return None if seconds is None else min(seconds, _LONGEST_RETRY_AFTER)

        def sleep(self, response: urllib3.BaseHTTPResponse | None = None) -> None:
            if not transfer.has_time():  # a silent server costs one timeout, not one for each retry
                raise Unreachable("timed out")
            transfer.restart(_LONGEST_RETRY_AFTER)
            super().sleep(response)
            transfer.restart(0)

    return Retry(
        total=_RETRIES,
        connect=2,
        other=2,
        redirect=False,
        status_forcelist=(429, 500, 502, 503, 504),
        allowed_methods=("GET", "PUT"),
        backoff_factor=0.01,
        backoff_max=0.3,
        backoff_jitter=0.01,
        raise_on_status=False,
    )


def _basic(user: str, password: str | None) -> str:
    pair = f"{unquote(user)}:{unquote(password or '')}"
    return urllib3.make_headers(basic_auth=pair.encode().decode("latin-1"))["authorization"]


def _bypasses_proxy(url: SplitResult) -> bool:
    """Whether `no_proxy` covers the URL. Python's own check knows host names, but not ranges like 10.0.0.0/8."""
    for entry in getproxies().get("no", "").split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(url.hostname or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return bool(proxy_bypass(url.netloc))


def _why(error: Exception) -> str:
    """A safe description of an error. urllib3's own messages can quote a URL or a header, and so a credential."""
    cause = getattr(error, "reason", None) or error
    if isinstance(cause, urllib3.exceptions.SSLError):
        return f"TLS failed ({cause}); for a private CA, set SSL_CERT_FILE"
    if isinstance(cause, urllib3.exceptions.ProxyError):
        return "its proxy cannot be reached"
    if isinstance(cause, urllib3.exceptions.NewConnectionError):
        return f"cannot connect ({cause.__cause__})"
    if isinstance(cause, urllib3.exceptions.TimeoutError):
        return "timed out"
    return f"the URL, the token or the server's answer is not valid HTTP ({type(cause).__name__})"


def _cure_for_refusal(url: str) -> str:
    if os.environ.get("PTXCACHE_TOKEN") and not token_for(url) and not is_presigned(url):
        return f"PTXCACHE_TOKEN goes to one origin, and not to this one unless {ORIGIN_VARIABLE} names it"
    return "check PTXCACHE_TOKEN, or the credentials in its URL"


class HttpTier:
    def __init__(self, location: str) -> None:
        try:
            url = urlsplit(location)
            host = url.netloc.rpartition("@")[2]
            self._base = urlunsplit((url.scheme, host, url.path.rstrip("/"), "", ""))
            self._origin = origin_of(self._base)
        except ValueError:
            raise Unreachable("its URL cannot be read; in a password, write / as %2F") from None
        self._query = f"?{url.query}" if url.query else ""
        self._basic = None if url.username is None else _basic(url.username, url.password)
        self._pools: dict[tuple[int, str | None], urllib3.PoolManager] = {}

    def _pool(self, url: str) -> urllib3.PoolManager:
        parts = urlsplit(url)
        proxies = {} if _bypasses_proxy(parts) else getproxies()
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        subject = os.getpid(), proxy  # a forked child must not share its parent's connections
        if subject not in self._pools:
            # OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR by itself.
            authority = os.environ.get("REQUESTS_CA_BUNDLE") if "SSL_CERT_FILE" not in os.environ else None
            if proxy is None:
                pool = urllib3.PoolManager(maxsize=_CONNECTIONS, ca_certs=authority)
            else:
                proxy = proxy if "://" in proxy else f"http://{proxy}"
                login = urlsplit(proxy)
                headers = {"Proxy-Authorization": _basic(login.username, login.password)} if login.username else {}
                pool = urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=_CONNECTIONS, ca_certs=authority)
            self._pools.setdefault(subject, pool)
        return self._pools[subject]

    def _headers(self, url: str, transfer: _Transfer) -> dict[str, str]:
        headers = {"User-Agent": f"ptxcache/{VERSION}"}
        if transfer.data is not None:  # a GET must have none, because a presigned URL's signature covers it
            headers["Content-Type"] = "application/octet-stream"
        if self._basic and origin_of(url) == self._origin:
            headers["Authorization"] = self._basic
        elif token := token_for(url):
            headers["Authorization"] = f"Bearer {token}"
        # An ETag means something only for the file that it came from, and a redirect may lead to another now.
        if transfer.known is not None and transfer.known.etag and transfer.known.file == _file_at(url):
            headers["If-None-Match"] = transfer.known.etag
        return headers

    def _request(self, transfer: _Transfer) -> urllib3.BaseHTTPResponse:
        url = transfer.url
        for _ in range(_MAX_REDIRECTS):
            response = self._pool(url).request(
                transfer.method,
                url,
                body=transfer.data,
                headers=self._headers(url, transfer),
                timeout=transfer.timeout,
                retries=_retries(transfer),
                redirect=False,
                preload_content=False,
            )
            target = response.get_redirect_location()
            if not target:
                found = [response.headers.get(name, "") for name in ("ETag", "Last-Modified", "Content-Length")]
                transfer.found = _Version(_file_at(url), *found)
                return response
            response.drain_conn()
            target = urljoin(url, target)
            if urlsplit(target).scheme not in ("https", urlsplit(url).scheme):
                raise Unreachable("it redirects from HTTPS to something else")
            url = target
        raise Unreachable("it redirects in a circle")

    def _read(self, response: urllib3.BaseHTTPResponse, transfer: _Transfer) -> None:
        transfer.body.seek(0)
        transfer.body.truncate()
        announced = response.length_remaining or 0
        while announced <= transfer.limit and (chunk := response.read1(1 << 16)):
            transfer.body.write(chunk)
            transfer.deadline += len(chunk) / _MIN_BYTES_PER_SECOND
            if transfer.body.tell() > transfer.limit or not transfer.has_time():
                break
        if max(announced, transfer.body.tell()) > transfer.limit or not transfer.has_time():
            response.close()
            raise transfer.too_large if transfer.has_time() else Unreachable("timed out")
        response.release_conn()

    def _exchange(self, transfer: _Transfer) -> urllib3.BaseHTTPResponse:
        for _ in range(_RETRIES):
            response = self._request(transfer)
            if transfer.is_unchanged(response):
                response.close()
                return response
            # urllib3 retries only until the headers have arrived, so a broken body is retried here.
            with contextlib.suppress(urllib3.exceptions.ProtocolError, urllib3.exceptions.SSLError):
                self._read(response, transfer)
                break
        else:
            raise Unreachable("its answers are cut off")
        is_absent = transfer.method == "GET" and response.status in _ABSENT
        if response.status == _TOO_LARGE:
            raise TooLarge("the server answers PUT with status 413; raise its limit, in nginx client_max_body_size")
        if response.status >= 300 and not is_absent:
            cure = f"; {_cure_for_refusal(transfer.url)}" if response.status in (401, 403) else ""
            raise Unreachable(f"the server answers {transfer.method} with status {response.status}{cure}")
        return response

    def _with_deadline(self, transfer: _Transfer) -> urllib3.BaseHTTPResponse:
        """Run the transfer on a thread, and wait for it until the deadline.

        A socket's timeout covers neither DNS lookup nor a server that sends very slowly. The thread is a daemon, and
        not an executor's, so that a stuck transfer cannot keep the program from exiting.
        """

        def exchange() -> None:
            try:
                transfer.result.set_result(self._exchange(transfer))
            except Unreachable as error:
                transfer.result.set_exception(error)
            except Exception as error:
                transfer.result.set_exception(Unreachable(_why(error)))

        try:
            threading.Thread(target=exchange, name=_THREAD_NAME, daemon=True).start()
        except RuntimeError:  # Python 3.12 starts no thread once it is ending
            exchange()
            return transfer.result.result()
        while transfer.has_time():
            try:
                return transfer.result.result(min(0.5, transfer.deadline - time.monotonic()))
            except TimeoutError:
                continue
        raise Unreachable("timed out")

    def get(self, path: str) -> bytes | None:
        body = io.BytesIO()
        response = self._with_deadline(_Transfer(f"{self._base}/{path}{self._query}", body=body))
        return None if response.status in _ABSENT else body.getvalue()

    def put(self, path: str, data: bytes) -> None:
        self._with_deadline(_Transfer(f"{self._base}/{path}{self._query}", data))

    def download(self, file: IO[bytes], version: str, limit: int) -> str | None:
        """See `Downloads`."""
        transfer = _Transfer(self._base + self._query, body=file)
        transfer.limit, transfer.too_large = limit, too_large(limit)
        if len(fields := version.split("\n")) == len(_Version._fields):
            transfer.known = _Version(*fields)
        response = self._with_deadline(transfer)
        if response.status in _ABSENT:
            raise Unreachable("there is no such bundle")
        if transfer.is_unchanged(response):
            return None
        found = transfer.found
        return "\n".join(found) if found is not None and (found.etag or found.modified) else ""
