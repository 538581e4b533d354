"""--in-option, --out-option and AWS profiles, between two S3 servers that each have a bucket of the same name."""

import json
import os
import re
import sys
import time
from unittest import mock

import numpy as np
import pytest
import xarray as xr

import servers
import zarr_convert
from buckets import VALUES, new_bucket, objects
from support import BINARY, COMMAND_AT_FAULT, DATA_AT_FAULT, assert_same, convert, fail, read, write

KEYS = f"aws_access_key_id = {servers.KEY_ID}\naws_secret_access_key = {servers.SECRET}\n"
PRINTED = {"Version": 1, "AccessKeyId": servers.KEY_ID, "SecretAccessKey": servers.SECRET}
MAX = ["-", "--expr", "max(a)"]


@pytest.fixture
def bucket(tmp_path_factory):
    with new_bucket(tmp_path_factory.mktemp("private")) as bucket:
        yield bucket


@pytest.fixture
def public(tmp_path_factory):
    """A server that takes any request, with `~VALUES` in bucket/in.zarr."""
    root = tmp_path_factory.mktemp("public")
    write(root / "bucket/in.zarr", ~VALUES, chunks=(20, 20))
    with servers.rclone(root, signed=False) as port, servers.proxy(port) as proxy:
        proxy.folder = root / "bucket"
        yield proxy


def side(name, **options):
    return [f"--{name}-option={key}={value}" for key, value in options.items()]


def signers(server):
    """The key and the region of each signature, or `None` for a request with none."""
    found = (re.search(r"=(\w+)/\d+/([^/]+)/", one.headers.get("Authorization", "")) for one in server.requests)
    return {match and match.groups() for match in found}


def home(folder, config="", credentials=""):
    (folder / ".aws").mkdir(exist_ok=True)
    (folder / ".aws/config").write_text(config)
    (folder / ".aws/credentials").write_text(credentials)
    return {"HOME": str(folder)}


def program(path, source):
    path.write_text(f"#!{sys.executable}\n{source}")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("name", ["out.zarr", "in.zarr"])
def test_a_public_bucket_converts_into_a_private_one(bucket, public, name):
    write(bucket / "out.zarr", VALUES)
    flags = side("in", endpoint=public.url, anonymous="true") + side("out", region="eu-west-1")
    bucket.convert(bucket.source, bucket.url(name), "--dtype", "f32", "--overwrite", *flags)
    assert_same(read(bucket / name), (~VALUES).astype("float32"))
    assert signers(public) == {None} and {request.method for request in public.requests} == {"GET"}
    assert signers(bucket.proxy) == {(servers.KEY_ID, "eu-west-1")}
    assert not bucket.metadata.requests


def test_a_sides_option_overrides_anonymous(bucket, public):
    flags = ["--anonymous", *side("in", endpoint=public.url), *side("out", anonymous="false")]
    bucket.convert(bucket.source, bucket.out, *flags)
    assert (signers(public), signers(bucket.proxy)) == ({None}, {(servers.KEY_ID, "us-east-1")})


def test_google_takes_a_sides_endpoint(bucket, public):
    options = side("in", endpoint=public.url, anonymous="true")
    job = ["gs://bucket/in.zarr", bucket.out, *options]
    convert(*job, env=bucket.env | {"GOOGLE_BEARER_TOKEN": "token"})
    assert_same(read(bucket / "out.zarr"), ~VALUES)
    assert not any("Authorization" in request.headers for request in public.requests)
    assert not bucket.metadata.requests


def test_one_server_at_two_addresses_is_not_converted_in_place(bucket):
    before = objects(bucket.folder)
    with servers.proxy(bucket.proxy.server_port) as other:
        for out in (bucket.source, bucket.url("")):
            flags = ["--dtype", "f32", "--overwrite", *side("out", endpoint=other.url, credentials="env")]
            bucket.fail(bucket.source, out, *flags, status=COMMAND_AT_FAULT)
    assert objects(bucket.folder) == before


