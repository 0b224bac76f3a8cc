"""Cloud tiers: endpoints, credentials, listing and timeouts. Every server is at 127.0.0.1.

obstore runs in child processes only, because a process that has used it can't fork and use it again.
"""

import hashlib
import json
import os
import sys
import textwrap
import threading
import time
from typing import NamedTuple

import pytest
from servers import TOKEN, small_server
from support import cli, cli_json, kernel, python, write

import ptxcache
from ptxcache.store.shared.cloud_credentials import credential_options
from ptxcache.store.shared.tier import Unreachable

pytest.importorskip("obstore")
pytest.importorskip("botocore")
pytestmark = pytest.mark.any_compiler

KEYS = f"aws_access_key_id = KEY\naws_secret_access_key = {TOKEN}\n"
KEY_VARIABLES = {"AWS_ACCESS_KEY_ID": "VARIABLE", "AWS_SECRET_ACCESS_KEY": TOKEN}
ROLE = "role_arn = arn:aws:iam::123456789012:role/ci\n"
ASSUMED_ROLE = b"""<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLE</AccessKeyId>
<SecretAccessKey>secret</SecretAccessKey><SessionToken>session</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleResult></AssumeRoleResponse>"""
MODIFIED = {"Last_Modified": "Thu, 01 Jan 2026 00:00:00 GMT", "ETag": '"1"'}


def answer(handler, status, body=b"", **headers):
    handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
    handler.send_response(status)
    for name, value in ({"Content_Length": len(body)} | headers).items():
        handler.send_header(name.replace("_", "-"), str(value))
    handler.end_headers()
    handler.wfile.write(body)


class Request(NamedTuple):
    method: str
    path: str
    authorization: str


def recording_server(respond=lambda handler: answer(handler, 404)):
    def note(handler):
        return Request(handler.command, handler.path, handler.headers.get("Authorization", ""))

    return small_server(respond, note)


@pytest.fixture(autouse=True)
def outside(isolated, monkeypatch):
    """A proxy that gets, and refuses, whatever is meant for another machine. Yields those requests."""
    monkeypatch.setenv("HOME", os.getcwd())
    for name in ("STORAGE_EMULATOR_HOST", "GCE_METADATA_HOST", "IDENTITY_ENDPOINT", "SERVICE_ACCOUNT"):
        monkeypatch.delenv(name, raising=False)
    with recording_server() as (url, requests):
        monkeypatch.setenv("http_proxy", url)
        monkeypatch.setenv("https_proxy", url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield requests
    assert not requests


def on_tier(location, code="print(tier.get('x'))", **variables):
    """What `code` prints in a new process, or the message of its Unreachable. Neither may hold a secret."""
    program = f"""
import os, sys
from ptxcache.store.shared.schemes import make_tier
from ptxcache.store.shared.tier import Unreachable, read_timeout
tier = make_tier({location!r})
try:
{textwrap.indent(textwrap.dedent(code), "    ")}
except Unreachable as error:
    print("refused:", error)
"""
    done = python(program, **variables)
    assert TOKEN not in done.stdout + done.stderr
    return done.stdout.strip()


def test_an_aws_profile(s3):
    write("credentials", f"[ci]\naws_access_key_id = key\naws_secret_access_key = {TOKEN}\n[sso]\n")
    ptxcache.compile_to_ptx(kernel(1))
    variables = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None, "AWS_SHARED_CREDENTIALS_FILE": "credentials"}
    assert cli_json("push", s3, AWS_PROFILE="ci", **variables) == {"pushed": 1}
    assert "no credentials" in cli("push", s3, AWS_PROFILE="sso", status=1, **variables).stderr


def test_an_abfss_url_keeps_its_container_and_is_signed(monkeypatch):
    paths = []
    with small_server(lambda handler: (paths.append(handler.path), answer(handler, 404))) as (url, requests):
        variables = {"AZURE_STORAGE_ENDPOINT": url, "AZURE_STORAGE_MASTER_KEY": "ZHVtbXk="}
        python(
            "ptxcache.compile_to_ptx(kernel(1))",
            PTXCACHE_SHARED="abfss://kernels@acct.dfs.core.windows.net/p",
            **variables,
        )
    assert paths[0].startswith("/kernels/p/") and requests[0]["Authorization"].startswith("SharedKey acct:")


