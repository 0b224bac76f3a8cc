"""Which credentials the environment offers for a cloud tier.

Given none that it can use, obstore asks the cloud's metadata address, which hangs off that cloud. So we
let it look only if it will find a whole set, or if the user has asked for the instance's credentials.
"""

from __future__ import annotations

import configparser
import os
from typing import Any

from .tier import Unreachable

_AZURE_CLIENT = "AZURE_CLIENT_ID|AZURE_STORAGE_CLIENT_ID"
_AZURE_TENANT = "AZURE_TENANT_ID|AZURE_STORAGE_TENANT_ID|AZURE_AUTHORITY_ID|AZURE_STORAGE_AUTHORITY_ID"
# Each row is one whole set. Its first variable offers it, and `|` separates a variable's spellings.
_SETS: dict[str, list[tuple[str, ...]]] = {
    "s3": [
        ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
        ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
        ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ],
    "gs": [
        ("GOOGLE_SERVICE_ACCOUNT|GOOGLE_SERVICE_ACCOUNT_PATH|GOOGLE_SERVICE_ACCOUNT_KEY|SERVICE_ACCOUNT",),
        ("GOOGLE_APPLICATION_CREDENTIALS|GOOGLE_BEARER_TOKEN",),
    ],
    "az": [
        ("AZURE_STORAGE_ACCOUNT_KEY|AZURE_STORAGE_ACCESS_KEY|AZURE_STORAGE_MASTER_KEY",),
        ("AZURE_STORAGE_SAS_KEY|AZURE_STORAGE_SAS_TOKEN|AZURE_STORAGE_TOKEN",),
        ("AZURE_CLIENT_SECRET|AZURE_STORAGE_CLIENT_SECRET", _AZURE_CLIENT, _AZURE_TENANT),
        ("AZURE_FEDERATED_TOKEN_FILE", _AZURE_CLIENT, _AZURE_TENANT),
        (
            "AZURE_FABRIC_SESSION_TOKEN",
            "AZURE_FABRIC_TOKEN_SERVICE_URL",
            "AZURE_FABRIC_WORKLOAD_HOST",
            "AZURE_FABRIC_CLUSTER_IDENTIFIER",
        ),
        ("AZURE_USE_AZURE_CLI|AZURE_STORAGE_USE_EMULATOR",),
    ],
}
# These only make sense with the instance's credentials.
_FOR_THE_INSTANCE = {
    "s3": "AWS_METADATA_ENDPOINT",
    "gs": "GCE_METADATA_HOST",
    "az": "AZURE_MSI_ENDPOINT|AZURE_IDENTITY_ENDPOINT|AZURE_MSI_RESOURCE_ID|AZURE_OBJECT_ID|IDENTITY_ENDPOINT",
}
_OPT_IN = "PTXCACHE_INSTANCE_CREDENTIALS"


def _set_among(spellings: str) -> str | None:
    for name in spellings.split("|"):
        if os.environ.get(name, "").lower() not in ("", "0", "false", "no", "off"):
            return name
    return None


def _aws_profile() -> dict[str, str]:
    """obstore reads no profile, so we read its keys."""
    profile = os.environ.get("AWS_PROFILE") or "default"
    path = os.path.expanduser(os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials")
    file = configparser.RawConfigParser(strict=False)
    try:
        file.read(path, encoding="utf-8-sig")
        keys = {name: file[profile][f"aws_{name}"] for name in ("access_key_id", "secret_access_key")}
    except (KeyError, ValueError, configparser.Error):
        raise Unreachable(
            f"AWS_PROFILE: {path} has no keys for `{profile}`, and SSO and role profiles are unsupported; "
            "`aws configure export-credentials --format env` gives variables that work"
        ) from None
    if token := file[profile].get("aws_session_token"):
        keys["session_token"] = token
    return keys


def credential_options(scheme: str) -> dict[str, Any]:
    """What to tell obstore beyond the variables that it reads itself. Raises Unreachable for half a set."""
    cloud = scheme if scheme in _SETS else "az"
    offered = [row for row in _SETS[cloud] if _set_among(row[0])]
    if any(all(map(_set_among, row)) for row in offered):
        return {}
    if cloud == "s3" and _set_among("AWS_PROFILE|AWS_SHARED_CREDENTIALS_FILE"):
        return _aws_profile()
    if os.environ.get(_OPT_IN) == "1":
        return {}
    for first, *others in offered:
        missing = next(name for name in others if not _set_among(name))
        raise Unreachable(f"{_set_among(first)} is set, but {missing.partition('|')[0]} is not")
    if name := _set_among(_FOR_THE_INSTANCE[cloud]):
        raise Unreachable(f"{name} is for the instance's credentials; set {_OPT_IN}=1 to use those")
    return {"skip_signature": True}
