"""A shared tier behind HTTP GET and PUT."""

from __future__ import annotations

import base64
import http.client
import os
import threading
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from ..entry import MAX_ENTRY
from .tier import TIMEOUT, Tier, Unreachable

# A transfer slower than this is not worth waiting for.
_MIN_BYTES_PER_SECOND = 1 << 20
_PUT_TIMEOUT = 30.0


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Follows a GET, with credentials only while the scheme, host and port stay the same."""

    def redirect_request(self, req: urllib.request.Request, *rest: Any) -> urllib.request.Request | None:
        follower = super().redirect_request(req, *rest)
        if follower is None or follower.type not in ("https", req.type):
            return None
        secret = req.unredirected_hdrs.get("Authorization")
        if secret and (follower.type, follower.host) == tuple(urllib.parse.urlsplit(req.full_url)[:2]):
            follower.add_unredirected_header("Authorization", secret)
        return follower


class HttpTier(Tier):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._location = location
        self._opener = urllib.request.build_opener(_Redirects)

    def _request(self, method: str, path: str, data: bytes | None) -> urllib.request.Request:
        url = urllib.parse.urlsplit(self._location)
        address = f"{self.name.rstrip('/')}/{path}" + (f"?{url.query}" if url.query else "")
        request = urllib.request.Request(address, data, {"Content-Type": "application/octet-stream"}, method=method)
        if url.username is not None:
            pair = urllib.parse.unquote(f"{url.username}:{url.password or ''}")
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}")
        elif token := os.environ.get("PTXCACHE_TOKEN", "").strip():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        return request

    def _exchange(self, method: str, path: str, data: bytes | None, timeout: float, body: bytearray) -> bool:
        """Fill `body`; False for a GET of something that is not there."""
        try:
            with self._opener.open(self._request(method, path, data), timeout=timeout) as response:
                while chunk := response.read1(1 << 16):
                    body += chunk
                    if len(body) > MAX_ENTRY:
                        raise Unreachable("the server sends more than any entry holds")
        except urllib.error.HTTPError as error:
            error.close()
            if method == "GET" and error.code in (404, 410):
                return False
            cure = "; check PTXCACHE_TOKEN" if error.code in (401, 403) else ""
            raise Unreachable(f"the server answers {method} with status {error.code}{cure}") from None
        except (http.client.HTTPException, ValueError) as error:  # their texts can quote a URL or a header
            raise Unreachable(
                f"the URL, the token or the server's answer is not valid HTTP ({type(error).__name__})"
            ) from None
        except urllib.error.URLError as error:
            raise Unreachable(str(error.reason)) from None
        return True

    def _bounded(self, method: str, path: str, data: bytes | None, timeout: float) -> bytes | None:
        """A socket's timeout covers neither name lookup nor a server that drips, so wait on a thread."""
        body = bytearray()
        outcome: list[bool | OSError] = []

        def exchange() -> None:
            try:
                outcome.append(self._exchange(method, path, data, timeout, body))
            except OSError as error:
                outcome.append(error)

        thread = threading.Thread(target=exchange, name="ptxcache-http", daemon=True)
        thread.start()
        thread.join(timeout + len(data or b"") / _MIN_BYTES_PER_SECOND)
        credited = 0
        while thread.is_alive() and len(body) - credited > 1 << 16:
            allowance, credited = (len(body) - credited) / _MIN_BYTES_PER_SECOND, len(body)
            thread.join(allowance)
        if not outcome:
            raise Unreachable("timed out")
        if isinstance(outcome[0], OSError):
            raise outcome[0]
        return bytes(body) if outcome[0] else None

    def get(self, path: str) -> bytes | None:
        data = self._bounded("GET", path, None, TIMEOUT)
        if data and path.endswith(".index") and data.strip(b"0123456789abcdef-\n"):
            raise Unreachable("the server's answer is not a cache's")
        return data

    def put(self, path: str, data: bytes) -> None:
        self._bounded("PUT", path, data, _PUT_TIMEOUT)