@pytest.mark.parametrize(
    ("scheme", "given", "missing"),
    [
        ("s3", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"),
        ("s3", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
        ("az", "AZURE_STORAGE_CLIENT_SECRET", "AZURE_CLIENT_ID"),
        ("az", "AZURE_MSI_ENDPOINT", "PTXCACHE_INSTANCE_CREDENTIALS"),
    ],
)
def test_half_a_set_of_credentials_is_refused(scheme, given, missing, monkeypatch):
    assert credential_options(scheme)["skip_signature"]
    monkeypatch.setenv(given, "x")
    with pytest.raises(Unreachable, match=missing):
        credential_options(scheme)


@pytest.mark.parametrize(("profile", "section"), [(None, "default"), ("ci", "profile ci")])
def test_a_profiles_keys_and_region(profile, section):
    write(".aws/credentials", f"[{profile or 'default'}]\naws_access_key_id = KEY\naws_secret_access_key = secret\n")
    write(".aws/config", f"[{section}]\nregion = eu-west-1\n")
    with small_server(lambda handler: answer(handler, 404)) as (url, requests):
        variables = {"HOME": os.getcwd(), "AWS_ENDPOINT": url, "AWS_PROFILE": profile}
        python("ptxcache.compile_to_ptx(kernel(1))", PTXCACHE_SHARED="s3://bucket", **variables)
    assert "=KEY/" in requests[0]["Authorization"] and "/eu-west-1/" in requests[0]["Authorization"]


@pytest.mark.parametrize(("status", "cause"), [(403, "no credentials"), (301, "AWS_REGION")])
def test_s3s_refusals_name_their_cure(status, cause):
    with small_server(lambda handler: answer(handler, status)) as (url, _):
        variables = {"HOME": os.getcwd(), "AWS_ENDPOINT": url}
        assert cause in python("ptxcache.compile_to_ptx(kernel(1))", PTXCACHE_SHARED="s3://bucket", **variables).stderr


def test_the_variables_of_azures_own_tools():
    with small_server(lambda handler: answer(handler, 404)) as (url, requests):
        for variables in (
            {"AZURE_STORAGE_CONNECTION_STRING": f"AccountName=acct;AccountKey=ZHVtbXk=;BlobEndpoint={url};"},
            {"AZURE_STORAGE_ACCOUNT": "acct", "AZURE_STORAGE_KEY": "ZHVtbXk=", "AZURE_STORAGE_ENDPOINT": url},
        ):
            python(
                "ptxcache.compile_to_ptx(kernel(1))",
                PTXCACHE_SHARED="az://kernels",
                PTXCACHE_DIR=len(variables),
                **variables,
            )
    assert [request["Authorization"][:15] for request in requests] == ["SharedKey acct:"] * 2


# AWS profiles

SERVICES = "services = own\n[services own]\ns3 =\n  endpoint_url = {url}/services\n"


@pytest.mark.parametrize(
    ("settings", "variable", "used"),
    [
        ("", None, "profile"),
        (SERVICES, None, "services"),
        (SERVICES, "AWS_ENDPOINT", "variable"),
        (SERVICES, "AWS_ENDPOINT_URL", "variable"),
        (SERVICES, "AWS_ENDPOINT_URL_S3", "variable"),
    ],
)
def test_which_aws_endpoint_is_used(settings, variable, used):
    with recording_server() as (url, requests):
        write(".aws/config", f"[profile ci]\n{KEYS}endpoint_url = {url}/profile\n{settings.format(url=url)}")
        variables = {variable: f"{url}/variable"} if variable else {}
        assert on_tier("s3://bucket", AWS_PROFILE="ci", **variables) == "None"
    assert [request.path for request in requests] == [f"/{used}/bucket/x"]


@pytest.mark.parametrize(("variables", "signature"), [(KEY_VARIABLES, "=VARIABLE/"), ({"AWS_PROFILE": ""}, None)])
def test_a_profile_without_keys_still_gives_its_endpoint(variables, signature):
    with recording_server() as (url, requests):
        write(".aws/config", f"[default]\nendpoint_url = {url}\n")
        assert on_tier("s3://bucket", **variables) == "None"
    assert signature in requests[0].authorization if signature else not requests[0].authorization


@pytest.mark.parametrize(
    ("region", "endpoint"), [("eu-west-1", None), ("cn-north-1", "https://s3.cn-north-1.amazonaws.com.cn")]
)
def test_a_region_outside_the_public_cloud_has_its_own_endpoint(region, endpoint):
    write(".aws/config", f"[default]\n{KEYS}region = {region}\n")
    options = credential_options("s3")
    assert (options["region"], options.get("endpoint")) == (region, endpoint)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (f"[profile other]\n{KEYS}", "ProfileNotFound"),
        (f"[profile ci]\n{TOKEN}\n", "ConfigParseError"),
        (f"[profile ci]\n{KEYS}services = absent\n", "InvalidConfigError"),
        (f"[profile ci]\n{KEYS}endpoint_url = {TOKEN}\n", "the AWS profile"),
        (f"[profile ci]\ncredential_process = sh -c 'echo {TOKEN} >&2; exit 1'\n", "CredentialRetrievalError"),
        (f"[profile ci]\n{ROLE}mfa_serial = phone\nsource_profile = base\n[profile base]\n{KEYS}", "MFA"),
        (f"[profile ci]\n{ROLE}source_profile = b\n[profile b]\n{ROLE}source_profile = ci\n", "InfiniteLoop"),
    ],
    ids=["missing", "garbled", "no-services", "no-url", "failing-process", "mfa", "circle"],
)
def test_a_profile_that_cannot_be_used_is_refused(config, cause, monkeypatch):
    write(".aws/config", config)
    monkeypatch.setenv("AWS_PROFILE", "ci")
    with pytest.raises(Unreachable, match=cause) as refusal:
        credential_options("s3")
    assert TOKEN not in str(refusal.value)


