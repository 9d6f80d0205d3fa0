"""What a bucket's client does when the service is elsewhere, busy, strict or out of reach."""

import io
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest

from surefoot.errors import Unavailable
from surefoot.storage.backends.buckets import bucket as module
from surefoot.storage.backends.buckets import rights
from surefoot.storage.backends.buckets.bucket import PIECE_BYTES, Bucket
from surefoot.storage.backends.buckets.s3 import S3
from tests.support.harness import until
from tests.support.s3_front import SILENCE, S3Front, refusal
from tests.support.services import program

pytestmark = pytest.mark.one_ledger


@pytest.fixture
def front(minio):
    with closing(S3Front(minio)) as made:
        yield made


@pytest.fixture
def url(minio):
    minio.put(f"{(name := minio.new_bucket())}/k", b"data")
    return f"s3://{name}/"


def read(bucket, key="k"):
    return b"".join(bucket.read(bucket.head(key)))


def large_write(bucket):
    return bucket.write("large", io.BytesIO(bytes(PIECE_BYTES + 1)), PIECE_BYTES + 1)


OPERATIONS = {
    "read": read,
    "list": lambda bucket: list(bucket.list_objects("")),
    "write": lambda bucket: bucket.write("new", io.BytesIO(b"x"), 1),
    "write in parts": large_write,
}


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    "answer", [(301, "PermanentRedirect"), (400, "AuthorizationHeaderMalformed")]
)
def test_a_wrong_region_is_corrected_from_the_answer(front, url, answer, operation):
    elsewhere = refusal(*answer, x_amz_bucket_region="eu-north-1")
    front.rule = lambda asked: "/eu-north-1/" not in asked.headers["Authorization"] and elsewhere
    bucket = Bucket(url, front.keys)
    assert OPERATIONS[operation](bucket)
    assert bucket.s3_client().meta.region_name == "eu-north-1"


@pytest.mark.parametrize("regions", [[""], ["eu-north-1", "eu-west-1"]])
def test_a_redirect_that_leads_nowhere_names_the_variable(front, url, regions):
    def redirect(asked):
        others = [each for each in regions if f"/{each}/s3" not in asked.headers["Authorization"]]
        return refusal(301, "PermanentRedirect", x_amz_bucket_region=others[0])

    front.rule = redirect
    with pytest.raises(OSError, match=r"another region\. Next: set AWS_REGION"):
        read(Bucket(url, front.keys))


def test_a_bucket_that_charges_requesters_opens_only_for_those_who_agree(front, url):
    denied = refusal(403, "AccessDenied")
    front.rule = lambda asked: asked.headers["x-amz-request-payer"] != "requester" and denied
    with pytest.raises(PermissionError, match="set AWS_REQUEST_PAYER=requester"):
        read(Bucket(url, front.keys))
    assert read(Bucket(url, front.keys | {"AWS_REQUEST_PAYER": "requester"})) == b"data"


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_service_gets_more_than_three_tries(minio, front, url, status, operation):
    tries = count()
    front.rule = lambda asked: next(tries) < 5 and refusal(status, "SlowDown")
    assert OPERATIONS[operation](Bucket(url, front.keys))
    if operation == "write":
        assert minio.get(f"{url[5:]}new") == b"x"


def test_a_service_that_stays_busy_is_given_up(front, url, monkeypatch):
    monkeypatch.setattr(module, "RETRY_SECONDS", 0.2)
    front.rule = lambda asked: refusal(503, "SlowDown")
    with pytest.raises(ConnectionError, match=r"answered 503 Service Unavailable \(SlowDown\)"):
        list(Bucket(url, front.keys).list_objects(""))


@pytest.mark.parametrize("operation", ["read", "write"])
def test_a_request_that_times_out_is_sent_again(front, url, monkeypatch, operation):
    monkeypatch.setattr(module, "_FIRST_TRY_SECONDS", 0.2)
    tries = count()
    front.rule = lambda asked: next(tries) < (3 if operation == "read" else 1) and SILENCE
    assert OPERATIONS[operation](Bucket(url, front.keys))


def test_an_outage_after_an_answer_is_waited_out_except_by_the_store(minio, url):
    with closing(S3Front(minio)) as front:
        users, stores = Bucket(url, front.keys), Bucket(url, front.keys, may_use_role=True)
        assert read(users) == read(stores)
    with pytest.raises(ConnectionError, match="cannot connect"):
        read(stores)
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(read, users)
        until(lambda: "reading" in users._clients or reading.done())  # The quick tries are over.
        with closing(S3Front(minio, port=front.server_port)):
            assert reading.result() == b"data"


def test_deleting_needs_no_bulk_delete(minio, front, url):
    front.rule = lambda asked: "?delete" in asked.path and refusal(400, "NotImplemented")
    Bucket(url, front.keys).delete("k")
    assert minio.keys_in(url[5:-1]) == []


def test_a_service_with_no_conditional_writes_is_still_written(front, url):
    unknown = refusal(501, "NotImplemented")
    front.rule = lambda asked: asked.command == "PUT" and asked.headers["If-Match"] and unknown
    bucket = Bucket(url, front.keys)
    assert bucket.replace("k", bucket.head("k"), b"new")
    assert read(bucket) == b"new"


