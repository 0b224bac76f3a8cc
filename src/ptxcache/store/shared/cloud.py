"""A shared tier in S3, Google Cloud Storage or Azure Blob Storage, through obstore."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import IO, Any, TypeVar

from ..entry import MAX_ENTRY
from .cloud_credentials import UNSUPPORTED, credential_options
from .tier import Unreachable, read_timeout, too_large

Result = TypeVar("Result")

_BACKOFF = {"init_backoff": timedelta(milliseconds=10), "max_backoff": timedelta(milliseconds=300), "base": 2}
_PIECE = 32 << 20
_TRIES_OF_A_BODY = 5
_TIMED_OUT = r"[Tt]imed ?[Oo]ut"
_used_by: int | None = None


class CloudTier:
    def __init__(self, location: str) -> None:
        self._url = location
        self._credentials: dict[str, Any] = {}
        self._stores: dict[tuple[float, float], Any] = {}  # by their timeouts

    def _open(self, writing: bool) -> Any:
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
        to_connect = read_timeout.get()
        to_finish = 60.0 if writing else to_connect
        timeouts = (to_connect, to_finish)
        if timeouts not in self._stores:
            endpoints = [
                value for name, value in os.environ.items() if "_ENDPOINT" in name and name.startswith(("AWS", "AZURE"))
            ]
            self._credentials = credential_options(self._url.partition(":")[0].lower())
            endpoints.append(self._credentials.get("endpoint", ""))
            wait = timedelta(seconds=to_finish)
            self._stores[timeouts] = obstore.store.from_url(
                self._url,
                client_options={
                    "connect_timeout": timedelta(seconds=to_connect),
                    "timeout": wait,
                    "allow_http": any(endpoint.startswith("http://") for endpoint in endpoints),
                },
                retry_config={"max_retries": 10, "retry_timeout": wait, "backoff": _BACKOFF},
                **self._credentials,
            )
        return self._stores[timeouts]

    def _with_store(self, action: Callable[[Any], Result], *, writing: bool) -> Result:
        try:
            return action(self._open(writing))
        except FileNotFoundError as error:
            if re.search("NoSuchBucket|ContainerNotFound|FilesystemNotFound", str(error)):
                raise Unreachable("there is no such bucket") from None
            raise
        except Unreachable:
            raise
        except Exception as error:
            raise Unreachable(f"{type(error).__name__} ({self._cause(str(error))})") from None

    def _cause(self, said: str) -> str:
        """A safe summary of an obstore error.

        Its text quotes URLs and the server's reply, which can hold credentials.
        """
        if "redirect" in said.lower():
            return "the bucket is in another region; set AWS_REGION"
        if "skip_signature" in self._credentials and re.search(r"\b40[13]\b", said):
            return "no credentials were found" + (f", and {UNSUPPORTED}" if self._url.startswith("s3") else "")
        known = re.search(rf"status code:? \d{{3}}|{_TIMED_OUT}|[Cc]onnection refused|dns error", said)
        return known[0] if known else "check its name, endpoint and credentials"

    def get(self, path: str) -> bytes | None:
        def fetch(store: Any) -> bytes:
            for _ in range(_TRIES_OF_A_BODY):
                response = store.get(path)
                if response.meta["size"] > MAX_ENTRY:
                    raise Unreachable("it holds an object larger than any entry")
                try:
                    return bytes(response.bytes())
                except Exception as error:
                    if re.search(_TIMED_OUT, str(error)):
                        raise
            raise Unreachable("its answers are cut off")

        try:
            return self._with_store(fetch, writing=False)
        except FileNotFoundError:
            return None

    def put(self, path: str, data: bytes) -> None:
        try:
            self._with_store(lambda store: store.put(path, data), writing=True)
        except FileNotFoundError:
            raise Unreachable("there is no such bucket") from None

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
            return CloudTier(folder)._with_store(fetch, writing=True)  # noqa: SLF001
        except FileNotFoundError:
            raise Unreachable("there is no such bundle") from None

    def list(self, folder: str) -> list[str]:
        found = self._with_store(lambda store: store.list(f"{folder}/").collect(), writing=True)
        return [item["path"].rpartition("/")[2] for item in found]