def test_credential_process_runs_once_for_many_threads(s3):
    keys = {"Version": 1, "AccessKeyId": "key", "SecretAccessKey": TOKEN}
    write("keys.sh", f"echo ran >> runs; echo '{json.dumps(keys)}'")
    write(".aws/config", f"[default]\ncredential_process = sh keys.sh\nendpoint_url = {os.environ['AWS_ENDPOINT']}\n")
    code = """
        from concurrent.futures import ThreadPoolExecutor
        print(set(ThreadPoolExecutor(4).map(tier.get, "abcd")))
        data = os.urandom(6 << 20)  # goes in parts, which obstore signs on its own threads
        tier.put("x", data)
        print(tier.get("x") == data, open("runs").read())
        """
    unset = dict.fromkeys(["AWS_ENDPOINT", *KEY_VARIABLES])
    assert on_tier(s3, code, **unset) == "{None}\nTrue ran"


def assume_role(handler):
    answer(handler, 200, ASSUMED_ROLE) if handler.command == "POST" else answer(handler, 404)


def test_a_role():
    with recording_server(assume_role) as (url, requests):
        write(".aws/config", f"[default]\n{ROLE}source_profile = base\nendpoint_url = {url}\n[profile base]\n{KEYS}")
        assert on_tier("s3://bucket") == "None"
    to_sts, to_s3 = requests
    assert "=KEY/" in to_sts.authorization and "=ROLE/" in to_s3.authorization


def test_a_silent_sts_is_asked_once():
    with recording_server(lambda handler: handler.rfile.read()) as (url, requests):
        write(".aws/config", f"[default]\n{ROLE}source_profile = base\nendpoint_url = {url}\n[profile base]\n{KEYS}")
        assert "ReadTimeoutError" in on_tier("s3://bucket")
    assert len(requests) == 1


def test_sso():
    def respond(handler):
        keys = {"accessKeyId": "SSO", "secretAccessKey": "secret", "sessionToken": "s", "expiration": 4 * 10**12}
        if handler.headers.get("x-amz-sso_bearer_token") == TOKEN:
            answer(handler, 200, json.dumps({"roleCredentials": keys}).encode())
        else:
            answer(handler, 404)

    with recording_server(respond) as (url, requests):
        profile = f"[default]\nsso_session = team\nsso_account_id = 1\nsso_role_name = ci\nendpoint_url = {url}\n"
        write(".aws/config", f"{profile}[sso-session team]\nsso_start_url = {url}\nsso_region = us-east-1\n")
        assert "SSO" in on_tier("s3://bucket")  # not logged in yet
        login = {"accessToken": TOKEN, "expiresAt": "2099-01-01T00:00:00Z"}
        write(f".aws/sso/cache/{hashlib.sha1(b'team').hexdigest()}.json", json.dumps(login))
        assert on_tier("s3://bucket") == "None"
    assert "=SSO/" in requests[-1].authorization


