"""Finds the endpoint and the credentials of a cloud tier.

obstore reads each cloud's variables by itself. It reads neither AWS's profiles, for which we ask botocore, nor Azure's
connection strings. Two rules hold here:

- An endpoint that the user has configured is used or refused. We never go to the public cloud in its place.
- Without usable credentials, obstore asks the cloud's metadata address, which hangs on a machine outside that cloud.
  So it may look for credentials only if it will find a complete set, or if the user has asked for the instance's.
"""

from __future__ import annotations

import os
import re
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn

from .tier import Unreachable, read_timeout

Options = dict[str, Any]

NO_CREDENTIALS = "no credentials were found"
_OPT_IN = "PTXCACHE_INSTANCE_CREDENTIALS"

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
# The first of these that is set gives the endpoint.
_ENDPOINT_VARIABLES = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "gs": ("GOOGLE_BASE_URL", "STORAGE_EMULATOR_HOST"),
    "az": ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT", "AZURE_STORAGE_SERVICE_ENDPOINT"),
}
_AWS_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
_AWS_PROFILE = "AWS_DEFAULT_PROFILE|AWS_PROFILE"
_CONNECTION_STRING = "AZURE_STORAGE_CONNECTION_STRING"
_CONNECTION_FIELD = (
    "accountname|accountkey|sharedaccesssignature|defaultendpointsprotocol|endpointsuffix|usedevelopmentstorage"
    "|(blob|file|queue|table)(secondary)?endpoint"
)


def credential_options(scheme: str, account: str = "") -> Options:
    """The options to pass to obstore, beyond the variables that it reads itself.

    `account` is the Azure account that the tier's URL names, if it names one. Raises Unreachable if the credentials are
    incomplete, or if the endpoint can't be used.
    """
    if scheme == "s3":
        options = _aws_options()
    elif scheme == "gs":
        options = _google_options()
    else:
        options = _azure_options(account)
    return {name: value for name, value in options.items() if value}


def _set_among(spellings: str) -> str | None:
    """The name of the first of these variables that is set, to something that obstore does not read as false."""
    for name in spellings.split("|"):
        if os.environ.get(name, "").lower() not in ("", "0", "false", "n", "no", "off"):
            return name
    return None


def _value_among(spellings: str) -> str | None:
    name = _set_among(spellings)
    return os.environ[name] if name else None