@pytest.mark.parametrize("excess", [0, 1])
def test_an_object_too_large_for_one_copy_is_copied_in_parts(front, url, monkeypatch, excess):
    monkeypatch.setattr(S3, "max_copy_bytes", PIECE_BYTES)
    bucket, data = Bucket(url, front.keys), os.urandom(PIECE_BYTES + excess)
    bucket.write("k", data, len(data), mark="kept")
    bucket.copy("k", "copy")
    assert (read(bucket, "copy") == data, bucket.describe("copy").attributes["mark"]) == (
        True,
        "kept",
    )
    assert any(each.headers["x-amz-copy-source"] for each in front.heard) == (not excess)


DENIALS = {
    "s3:PutObject": lambda asked: asked.command == "PUT",
    "s3:GetObject": lambda asked: asked.command == "HEAD",
    "s3:ListBucket for": lambda asked: "list-type" in asked.path,
    "s3:ListBucket, with no condition": lambda asked: asked.forwarded()[0] == 404,
}


@pytest.mark.parametrize("right", DENIALS)
def test_a_store_is_refused_with_the_right_that_it_lacks(front, url, right):
    front.rule = lambda asked: DENIALS[right](asked) and refusal(403, "AccessDenied")
    with pytest.raises(Unavailable, match=f"AWS_ACCESS_KEY_ID. Next: .* have {right}"):
        rights.open_for_store(url, front.keys)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "because the secret is wrong"),
        ({"AWS_ACCESS_KEY_ID": "wrong"}, "the service does not know the key"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "half of an AWS key is set. Set AWS_SECRET_ACCESS_KEY"),
        ({"AWS_NO_SIGN_REQUEST": "1"}, "no credentials were found. Next: set AWS_ACCESS_KEY_ID"),
        ({"AWS_CA_BUNDLE": "/absent"}, "certificate authorities in /absent"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}, "refused. Next: check AWS_ENDPOINT_URL"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:1"}, "AWS_ENDPOINT_URL must start with http"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:1/a b"}, "AWS_ENDPOINT_URL must start with http"),
        ({"AWS_ACCESS_KEY_ID": "test\nkey"}, "AWS_ACCESS_KEY_ID has a"),
    ],
)
def test_a_wrong_setting_is_named(minio, url, change, message):
    with pytest.raises(OSError, match=message):
        Bucket(url, minio.keys | change).write("k", b"", 0)


def test_a_signature_in_a_url_never_reaches_an_error(front, monkeypatch):
    monkeypatch.setattr(module, "RETRY_SECONDS", 0.1)
    keys = {"AZURE_STORAGE_CONNECTION_STRING": "AccountName=a;SharedAccessSignature=sv=1&sig=hush"}
    for endpoint, status in ((front.url, 500), (front.url, 200), ("http://127.0.0.1:1", 0)):
        front.rule = lambda asked, status=status: (status, {}, asked.path.encode())
        with pytest.raises(OSError) as failure:
            Bucket("az://box", keys | {"AZURE_STORAGE_ENDPOINT": endpoint}).write("k", b"", 0)
        assert "hush" not in str(failure.value)
    assert "sig=hush" in front.heard[0].path


def test_azure_needs_the_name_of_an_account():
    with pytest.raises(OSError, match="Set AZURE_STORAGE_ACCOUNT_NAME"):
        Bucket("az://box", {})


def test_a_google_bucket_gets_only_the_callers_token(front, tmp_path):
    front.rule = lambda asked: refusal(403, "AccessDenied")
    (key_file := tmp_path / "node.json").write_text("{}")
    settings = {"GOOGLE_BASE_URL": front.url, "GOOGLE_APPLICATION_CREDENTIALS": str(key_file)}
    with pytest.raises(PermissionError, match="GOOGLE_APPLICATION_CREDENTIALS is used only"):
        Bucket("gs://lab", settings).head("k")
    with pytest.raises(PermissionError, match="the credentials in GOOGLE_BEARER_TOKEN"):
        Bucket("gs://lab", settings | {"GOOGLE_BEARER_TOKEN": "mine"}).head("k")
    assert [each.headers["Authorization"] for each in front.heard] == [None, "Bearer mine"]


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_private_certificate_authority_is_trusted_only_if_named(minio, url, tmp_path, variable):
    # A server's certificate must not be marked as an authority's, so `certificate` will not do.
    files = server_certificate(tmp_path)
    with closing(S3Front(minio, files)) as front:
        with pytest.raises(OSError, match=r"not trusted .* set SSL_CERT_FILE"):
            read(Bucket(url, front.keys))
        bucket = Bucket(url, front.keys | {variable: str(files[0])})
        assert read(bucket) == b"data"
        assert bucket.s3_client().head_object(Bucket=url[5:-1], Key="k")["ContentLength"] == 4


def server_certificate(folder):
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=x"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    command = [program("openssl"), *request, "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key


def test_the_proxy_is_used_except_for_loopback_and_is_named_when_it_fails(
    minio, front, url, monkeypatch
):
    for name in ("http_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", f"ann:s3cret@127.0.0.1:{front.server_port}")
    assert (read(Bucket(url, minio.keys)), front.heard) == (b"data", [])

    # Only the proxy is ever told this name, so nobody looks it up.
    far = minio.keys | {"AWS_ENDPOINT_URL": "http://s3.invalid"}
    assert read(Bucket(url, far)) == b"data"
    assert front.heard[0].path.startswith("http://s3.invalid/")
    assert front.heard[0].headers["Proxy-Authorization"].startswith("Basic ")

    monkeypatch.setenv("HTTP_PROXY", "http://ann:s3cret@127.0.0.1:1")
    with pytest.raises(
        OSError, match=r"the proxy 127\.0\.0\.1:1: .* correct HTTP_PROXY"
    ) as failure:
        read(Bucket(url, far))
    assert "s3cret" not in str(failure.value)