def test_botocore_is_imported_only_when_a_profile_has_a_say():
    code = "tier.get('x'); print('botocore' in sys.modules)"
    with recording_server() as (url, _):
        variables = KEY_VARIABLES | {"AWS_ENDPOINT": url}
        assert on_tier("s3://bucket", code, **variables) == "False"
        write(".aws/config", "[default]\nregion = eu-west-1\n")
        assert on_tier("s3://bucket", code, AWS_REGION="us-east-1", **variables) == "False"
        assert on_tier("s3://bucket", code, **variables) == "True"


def test_a_profile_is_not_skipped_for_want_of_botocore(monkeypatch):
    write(".aws/config", f"[default]\n{KEYS}")
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(Unreachable, match="pip install botocore"):
        credential_options("s3")


# Endpoints in variables, and Azure's connection strings


@pytest.mark.parametrize("value", ["", "127.0.0.1:9", f"http://127.0.0.1:9/?sig={TOKEN}"])
@pytest.mark.parametrize(
    ("scheme", "variable"), [("s3", "AWS_ENDPOINT_URL_S3"), ("gs", "STORAGE_EMULATOR_HOST"), ("az", "AZURE_ENDPOINT")]
)
def test_an_endpoint_that_is_no_url_is_refused(scheme, variable, value, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(Unreachable, match=variable) as refusal:
        credential_options(scheme)
    assert TOKEN not in str(refusal.value)


def test_a_panic_in_obstore_is_a_refusal():
    assert on_tier("s3://bucket", AWS_ENDPOINT="http://127.0.0.1:port").startswith("refused")


@pytest.mark.parametrize("location", ["az://box/team", "abfss://box@acct.dfs.core.windows.net/team"])
@pytest.mark.parametrize(
    "string",
    [
        "BlobEndpoint={url}/acct;SharedAccessSignature={sas}",
        "blobendpoint={url}/acct/; QueueEndpoint={url}/queue; sharedaccesssignature=?{sas};AccountName=acct;",
    ],
)
def test_a_sas_connection_string(location, string):
    sas = f"sv=2022-11-02&sig={TOKEN}%3D"
    with recording_server(lambda handler: answer(handler, 403, handler.path.encode())) as (url, requests):
        variables = {"AZURE_STORAGE_CONNECTION_STRING": string.format(url=url, sas=sas)}
        assert "403" in on_tier(location, AZURE_STORAGE_ACCOUNT_KEY="ZHVtbXk=", **variables)
    assert requests == [("GET", f"/acct/box/team/x?{sas}", "")]


def test_an_endpoint_suffix(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=a;AccountKey=YQ==;EndpointSuffix=other.invalid")
    assert credential_options("az")["endpoint"] == "https://a.blob.other.invalid"


def test_development_storage():
    with recording_server() as (url, requests):
        string = "UseDevelopmentStorage=true"
        assert on_tier("az://box", AZURE_STORAGE_CONNECTION_STRING=string, AZURITE_BLOB_STORAGE_URL=url) == "None"
    assert requests[0].path == "/devstoreaccount1/box/x"


@pytest.mark.parametrize(
    ("string", "account_in_url", "cause"),
    [
        ("AccountName=a;BlobEndpiont=http://127.0.0.1:9", "", "not supported"),
        ("AccountName=a;BlobEndpoint=", "", "empty"),
        ("AccountName=a;BlobEndpoint=127.0.0.1:9", "", "BlobEndpoint must be"),
        ("AccountName=a;QueueEndpoint=http://127.0.0.1:9", "", "no BlobEndpoint"),
        ("EndpointSuffix=other.invalid", "", "no AccountName"),
        ("BlobEndpoint=http://127.0.0.1:9", "", "needs its account"),
        ("UseDevelopmentStorage=true", "", "other fields"),
        ("AccountName=a", "b", "another account"),
        (TOKEN, "", "not supported"),
    ],
)
def test_a_connection_string_that_cannot_be_used_is_refused(string, account_in_url, cause, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"{string};AccountKey={TOKEN}")
    with pytest.raises(Unreachable, match=cause) as refusal:
        credential_options("az", account_in_url)
    assert TOKEN not in str(refusal.value)


# The instance's credentials


@pytest.fixture
def metadata(monkeypatch):
    """Stands in for AWS's metadata address, as botocore finds it. Yields its URL and the requests."""

    def respond(handler):
        keys = {"AccessKeyId": "INSTANCE", "SecretAccessKey": "s", "Token": "t", "Expiration": "2099-01-01T00:00:00Z"}
        answer(handler, 200, json.dumps(keys).encode() if handler.path.endswith("/name") else b"name")

    with recording_server(respond) as (url, requests):
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", url)
        yield url, requests


@pytest.mark.parametrize(
    ("settings", "outcome"),
    [
        ("", "None"),
        ("defaults_mode = auto\n", "None"),
        (f"{ROLE}credential_source = Ec2InstanceMetadata\n", "PTXCACHE_INSTANCE_CREDENTIALS"),
        (f"{ROLE}source_profile = b\n[profile b]\n{ROLE}credential_source = Ec2InstanceMetadata\n", "PTXCACHE_INST"),
    ],
    ids=["no-keys", "auto-mode", "role", "role-of-a-role"],
)
def test_a_profile_does_not_lead_to_the_metadata_address(settings, outcome, metadata):
    _, asked = metadata
    with recording_server() as (url, _):
        write(".aws/config", f"[default]\nendpoint_url = {url}\n{settings}")
        assert outcome in on_tier("s3://bucket")
    assert not asked


def test_a_containers_role_comes_from_its_variables(metadata):
    address, asked = metadata
    with recording_server() as (url, requests):
        write(".aws/config", f"[default]\nendpoint_url = {url}\n")
        variables = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{address}/name",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": write("token", "token"),
            "AWS_METADATA_ENDPOINT": address,
        }
        assert on_tier("s3://bucket", **variables) == "None"
    assert [request.path for request in asked] == ["/name"] and "=INSTANCE/" in requests[0].authorization


@pytest.mark.parametrize(
    ("settings", "key"), [("", "INSTANCE"), (f"{ROLE}credential_source = Ec2InstanceMetadata\n", "ROLE")]
)
def test_the_instances_role_on_request(settings, key, metadata):
    address, _ = metadata
    with recording_server(assume_role) as (url, requests):
        write(".aws/config", f"[default]\nendpoint_url = {url}\n{settings}")
        assert on_tier("s3://bucket", PTXCACHE_INSTANCE_CREDENTIALS=1, AWS_METADATA_ENDPOINT=address) == "None"
    assert f"={key}/" in requests[-1].authorization


def test_azures_managed_identity_is_only_on_request(monkeypatch):
    monkeypatch.setenv("AZURE_USE_AZURE_CLI", "n")
    assert credential_options("az")["skip_signature"]
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "ZHVtbXk=")
    monkeypatch.setenv("AZURE_CREDENTIAL_TYPE", "managed_identity")
    with pytest.raises(Unreachable, match="PTXCACHE_INSTANCE_CREDENTIALS"):
        credential_options("az")


