"""AWS's variables and files as botocore reads them, and which endpoint gets the environment's credentials."""

import json
import re
import ssl
import subprocess

import pytest

import servers
from support import COMMAND_AT_FAULT, DATA_AT_FAULT, fail, run
from test_bucket_options import home, program, side

SOURCE = "s3://bucket/in.zarr"


def recorder(tls=None):
    """A server that has nothing, and keeps what it is asked."""
    return servers.Server(lambda request: servers.error(404, "NoSuchBucket"), tls)


@pytest.fixture
def server():
    with recorder() as server:
        yield server


@pytest.fixture
def env(server):
    with servers.metadata_service() as metadata:
        yield servers.environment(server, metadata) | {"AWS_EC2_METADATA_DISABLED": "true"}
        assert not metadata.requests


def keys(name, token=None):
    return f"aws_access_key_id = {name}\naws_secret_access_key = s\n" + (f"aws_session_token = {token}\n" * bool(token))


def variables(name):
    return {"AWS_ACCESS_KEY_ID": name, "AWS_SECRET_ACCESS_KEY": "s"}


def printer(folder, **more):
    printed = {"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "s", **more}
    return f"credential_process = {program(folder / 'keys', f'print({json.dumps(printed)!r})')}\n"


def signatures(server):
    """The key and the token of each request."""
    key = lambda request: re.search(r"Credential=(\w+)/|$", request.headers.get("Authorization", ""))[1]  # noqa: E731
    return {(key(request), request.headers.get("X-Amz-Security-Token")) for request in server.requests}


# Each expected value is what botocore 1.43 gives.
@pytest.mark.parametrize(
    ("config", "credentials", "more", "expected"),
    [
        ("[default]\nPROCESS" + keys("config"), "", {}, ("process", None)),
        ("[default]\nPROCESS", "[default]\n" + keys("file"), {}, ("file", None)),
        ("[default]\n" + keys("config"), "[default]\nPROCESS", {}, ("process", None)),
        ("[default]\n" + keys("config", "stale"), "[default]\n" + keys("file"), {}, ("file", None)),
        ("[default]\n" + keys("config"), "[default]\naws_session_token = stale\n", {}, ("config", None)),
        ("", "[default]\n" + keys("file") + "aws_security_token = old\n", {}, ("file", "old")),
        ("", "[default]\n" + keys("file"), {"AWS_SESSION_TOKEN": "stale"}, ("file", None)),
        ("", "[default]\n" + keys("file", "stale"), variables("variable"), ("variable", None)),
        ("", "", variables("variable") | {"AWS_SECURITY_TOKEN": "old"}, ("variable", "old")),
        ("", f"[a]\n{keys('a')}[b]\n{keys('b')}", {"AWS_DEFAULT_PROFILE": "a", "AWS_PROFILE": "b"}, ("a", None)),
    ],
)
def test_credentials_come_from_where_botocore_takes_them(server, env, tmp_path, config, credentials, more, expected):
    files = (text.replace("PROCESS", printer(tmp_path)) for text in (config, credentials))
    run(SOURCE, "--info", env=env | home(tmp_path, *files) | more)
    assert signatures(server) == {expected}


def test_a_key_without_its_secret_does_not_fall_back_on_a_profile(env, tmp_path):
    env |= home(tmp_path, credentials="[default]\n" + keys("file")) | {"AWS_ACCESS_KEY_ID": "half"}
    assert "AWS_SECRET_ACCESS_KEY" in fail(SOURCE, "--info", status=COMMAND_AT_FAULT, env=env)


@pytest.mark.parametrize("end", ["T12:00:00+0000", "T12:00:00.123456-05", " 12:00:00 UTC", "T12:00:00UTC", "T12:00Z"])
def test_an_expiration_in_any_spelling(server, env, tmp_path, end):
    run(SOURCE, "--info", env=env | home(tmp_path, "[default]\n" + printer(tmp_path, Expiration="2099-01-31" + end)))
    assert signatures(server) == {("process", None)}


@pytest.mark.parametrize(
    ("style", "host", "start"),
    [
        ("virtual", "localhost", "http://bucket.localhost:PORT/in.zarr"),
        ("virtual", "127.0.0.1", "http://127.0.0.1:PORT/bucket/in.zarr"),
        ("path", "localhost", "http://localhost:PORT/bucket/in.zarr"),
        ("auto", "localhost", "http://localhost:PORT/bucket/in.zarr"),
    ],
)
def test_addressing_style(server, env, tmp_path, style, host, start):
    # The server is also the proxy, so that no name is looked up.
    env |= {"HTTP_PROXY": server.url, "AWS_ENDPOINT_URL": f"http://{host}:{server.server_port}"}
    run(SOURCE, "--info", env=env | home(tmp_path, f"[default]\n{keys('key')}s3 =\n  addressing_style = {style}\n"))
    assert server.requests[0].target.startswith(start.replace("PORT", str(server.server_port)))


def test_a_ca_bundle_replaces_the_systems_certificates(env, tmp_path):
    for name in ("server", "other"):
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        command += f" -keyout {name}.key -out {name}.pem"
        command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    good, bad, both = (tmp_path / f"{name}.pem" for name in ("server", "other", "both"))
    both.write_text(bad.read_text() + good.read_text())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(good, tmp_path / "server.key")
    with recorder(tls) as secure:
        env |= variables("key") | {"AWS_ENDPOINT_URL": secure.url}
        for in_profile, more, why in [
            ("", {"AWS_CA_BUNDLE": both}, "NoSuchBucket"),
            (good, {}, "NoSuchBucket"),
            (bad, {"AWS_CA_BUNDLE": good}, "NoSuchBucket"),
            ("", {"AWS_CA_BUNDLE": bad, "SSL_CERT_FILE": good}, "certificate"),
        ]:
            files = home(tmp_path, f"[default]\nca_bundle = {in_profile}\n")
            assert why in fail(SOURCE, "--info", status=DATA_AT_FAULT, env=env | files | more)
        assert "CA bundle" in fail(SOURCE, "--info", status=COMMAND_AT_FAULT, env=env | {"AWS_CA_BUNDLE": "/none"})


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
@pytest.mark.parametrize("named", ["in", "out"])
def test_a_named_endpoint_gets_the_environments_credentials_only_on_request(server, env, tmp_path, scheme, named):
    env |= variables("key") | {"GOOGLE_BEARER_TOKEN": "token", "AZURE_STORAGE_ACCOUNT_KEY": "a2V5"}
    job, other = [f"{scheme}://bucket/in.zarr", f"{scheme}://bucket/out.zarr"], {"in": "out", "out": "in"}[named]
    with recorder() as foreign:
        own = side(named, endpoint=foreign.url)
        for more in [[], side(other, endpoint=server.url, credentials="env"), side(named, anonymous="false")]:
            assert "credentials=env" in fail(*job, *own, *more, status=COMMAND_AT_FAULT, env=env)
        assert not foreign.requests
        alone = [job[0], tmp_path / "out"] if named == "in" else [tmp_path / "in", job[1]]
        for allowed in [
            [*job, *own, *side(named, credentials="env")],
            [*job, *own, *side(other, endpoint=foreign.url + "/")],
            [*job, *side(named, endpoint=server.url)],
            [*alone, *own],
        ]:
            assert "credentials=env" not in run(*allowed, env=env).stderr
        assert foreign.requests and all("Authorization" in request.headers for request in foreign.requests)
