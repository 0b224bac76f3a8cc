"""A shared tier in S3, Google Cloud Storage or Azure Blob Storage, through obstore."""

from __future__ import annotations

import io
import os
import re
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import IO, Any, TypeVar

from ..entry import MAX_ENTRY
from .cloud_credentials import NO_CREDENTIALS, Options, credential_options
from .tier import Unreachable, read_timeout, too_large

Result = TypeVar("Result")

_BACKOFF = {"init_backoff": timedelta(milliseconds=10), "max_backoff": timedelta(milliseconds=300), "base": 2}
# A transfer slower than this is not worth waiting for.
_MIN_BYTES_PER_SECOND = 1 << 20
# The seconds for each request that is not a lookup: a write or one part of it, a page of a listing, a bundle's piece.
_LONG_REQUEST = 60.0
# obstore sends a large file in parts of 5 MiB. At the slowest rate, this many at once still arrive in time.
_PARTS_AT_ONCE = 8
_PIECE = 32 << 20
_TRIES_OF_A_BODY = 5
_TIMED_OUT = r"[Tt]imed ?[Oo]ut"
_NO_BUCKET = "NoSuchBucket|ContainerNotFound|FilesystemNotFound"
_used_by: int | None = None


def _connection_options(options: Options, is_lookup: bool) -> Options:
    """obstore's settings for timeouts and retries."""
    silence = timedelta(seconds=read_timeout.get())
    endpoint = options.get("endpoint") or options.get("base_url") or ""
    client = {"connect_timeout": silence, "allow_http": endpoint.startswith("http://")}
    if is_lookup:
        client["read_timeout"] = silence
        client["timeout"] = silence + timedelta(seconds=MAX_ENTRY / _MIN_BYTES_PER_SECOND)
        retry_timeout = silence
    else:
        # No read_timeout here: it would run while the request is still being sent.
        retry_timeout = timedelta(seconds=_LONG_REQUEST)
        client["timeout"] = retry_timeout
    # A request that has timed out is past retry_timeout too, so a silent server costs one timeout.
    retries = {"max_retries": 10, "retry_timeout": retry_timeout, "backoff": _BACKOFF}
    return {"client_options": client, "retry_config": retries}


def _read_body(response: Any) -> bytes:
    """Read an answer for as long as it keeps moving. The store's own timeout covers a server that falls silent."""
    body = io.BytesIO()
    deadline = time.monotonic() + read_timeout.get()
    for chunk in response.stream(min_chunk_size=1):
        deadline += body.write(chunk) / _MIN_BYTES_PER_SECOND
        if time.monotonic() > deadline:
            raise Unreachable("timed out")
    return body.getvalue()


class CloudTier:
    def __init__(self, location: str) -> None:
        self._url = location
        self._options: Options | None = None
        self._stores: dict[tuple[float, bool], Any] = {}  # by their timeout, and whether they are for lookups
        self._opening = threading.Lock()  # so that many threads run credential_process once

    def _open(self, is_lookup: bool) -> Any:
        global _used_by
        if _used_by not in (None, os.getpid()):
            raise Unreachable(
                "obstore would hang in a process forked from one that used it; use the spawn start method"
            )
        try:
            import obstore.store
        except ImportError:
            raise Unreachable("it needs obstore: pip install obstore") from None
        _used_by = os.getpid()
        kind = (read_timeout.get(), is_lookup)
        with self._opening:
            if self._options is None:
                self._options = self._find_options()
            if kind not in self._stores:
                connection = _connection_options(self._options, is_lookup)
                self._stores[kind] = obstore.store.from_url(self._url, **connection, **self._options)
            return self._stores[kind]

    def _find_options(self) -> Options:
        scheme = self._url.partition(":")[0].lower()
        account = re.match(r"\w+://[^/]*@([^./]+)", self._url)  # as in abfss://container@account.dfs.core.windows.net
        options = credential_options(scheme, account[1] if account else "")
        if scheme == "s3":
            options["disable_bulk_delete"] = True  # not every store that speaks S3 has it
        return options

    def _with_store(self, action: Callable[[Any], Result], *, is_lookup: bool = False) -> Result:
        """Raises FileNotFoundError for a missing file, and Unreachable for any other failure."""
        try:
            return action(self._open(is_lookup))
        except Unreachable:
            raise
        except BaseException as error:
            # A panic in obstore's Rust code is no Exception, and its class can't be imported.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            if re.search(_NO_BUCKET, str(error)):
                raise Unreachable("there is no such bucket") from None
            if isinstance(error, FileNotFoundError):
                raise
            raise Unreachable(f"{type(error).__name__} ({self._cause(str(error))})") from None

    def _cause(self, said: str) -> str:
        """A safe summary of an obstore error.

        Its text quotes URLs and the server's reply, which can hold credentials.
        """
        if "redirect" in said.lower():
            return "the bucket is in another region; set AWS_REGION"
        is_unsigned = "skip_signature" in (self._options or {})
        if is_unsigned and re.search(rf"\b40[13]\b|{NO_CREDENTIALS}", said):
            return NO_CREDENTIALS
        known = re.search(rf"status code:? \d{{3}}|{_TIMED_OUT}|[Cc]onnection refused|dns error", said)
        return known[0] if known else "check its name, endpoint and credentials"

    def get(self, path: str) -> bytes | None:
        def fetch(store: Any) -> bytes:
            for _ in range(_TRIES_OF_A_BODY):
                response = store.get(path)
                if response.meta["size"] > MAX_ENTRY:
                    raise Unreachable("it holds an object larger than any entry")
                try:
                    return _read_body(response)
                except Exception as error:
                    if re.search(_TIMED_OUT, str(error)):
                        raise
            raise Unreachable("its answers are cut off")

        try:
            return self._with_store(fetch, is_lookup=True)
        except FileNotFoundError:
            return None

    def put(self, path: str, data: bytes) -> None:
        try:
            self._with_store(lambda store: store.put(path, data, max_concurrency=_PARTS_AT_ONCE))
        except FileNotFoundError:
            raise Unreachable("there is no such bucket") from None

    def delete(self, path: str) -> None:
        """Delete a file. A missing file is no error. Raises Unreachable."""
        try:
            self._with_store(lambda store: store.delete(path))
        except FileNotFoundError:
            pass

    def files(self, folder: str) -> list[tuple[str, int, float]]:
        """(path in the tier, size, mtime) of every file below a folder, at any depth. Raises Unreachable."""
        prefix = folder.strip("/") or None
        try:
            found = self._with_store(lambda store: store.list(prefix).collect())  # this follows the pages
        except FileNotFoundError:
            raise Unreachable("there is no such bucket") from None
        return [(item["path"], item["size"], item["last_modified"].timestamp()) for item in found]

    def download(self, file: IO[bytes], version: str, limit: int) -> str | None:
        folder, _, name = self._url.rpartition("/")

        def fetch(store: Any) -> str | None:
            about = store.head(name)
            if about["size"] > limit:
                raise too_large(limit)
            if version and about["e_tag"] == version:
                return None
            for start in range(0, about["size"], _PIECE):  # each piece gets its own timeout
                piece = {"range": (start, min(start + _PIECE, about["size"])), "if_match": about["e_tag"]}
                file.write(store.get(name, options=piece).bytes())
            return str(about["e_tag"])

        try:
            return CloudTier(folder)._with_store(fetch)  # noqa: SLF001
        except FileNotFoundError:
            raise Unreachable("there is no such bundle") from None

    def list(self, folder: str) -> list[str]:
        return [path.rpartition("/")[2] for path, _, _ in self.files(folder)]