def _checked_endpoint(endpoint: str, source: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", endpoint):
        raise Unreachable(f"{source} must be an http:// or https:// URL, with no query")
    return endpoint.rstrip("/")


def _endpoint_in_variables(cloud: str) -> str | None:
    for name in _ENDPOINT_VARIABLES[cloud]:
        if name in os.environ:
            return _checked_endpoint(os.environ[name], name)
    return None


def _has_credentials_in_variables(cloud: str) -> bool:
    """Whether the variables hold a complete set. Raises Unreachable if they hold only part of one."""
    offered = [row for row in _SETS[cloud] if _set_among(row[0])]
    if any(all(map(_set_among, row)) for row in offered):
        return True
    for first, *others in offered:
        missing = next(name for name in others if not _set_among(name))
        raise Unreachable(f"{_set_among(first)} is set, but {missing.partition('|')[0]} is not")
    return False


def _may_ask_the_instance() -> bool:
    return os.environ.get(_OPT_IN) == "1"


def _needs_opt_in(setting: str) -> Unreachable:
    return Unreachable(f"{setting} is for the instance's credentials; set {_OPT_IN}=1 to use those")


def _refuse_to_sign() -> NoReturn:
    raise Unreachable(NO_CREDENTIALS)


def _without_credentials(cloud: str) -> Options:
    if _may_ask_the_instance():
        return {}
    if name := _set_among(_FOR_THE_INSTANCE[cloud]):
        raise _needs_opt_in(name)
    # obstore signs a write to Google's store even with skip_signature. Our provider keeps it from the metadata address.
    return {"skip_signature": True, "credential_provider": _refuse_to_sign}


def _google_options() -> Options:
    options = {"base_url": _endpoint_in_variables("gs")}
    return options if _has_credentials_in_variables("gs") else options | _without_credentials("gs")


def _aws_options() -> Options:
    endpoint = _endpoint_in_variables("s3")
    region = _value_among("AWS_REGION|AWS_DEFAULT_REGION")
    has_credentials = _has_credentials_in_variables("s3")
    options: Options = {"endpoint": endpoint, "region": region}
    variables_say_all = endpoint and region and has_credentials
    if not variables_say_all and _has_aws_profiles():
        options = _ask_botocore(endpoint, region, wants_credentials=not has_credentials)
    if has_credentials or options.get("credential_provider"):
        return options
    name = _set_among(f"{_AWS_PROFILE}|AWS_SHARED_CREDENTIALS_FILE")
    if name and not _may_ask_the_instance():
        raise Unreachable(f"{name}: the profile has no credentials")
    return options | _without_credentials("s3")


def _has_aws_profiles() -> bool:
    has_file = False
    for variable, default in _AWS_FILES.items():
        path = os.path.expanduser(os.path.expandvars(os.environ.get(variable, default)))
        if os.path.isfile(path):
            has_file = True
            # botocore would skip the file in silence, and with it the endpoint.
            if not os.access(path, os.R_OK):
                raise Unreachable(f"{path} cannot be read")
    return has_file or bool(_set_among(_AWS_PROFILE))


def _ask_botocore(endpoint: str | None, region: str | None, *, wants_credentials: bool) -> Options:
    """Fill in from the AWS profile what the variables leave open."""
    try:
        session = _botocore_session(region)
        region = session.get_config_variable("region")
        return {
            "region": region,
            "endpoint": endpoint or _profile_endpoint(session, region),
            "credential_provider": _profile_credentials(session) if wants_credentials else None,
        }
    except Unreachable:
        raise
    except Exception as error:
        # Only the type is safe to show: the text can quote a file, a server or the output of credential_process.
        cure = "try it with `aws sts get-caller-identity`"
        raise Unreachable(f"the AWS profile cannot be used ({type(error).__name__}); {cure}") from None


def _botocore_session(region: str | None) -> Any:
    try:
        import botocore.config
        import botocore.session
    except ImportError:
        raise Unreachable("reading AWS profiles needs botocore: pip install botocore") from None
    session = botocore.session.Session()
    settings = session.get_component("config_store")
    # botocore would take an empty AWS_PROFILE for a name.
    settings.set_config_variable("profile", _value_among(_AWS_PROFILE))
    # The mode `auto` asks the metadata address for the region.
    settings.set_config_variable("defaults_mode", "legacy")
    # A role needs a region, so without one we take obstore's default.
    settings.set_config_variable("region", region or session.get_config_variable("region") or "us-east-1")
    wait = read_timeout.get()
    limits = botocore.config.Config(connect_timeout=wait, read_timeout=wait, retries={"total_max_attempts": 1})
    session.set_default_client_config(limits)
    return session


def _profile_endpoint(session: Any, region: str | None) -> str | None:
    """The endpoint that AWS's own tools would use. None for the usual one, which obstore knows."""
    import botocore.config

    unsigned = botocore.config.Config(signature_version=botocore.UNSIGNED)  # so that no credentials are looked for
    endpoint = session.create_client("s3", config=unsigned).meta.endpoint_url
    if endpoint in ("https://s3.amazonaws.com", f"https://s3.{region}.amazonaws.com"):
        return None
    return _checked_endpoint(endpoint, "the AWS profile's endpoint_url")


def _check_roles(session: Any) -> None:
    """Refuse a role that would prompt on the terminal, or ask a metadata address that the user has not allowed."""
    profiles = dict(session.full_config["profiles"])
    profile = profiles.pop(session.get_config_variable("profile") or "default", {})
    while "role_arn" in profile:
        if "mfa_serial" in profile:
            raise Unreachable("the AWS profile needs an MFA code; run `aws configure export-credentials --format env`")
        source = profile.get("credential_source", "Environment")
        if source.lower() != "environment" and not _may_ask_the_instance():
            raise _needs_opt_in("the AWS profile's credential_source")
        profile = profiles.pop(profile.get("source_profile"), {})  # popping ends a circle of profiles


def _profile_credentials(session: Any) -> Any:
    """A credential provider for obstore, or None if the profile has no credentials."""
    _check_roles(session)
    providers = session.get_component("credential_provider")
    # These two ask a metadata address. Where that is allowed, obstore does it.
    providers.remove("iam-role")
    providers.remove("container-role")
    credentials = session.get_credentials()
    if credentials is None:
        return None

    def provide() -> Options:
        keys = credentials.get_frozen_credentials()
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            # botocore renews keys some minutes before they expire, so obstore has to come back soon.
            "expires_at": datetime.now(UTC) + timedelta(minutes=1),
        }

    provide()  # fail here, where we can say why, and not inside obstore
    return provide