def test_append_reads_the_output_with_the_outputs_options(bucket, public):
    series = xr.Dataset({"t": (("time", "x"), VALUES)}, coords={"time": np.arange(40.0)})
    series.isel(time=slice(25)).to_zarr(bucket / "series.zarr", encoding={"t": {"chunks": (10, 60)}})
    series.isel(time=slice(25, None)).to_zarr(public.folder / "series.zarr")
    url = bucket.url("series.zarr")
    bucket.convert(url, url, "--append", "time", *side("in", endpoint=public.url, anonymous="true"))
    xr.testing.assert_equal(xr.open_zarr(bucket / "series.zarr"), series)


def test_python_takes_the_options_as_a_mapping(bucket, public):
    with mock.patch.dict(os.environ, bucket.env | {"ZARR_CONVERT": BINARY}, clear=True):
        zarr_convert.convert([bucket.source, bucket.out], in_option={"endpoint": public.url, "anonymous": True})
    assert_same(read(bucket / "out.zarr"), ~VALUES)


def test_options_that_cannot_work_are_refused_without_being_quoted(bucket, tmp_path):
    for source, option, why in [
        (bucket.source, "secret_access_key=hush", "keys and tokens come from the environment"),
        (bucket.source, "hush", "give endpoint=URL"),
        (bucket.source, f"endpoint=http://me:hush@{bucket.proxy.host}", "no login or query"),
        (bucket.source, f"endpoint={bucket.proxy.url}?hush", "no login or query"),
        (bucket.source, "region=hush/", "like us-west-2"),
        (bucket.source, "anonymous=hush", "true or false"),
        (bucket / "in.zarr", "anonymous=true", "no such URL"),
        ("gs://bucket/in.zarr", "profile=hush", "are for s3://"),
    ]:
        message = bucket.fail(source, tmp_path / "out", "--in-option", option, status=COMMAND_AT_FAULT)
        assert "--in-option" in message and why in message and "hush" not in message
    assert not bucket.proxy.requests


def test_each_side_has_its_own_profile(bucket, public, tmp_path):
    config = f"""
[profile theirs]
region = ap-south-1
services = local
[services local]
s3 =
  endpoint_url = {public.url}
# A comment
[profile "my own"]
region=eu-north-1
endpoint_url = {bucket.proxy.url}/
"""
    credentials = f"[theirs]\naws_access_key_id=THEIRS\naws_secret_access_key=a#b\n[my own]\n{KEYS}"
    # What the environment says is for neither side.
    with servers.Server(lambda request: (403, {}, b"")) as third:
        env = bucket.bare | home(tmp_path, config, credentials) | {"AWS_ENDPOINT_URL": third.url}
        env |= {"AWS_ACCESS_KEY_ID": "THIRD", "AWS_SECRET_ACCESS_KEY": "third", "AWS_SESSION_TOKEN": "third"}
        convert(bucket.source, bucket.out, *side("in", profile="theirs"), *side("out", profile="my own"), env=env)
    assert_same(read(bucket / "out.zarr"), ~VALUES)
    assert (signers(public), signers(bucket.proxy)) == ({("THEIRS", "ap-south-1")}, {(servers.KEY_ID, "eu-north-1")})
    assert not third.requests and not any("X-Amz-Security-Token" in one.headers for one in public.requests)


def test_the_environment_comes_before_aws_profile_and_that_before_default(bucket, public, tmp_path):
    config = "[default]\nregion = default-1\n[profile work]\nregion = work-1\n"
    credentials = "".join(f"[{name}]\n{KEYS.replace(servers.KEY_ID, name)}" for name in ("default", "work"))
    env = bucket.bare | home(tmp_path, config, credentials) | {"AWS_ENDPOINT_URL": public.url}
    elsewhere = {"AWS_CONFIG_FILE": "~/none", "AWS_SHARED_CREDENTIALS_FILE": "~/keys"}
    (tmp_path / "keys").write_text(f"[default]\n{KEYS.replace(servers.KEY_ID, 'moved')}")
    variables = {"AWS_ACCESS_KEY_ID": "variable", "AWS_SECRET_ACCESS_KEY": "s", "AWS_REGION": "variable-1"}
    for more, signer in [
        ({}, ("default", "default-1")),
        ({"AWS_PROFILE": "work"}, ("work", "work-1")),
        ({"AWS_PROFILE": "work"} | variables, ("variable", "variable-1")),
        (elsewhere, ("moved", "us-east-1")),
    ]:
        public.requests.clear()
        convert("--info", bucket.source, env=env | more)
        assert signers(public) == {signer}


