"""AWS's sources of credentials, each against a stand-in on loopback that records its callers."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta
from hashlib import sha1
from types import SimpleNamespace

import pytest

from surefoot.storage.backends.buckets.bucket import Bucket
from surefoot.storage.schemes import storage_for
from tests.support.s3_front import S3Front

pytestmark = pytest.mark.one_ledger
LATER = datetime.now(UTC) + timedelta(hours=5)
KEYS = {"AccessKeyId": "testkey", "SecretAccessKey": "testsecret"}


def _answer(asked):
    """Play the metadata service, SSO and STS. MinIO accepts their keys, if they have no token."""
    expiry = LATER.strftime("%Y-%m-%dT%H:%M:%SZ")
    if asked.path.startswith("/federation/credentials"):
        keys = {"accessKeyId": "testkey", "secretAccessKey": "testsecret", "sessionToken": ""}
        text = json.dumps({"roleCredentials": keys | {"expiration": LATER.timestamp() * 1000}})
    elif asked.command == "POST":
        action = "AssumeRoleWithWebIdentity" if b"WebIdentity" in asked.body else "AssumeRole"
        keys = KEYS | {"SessionToken": "", "Expiration": expiry}
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        text = f"<R><{action}Result><Credentials>{fields}</Credentials></{action}Result></R>"
    elif asked.path.endswith("/the-role"):
        text = json.dumps(KEYS | {"Token": "", "Expiration": expiry})
    else:
        text = "the-role"
    return 200, {}, text.encode()


@pytest.fixture
def amazon(minio):
    with closing(S3Front(minio)) as front:
        front.rule = _answer
        yield front


@pytest.fixture
def settings(minio, amazon, tmp_path):
    (tmp_path / ".aws").mkdir()
    return {
        "HOME": str(tmp_path),
        "PATH": "/usr/bin:/bin",
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL_S3": minio.keys["AWS_ENDPOINT_URL"],
        "AWS_ENDPOINT_URL": amazon.url,
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": amazon.url,
    }


@pytest.fixture
def url(minio):
    minio.put(f"{(name := minio.new_bucket())}/k", b"data")
    return f"s3://{name}"


def configure(home, text):
    (home / ".aws/config").write_text("\n".join(map(str.strip, text.splitlines())))


SSO = """
    [default]
    sso_start_url = https://lab.invalid/start
    sso_region = us-east-1
    sso_account_id = 123456789012
    sso_role_name = reader
"""
ROLE = "role_arn = arn:aws:iam::123456789012:role/reader"


def test_sso_works_after_a_login_and_asks_for_one_before(settings, url, tmp_path):
    configure(tmp_path, SSO)
    with pytest.raises(PermissionError, match=r"SSO.* Next: aws sso login"):
        Bucket(url, settings)
    (cache := tmp_path / ".aws/sso/cache").mkdir(parents=True)
    token = {"accessToken": "x", "expiresAt": LATER.isoformat()}
    (cache / f"{sha1(b'https://lab.invalid/start').hexdigest()}.json").write_text(json.dumps(token))
    assert Bucket(url, settings).head("k")


def test_a_profile_assumes_a_role_with_another_profiles_keys(settings, url, tmp_path):
    configure(tmp_path, f"[profile lab]\n{ROLE}\nsource_profile = default")
    (tmp_path / ".aws/credentials").write_text(
        "[default]\naws_access_key_id = weak\naws_secret_access_key = weak\n"
    )
    assert Bucket(url, settings | {"AWS_PROFILE": "lab"}).head("k")
    with pytest.raises(PermissionError, match=r'profile "lba": .*could not be found'):
        Bucket(url, settings | {"AWS_PROFILE": "lba"})


def test_a_corrected_profile_takes_effect_at_once(settings, url, tmp_path):
    def stat_with(secret):
        configure(tmp_path, f"[default]\naws_access_key_id=testkey\naws_secret_access_key={secret}")
        return storage_for(url, settings).stat(f"{url}/k")

    with pytest.raises(PermissionError):
        stat_with("wrong")
    assert stat_with("testsecret")


def test_a_web_identity_is_used_only_by_the_owner_of_its_file(amazon, settings, url, tmp_path):
    (token := tmp_path / "token").write_text("signed by the cluster")
    settings |= {"AWS_WEB_IDENTITY_TOKEN_FILE": str(token), "AWS_ROLE_ARN": ROLE.split()[-1]}
    with pytest.raises(PermissionError, match="AWS_WEB_IDENTITY_TOKEN_FILE is used only"):
        Bucket(url, {name: value for name, value in settings.items() if name != "HOME"}).head("k")
    assert amazon.heard == []
    assert Bucket(url, settings).head("k")


def test_the_machines_role_opens_the_store_and_no_users_url(amazon, settings, url, tmp_path):
    configure(tmp_path, f"[default]\n[profile lab]\n{ROLE}\ncredential_source=Ec2InstanceMetadata")
    for more in ({}, {"AWS_PROFILE": "lab", "AWS_EC2_METADATA_DISABLED": "false"}):
        with pytest.raises(PermissionError):
            Bucket(url, settings | more).head("k")
    assert amazon.heard == []
    store = Bucket(url, settings, may_use_role=True)
    assert (store.head("k").size, store.service.credentials_source) == (4, "the machine's role")


def test_keys_are_renewed_and_a_failed_renewal_is_waited_for(settings, url, tmp_path, monkeypatch):
    def issue(secret, hours):
        expiry = (LATER + timedelta(hours=hours)).isoformat()
        keys = KEYS | {"Version": 1, "SecretAccessKey": secret, "Expiration": expiry}
        (tmp_path / "keys").write_text(json.dumps(keys))

    configure(tmp_path, f"[default]\ncredential_process = cat {tmp_path}/keys")
    issue("revoked", 0)
    bucket = Bucket(url, settings)
    client = bucket.s3_client()
    with pytest.raises(PermissionError, match='the AWS profile "default"'):
        bucket.head("k")

    (tmp_path / "keys").unlink()
    # Only this module's clock moves, because MinIO refuses a request that has the wrong date.
    clock = SimpleNamespace(time=lambda: LATER.timestamp() + 1)
    monkeypatch.setattr("surefoot.storage.backends.buckets.s3.time", clock)
    with pytest.raises(ConnectionError, match=r"the keys have expired, .* No such file"):
        bucket.head("k")
    issue("testsecret", 1)
    assert bucket.head("k").size == client.head_object(Bucket=url[5:], Key="k")["ContentLength"]