def test_an_unsigned_write_to_google_asks_no_metadata_address():
    with recording_server() as (url, requests):
        # GCE_METADATA_HOST is set late, since we would refuse it. obstore reads it when it asks for a token.
        code = f"""
            print(tier.get("x"))
            os.environ["GCE_METADATA_HOST"] = os.environ["GCE_METADATA_IP"] = {url.removeprefix("http://")!r}
            tier.put("x", b"data")
            """
        said = on_tier("gs://bucket", code, STORAGE_EMULATOR_HOST=url)
    assert said.startswith("None\nrefused") and "no credentials" in said
    assert requests == [("GET", "/bucket/x", "")]


# Listing and deleting


def test_files_and_delete(s3):
    code = """
        import json
        for path in ("a/1", "a/b/c/2", "a/gone", "ab/3"):
            tier.put(path, path.encode())
        tier.delete("a/gone")
        tier.delete("a/gone")
        print(json.dumps([tier.files(folder) for folder in ("a", "a/", "", "absent")]))
        """
    before = time.time()
    below, with_slash, everything, absent = json.loads(on_tier(s3, code))
    assert sorted((path, size) for path, size, _ in below) == [("a/1", 3), ("a/b/c/2", 7)]
    assert all(before - 2 <= mtime <= time.time() for _, _, mtime in below)
    assert (with_slash, len(everything), absent) == (below, 3, [])