def _connection_string() -> dict[str, str]:
    """The fields of Azure's connection string, by their names in lower case."""
    fields = {}
    for part in os.environ.get(_CONNECTION_STRING, "").split(";"):
        name, _, value = part.partition("=")
        name = name.strip().lower()
        if not part.strip():
            continue
        # An unknown field may be a misspelt endpoint. It may also be part of a key, so the message leaves it out.
        if not re.fullmatch(_CONNECTION_FIELD, name) or not value.strip():
            raise Unreachable(f"{_CONNECTION_STRING} has a field that is empty or not supported")
        fields[name] = value.strip()
    return fields


def _azure_endpoint(fields: dict[str, str], account: str | None) -> str | None:
    if "blobendpoint" in fields:
        return _checked_endpoint(fields["blobendpoint"], "the connection string's BlobEndpoint")
    if endpoint := _endpoint_in_variables("az"):
        return endpoint
    if "endpointsuffix" in fields:
        if not account:
            raise Unreachable(f"{_CONNECTION_STRING} has EndpointSuffix, but no AccountName")
        protocol = fields.get("defaultendpointsprotocol", "https").lower()
        endpoint = f"{protocol}://{account}.blob.{fields['endpointsuffix']}"
        return _checked_endpoint(endpoint, "the connection string's endpoint")
    if any(name.endswith("endpoint") for name in fields):
        raise Unreachable(f"{_CONNECTION_STRING} has endpoints, but no BlobEndpoint")
    return None


def _azure_options(account_in_url: str) -> Options:
    fields = _connection_string()
    if fields.get("usedevelopmentstorage", "false").lower() != "false":
        if len(fields) > 1:
            raise Unreachable(f"{_CONNECTION_STRING} has other fields beside UseDevelopmentStorage")
        return {"use_emulator": True}
    if account_in_url and fields.get("accountname", account_in_url) != account_in_url:
        raise Unreachable(f"{_CONNECTION_STRING} is for another account than the URL names")

    account_in_variables = _value_among("AZURE_STORAGE_ACCOUNT|AZURE_STORAGE_ACCOUNT_NAME")
    account = account_in_url or fields.get("accountname") or account_in_variables
    options: Options = {"endpoint": _azure_endpoint(fields, account)} | _azure_credentials(fields)
    if not account and "account_key" in options:
        raise Unreachable("an account key needs its account: set AccountName or AZURE_STORAGE_ACCOUNT")
    if not account and options["endpoint"]:
        account = "unnamed"  # obstore insists on a name, but with an endpoint it needs one only to sign with a key
    if not account_in_url:  # obstore refuses to be told twice
        options["account_name"] = account
    return options


def _azure_credentials(fields: dict[str, str]) -> Options:
    # credential_type keeps obstore from preferring another kind of credential that it finds in the variables.
    if "accountkey" in fields:
        return {"account_key": fields["accountkey"], "credential_type": "access_key"}
    if "sharedaccesssignature" in fields:
        return {"sas_key": fields["sharedaccesssignature"], "credential_type": "sas_token"}
    for name in ("AZURE_CREDENTIAL_TYPE", "AZURE_STORAGE_CREDENTIAL_TYPE"):
        if os.environ.get(name, "").lower() == "managed_identity" and not _may_ask_the_instance():
            raise _needs_opt_in(f"{name}=managed_identity")
    if key := _value_among("AZURE_STORAGE_KEY"):
        return {"account_key": key}
    return {} if _has_credentials_in_variables("az") else _without_credentials("az")
