"""A shared tier in S3, Google Cloud Storage or Azure Blob Storage, through obstore."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from ..entry import MAX_ENTRY
from .tier import TIMEOUT, Unreachable

Result = TypeVar("Result")

# With none of these set, obstore would ask the cloud's metadata address, which hangs off that cloud.
_CREDENTIALS = {
    "s3": ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    "gs": (
        "GOOGLE_SERVICE_ACCOUNT",
        "GOOGLE_SERVICE_ACCOUNT_PATH",
        "GOOGLE_SERVICE_ACCOUNT_KEY",
        "GOOGLE_APPLICATION_CREDENTIALS",
    ),
    "az": (
        "AZURE_STORAGE_ACCOUNT_KEY",
        "AZURE_STORAGE_ACCESS_KEY",
        "AZURE_STORAGE_SAS_KEY",
        "AZURE_STORAGE_SAS_TOKEN",
        "AZURE_STORAGE_TOKEN",
        "AZURE_CLIENT_SECRET",
        "AZURE_FEDERATED_TOKEN_FILE",
    ),
}
_used_by: int | None = None


class CloudTier:
    def __init__(self, location: str) -> None:
        self.name = location
        self._stores: dict[bool, Any] = {}

    def _open(self, writing: bool) -> Any:
        global _used_by
        if _used_by not in (None, os.getpid()):
            raise Unreachable(
                "obstore would hang in a process forked from one that used it; use the spawn start method"
            )
        try:
            import obstore.store
        except ImportError:
            raise Unreachable('it needs obstore: pip install ".[cloud]" in ptxcache\'s checkout') from None
        _used_by = os.getpid()
        if writing not in self._stores:
            scheme = self.name.partition(":")[0]
            has_credentials = any(map(os.environ.get, _CREDENTIALS.get(scheme, _CREDENTIALS["az"])))
            anonymous = not has_credentials and os.environ.get("PTXCACHE_INSTANCE_CREDENTIALS") != "1"
            endpoints = [
                value for name, value in os.environ.items() if "_ENDPOINT" in name and name.startswith(("AWS", "AZURE"))
            ]
            wait = timedelta(seconds=60 if writing else TIMEOUT)
            self._stores[writing] = obstore.store.from_url(
                self.name,
                client_options={
                    "connect_timeout": timedelta(seconds=TIMEOUT),
                    "timeout": wait,
                    "allow_http": any(endpoint.startswith("http://") for endpoint in endpoints),
                },
                retry_config={"max_retries": 2 if writing else 0},
                **({"skip_signature": True} if anonymous else {}),
            )
        return self._stores[writing]

    def _with_store(self, writing: bool, action: Callable[[Any], Result]) -> Result:
        try:
            return action(self._open(writing))
        except (FileNotFoundError, Unreachable):
            raise
        except Exception as error:
            # obstore's texts quote URLs and the server's answer, either of which can hold a credential.
            known = re.search(r"status code:? \d{3}|[Tt]imed ?[Oo]ut|[Cc]onnection refused|dns error", str(error))
            raise Unreachable(
                f"{type(error).__name__} ({known[0] if known else 'check its name, endpoint and credentials'})"
            ) from None

    def get(self, path: str) -> bytes | None:
        def fetch(store: Any) -> bytes:
            response = store.get(path)
            if response.meta["size"] > MAX_ENTRY:
                raise Unreachable("it holds an object larger than any entry")
            return bytes(response.bytes())

        try:
            return self._with_store(False, fetch)
        except FileNotFoundError:
            return None

    def put(self, path: str, data: bytes) -> None:
        try:
            self._with_store(True, lambda store: store.put(path, data))
        except FileNotFoundError:
            raise Unreachable("there is no such bucket") from None

    def list(self, folder: str) -> list[str]:
        found = self._with_store(True, lambda store: store.list(f"{folder}/").collect())
        return [item["path"].rpartition("/")[2] for item in found]