def test_files_follows_pages_and_outwaits_a_lookups_timeout():
    def respond(handler):
        is_last = "continuation-token=more" in handler.path
        time.sleep(0.5)
        item = f"<Key>team/a/{int(is_last)}</Key><Size>5</Size><LastModified>1970-01-01T00:01:00Z</LastModified>"
        more = "" if is_last else "<NextContinuationToken>more</NextContinuationToken>"
        answer(handler, 200, f"<ListBucketResult><Contents>{item}</Contents>{more}</ListBucketResult>".encode())

    with recording_server(respond) as (url, _):
        said = on_tier("s3://bucket/team", "read_timeout.set(0.3); print(tier.files('a'))", AWS_ENDPOINT=url)
    assert said == str([("a/0", 5, 60.0), ("a/1", 5, 60.0)])


@pytest.mark.parametrize("code", ["tier.files('a')", "tier.delete('a')"])
@pytest.mark.parametrize(("status", "body", "cause"), [(403, TOKEN, "403"), (404, "NoSuchBucket", "no such bucket")])
def test_files_and_delete_raise_unreachable(code, status, body, cause):
    with recording_server(lambda handler: answer(handler, status, body.encode())) as (url, _):
        assert cause in on_tier("s3://bucket", code, AWS_ENDPOINT=url, **KEY_VARIABLES)


def azure_batch_of_one_missing_blob(handler):
    part = "Content-Type: application/http\r\nContent-ID: 0\r\n\r\nHTTP/1.1 404 Not Found\r\nx-ms-error-code: BlobNotFound\r\n\r\n"
    answer(handler, 202, f"--b\r\n{part}\r\n--b--\r\n".encode(), Content_Type="multipart/mixed; boundary=b")


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_deleting_a_missing_file_is_no_error(scheme):
    respond = azure_batch_of_one_missing_blob if scheme == "az" else lambda handler: answer(handler, 404)
    with recording_server(respond) as (url, requests):
        variables = {"AWS_ENDPOINT": url, "GOOGLE_BASE_URL": url, "GOOGLE_BEARER_TOKEN": TOKEN, "AZURE_ENDPOINT": url}
        assert on_tier(f"{scheme}://bucket", "print(tier.delete('x'))", **variables) == "None"
    assert len(requests) == 1


# Slow transfers

LARGE, STEP, PAUSE = 12_000_000, 100_000, 0.05  # 12 MB at 2 MB/s


def test_a_large_entry_gets_time_while_it_moves():
    def respond(handler):
        answer(handler, 200, Content_Length=LARGE, **MODIFIED)
        for _ in range(LARGE // STEP):
            handler.wfile.write(bytes(STEP))
            time.sleep(PAUSE)

    with recording_server(respond) as (url, requests):
        assert on_tier("s3://bucket", f"print(tier.get('x') == bytes({LARGE}))", AWS_ENDPOINT=url) == "True"
    assert len(requests) == 1


def test_a_large_write_gets_time_while_it_moves():
    received = []
    link = threading.Lock()  # the parts share the 2 MB/s

    def respond(handler):
        if handler.command == "POST":  # starts or completes an upload in parts
            answer(handler, 200, b"<Result><UploadId>1</UploadId><ETag>1</ETag></Result>")
            return
        size = int(handler.headers["Content-Length"])
        del handler.headers["Content-Length"]
        for start in range(0, size, STEP):
            received.append(len(handler.rfile.read(min(STEP, size - start))))
            with link:
                time.sleep(PAUSE)
        answer(handler, 200, **MODIFIED)

    with recording_server(respond) as (url, _):
        assert on_tier("s3://bucket", f"print(tier.put('x', bytes({LARGE})))", AWS_ENDPOINT=url) == "None"
    assert sum(received) == LARGE


def silent(handler):
    handler.rfile.read()  # until the client hangs up


def stalling(handler):
    answer(handler, 200, bytes(STEP), Content_Length=LARGE, **MODIFIED)
    silent(handler)


def dripping(handler):
    answer(handler, 200, Content_Length=LARGE, **MODIFIED)
    while True:
        handler.wfile.write(b"0")
        time.sleep(PAUSE)


@pytest.mark.parametrize("respond", [silent, stalling, dripping])
def test_a_server_that_does_not_move_costs_one_timeout(respond):
    with recording_server(respond) as (url, requests):
        said = on_tier("s3://bucket", AWS_ENDPOINT=url, seconds=60)
    assert "timedout" in said.lower().replace(" ", "") and len(requests) == 1