def test_a_profile_that_cannot_work_is_refused_before_any_request(bucket, tmp_path):
    garbled = program(tmp_path / "garbled", "print('hush')")
    config = f"""
[profile empty]
[profile instance]
role_arn = arn:aws:iam::1:role/r
credential_source = Ec2InstanceMetadata
[profile garbled]
credential_process = {garbled} hush
[profile failing]
credential_process = false hush
[profile endpoint]
endpoint_url = http://me:hush@{bucket.proxy.host}
"""
    for name, why in [
        ("absent", "is in neither"),
        ("empty", "no credentials"),
        ("instance", "add --instance-credentials"),
        ("garbled", "did not print JSON"),
        ("failing", "failed"),
        ("endpoint", "endpoint_url must be"),
    ]:
        env = bucket.bare | home(tmp_path, config) | {"AWS_PROFILE": name}
        message = fail("--info", bucket.source, status=COMMAND_AT_FAULT, env=env)
        assert f"the AWS profile {name}" in message and why in message and "hush" not in message
    assert not bucket.proxy.requests and not bucket.metadata.requests


def test_a_profiles_secrets_reach_no_message_and_no_file(bucket, tmp_path):
    env = bucket.bare | home(tmp_path, credentials=f"[work]\n{KEYS}aws_session_token = hushtoken\n")
    job = [bucket.source, tmp_path / "out/out.zarr", "--dtype", "f32", "--history", *side("in", profile="work")]
    said = json.dumps(convert(*job, env=env))
    assert {request.headers["X-Amz-Security-Token"] for request in bucket.proxy.requests} == {"hushtoken"}
    bucket.refuse("GET", "c/1/2")
    said += fail(*job, "--overwrite", status=DATA_AT_FAULT, env=env) + str(objects(tmp_path / "out"))
    assert not any(secret in said for secret in (servers.KEY_ID, servers.SECRET, "hushtoken"))


def test_a_credential_process_is_run_again_before_its_keys_expire(bucket, tmp_path):
    source = f"""
import datetime, json, sys
with open(sys.argv[1], "a") as runs:
    runs.write("x")
    token = f"token{{runs.tell()}}"
end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=2 if token == "token1" else 3600)
print(json.dumps({PRINTED} | {{"SessionToken": token, "Expiration": end.isoformat()}}))
"""
    config = f"[default]\ncredential_process = '{program(tmp_path / 'give keys', source)}' {tmp_path}/runs\n"
    bucket.proxy.fault = lambda request: time.sleep(1.2) if len(bucket.proxy.requests) == 1 else None
    assert convert(bucket.source, *MAX, env=bucket.bare | home(tmp_path, config))["result"] == VALUES.max()
    assert bucket.proxy.requests[-1].headers["X-Amz-Security-Token"] == "token2"
    assert (tmp_path / "runs").read_text() == "xx"


def test_a_login_is_left_to_the_aws_command_which_may_not_ask_the_metadata_service(bucket, tmp_path):
    source = f"""
import json, os, sys
assert sys.argv[1:] == "configure export-credentials --format process --profile sso".split()
assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
print(json.dumps({PRINTED}))
"""
    env = bucket.bare | home(tmp_path, "[profile sso]\nsso_account_id = 1\n") | {"PATH": str(tmp_path)}
    job = [bucket.source, *MAX, *side("in", profile="sso")]
    assert "`aws`, which cannot be run" in fail(*job, status=COMMAND_AT_FAULT, env=env)
    program(tmp_path / "aws", source)
    assert convert(*job, env=env)["result"] == VALUES.max()
