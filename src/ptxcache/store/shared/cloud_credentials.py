"""Finds the credentials that the environment offers for a cloud tier.

Without usable credentials, obstore queries the cloud's instance metadata address, which hangs on a machine outside that
cloud. So we let obstore look for credentials only if it will find a complete set, or if the user has asked for the
instance's credentials.
"""

from __future__ import annotations

import configparser
import contextlib
import os
from collections.abc import Mapping
from typing import Any

from .tier import Unreachable

_AZURE_CLIENT = "AZURE_CLIENT_ID|AZURE_STORAGE_CLIENT_ID"
_AZURE_TENANT = "AZURE_TENANT_ID|AZURE_STORAGE_TENANT_ID|AZURE_AUTHORITY_ID|AZURE_STORAGE_AUTHORITY_ID"
# Each row is one complete set of variables. A row applies if its first variable is set. `|` separates alternative names
# for a variable.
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
_AWS_KEYS = ("access_key_id", "secret_access_key", "session_token")
# Variables, and then the fields of a connection string, with obstore's name for each.
_AZURE_OPTIONS = {
    "AZURE_STORAGE_ACCOUNT": "account_name",
    "AZURE_STORAGE_KEY": "account_key",
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_key",
    "BlobEndpoint": "endpoint",
}
UNSUPPORTED = (
    "SSO and role profiles are unsupported; `aws configure export-credentials --format env` gives variables that work"
)


def _set_among(spellings: str) -> str | None:
    for name in spellings.split("|"):
        if os.environ.get(name, "").lower() not in ("", "0", "false", "no", "off"):
            return name
    return None


def _aws_section(variable: str, default_path: str, sections: list[str]) -> Mapping[str, str]:
    """The first of these sections that one of AWS's files has. obstore reads neither file."""
    file = configparser.RawConfigParser(strict=False)
    with contextlib.suppress(ValueError, configparser.Error):
        file.read(os.path.expanduser(os.environ.get(variable) or default_path), encoding="utf-8-sig")
    return next((file[name] for name in sections if file.has_section(name)), {})


def _aws_profile() -> dict[str, str]:
    name = os.environ.get("AWS_PROFILE") or "default"
    config = _aws_section("AWS_CONFIG_FILE", "~/.aws/config", [f"profile {name}", name])
    return {**config, **_aws_section("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", [name])}


def _aws_region() -> dict[str, str]:
    region = None if _set_among("AWS_REGION|AWS_DEFAULT_REGION") else _aws_profile().get("region")
    return {"region": region} if region else {}


def _aws_keys() -> dict[str, str]:
    profile = _aws_profile()
    keys = {name: profile[f"aws_{name}"] for name in _AWS_KEYS if profile.get(f"aws_{name}")}
    if keys.keys() >= {"access_key_id", "secret_access_key"}:
        return keys
    if variable := _set_among("AWS_PROFILE|AWS_SHARED_CREDENTIALS_FILE"):
        raise Unreachable(f"{variable}: the profile has no keys, and {UNSUPPORTED}")
    return {}


def _azure_cli_options() -> dict[str, str]:
    """The obstore options for the variables that Azure's own tools use. obstore has other names for them."""
    parts = [part.partition("=") for part in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")]
    given = {name.strip(): value.strip() for name, _, value in parts} | dict(os.environ)
    return {option: given[name] for name, option in _AZURE_OPTIONS.items() if given.get(name)}


def _credentials(cloud: str) -> dict[str, Any]:
    offered = [row for row in _SETS[cloud] if _set_among(row[0])]
    if any(all(map(_set_among, row)) for row in offered):
        return {}
    if cloud == "az" and _azure_cli_options().keys() & {"account_key", "sas_key"}:
        return {}
    if cloud == "s3" and _set_among("AWS_PROFILE|AWS_SHARED_CREDENTIALS_FILE"):
        return _aws_keys()
    if os.environ.get(_OPT_IN) == "1":
        return {}
    for first, *others in offered:
        missing = next(name for name in others if not _set_among(name))
        raise Unreachable(f"{_set_among(first)} is set, but {missing.partition('|')[0]} is not")
    if name := _set_among(_FOR_THE_INSTANCE[cloud]):
        raise Unreachable(f"{name} is for the instance's credentials; set {_OPT_IN}=1 to use those")
    return (_aws_keys() if cloud == "s3" else {}) or {"skip_signature": True}


def credential_options(scheme: str) -> dict[str, Any]:
    """The options to pass to obstore, beyond the variables that it reads itself.

    Raises Unreachable if credentials are incomplete.
    """
    if scheme == "gs":
        return _credentials("gs")
    if scheme == "s3":
        return _aws_region() | _credentials("s3")
    return _azure_cli_options() | _credentials("az")
