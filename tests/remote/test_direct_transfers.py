"""Nodes and clients move large files to and from the store's bucket, and not through the server."""

import os
import re
from contextlib import closing, suppress
from hashlib import new, sha256

import pytest
from msgspec.structs import replace

from surefoot.core.files.direct_uploads import PART_BYTES
from surefoot.errors import BadInput, NotFound, NotStored
from surefoot.home import Home
from surefoot.protocol import codec
from surefoot.protocol.direct_transfers import (
    DownloadOffer,
    NewUpload,
    SignedRequest,
    UploadOffer,
    UploadPart,
)
from surefoot.spec.files import File
from surefoot.spec.limits import LARGE_BYTES, MAX_COPIED_BYTES
from surefoot.storage.backends.buckets.bucket import Bucket
from surefoot.storage.backends.parts import parts_for
from surefoot.storage.signed_requests import RequestRefused, reply_to
from surefoot.storage.store import open_store
from surefoot.transport.connection import Connection, Interrupted
from surefoot.transport.remote import RemoteConnector
from surefoot.transport.servers import Servers
from surefoot.transport.transfers import Transfers
from tests.support.cluster import Cable, Cluster
from tests.support.doctor import findings
from tests.support.harness import NOTE, Surefoot, files_under, gate, until
from tests.support.network import HUB, private_network
from tests.support.s3_front import S3Front, refusal
from tests.support.services import Minio

pytestmark = pytest.mark.one_ledger
COPY = ("--input", "in", "--output", "out", "--shell", f"{NOTE}; (echo; cat in) > out")


class Store:
    """A new bucket, with a server that keeps its store there."""

    def __init__(self, cluster, service, scheme="s3", env=None, **settings):
        self.service, self.bucket = service, service.new_bucket()
        self._cluster, self._settings = cluster, settings
        self.url, self._env = f"{scheme}://{self.bucket}", service.keys | (env or {})
        self._of_other_buckets = self._uploads()  # MinIO lists those too.
        self.serve()

    def serve(self):
        self._cluster.serve("--store", self.url, env=self._env, **self._settings)

    def path(self, data):
        digest = sha256(data).hexdigest()
        return f"{self.bucket}/objects/{digest[:2]}/{digest}"

    def holds(self, data):
        return self.service.get(self.path(data)) == data

    def s3(self):
        return Bucket(self.url, self.service.keys).s3_client()

    def leftovers(self):
        staged = [key for key in self.service.keys_in(self.bucket) if key.startswith("arriving")]
        return staged + [key for key, _ in self._uploads() - self._of_other_buckets]

    def _uploads(self):
        if not self.url.startswith("s3"):
            return set()
        listed = self.s3().list_multipart_uploads(Bucket=self.bucket)
        return {(each["Key"], each["UploadId"]) for each in listed.get("Uploads", ())}


class Sender:
    """A caller of the routes, who may skip or bend any step."""

    def __init__(self, url, token):
        self.connection = Connection(RemoteConnector(Servers(url, token), 0, 0))

    def ask(self, route, kind, body):
        return self.connection.post(f"/v1/direct/uploads{route}", kind, [codec.encode(body)])

    def begin(self, data):
        return self.ask("", UploadOffer, NewUpload(sha256(data).hexdigest(), len(data))).upload

    def send(self, upload, number, data):
        part = data[(number - 1) * upload.part_bytes :][: upload.part_bytes]
        checksum = new(upload.checksum, part).hexdigest()
        put(signed := self.ask("/sign", SignedRequest, UploadPart(upload, number, checksum)), part)
        return signed

    def accept(self, upload):
        until(lambda: self.ask("/accept", bool, upload))

    def download_offer(self, data):
        path = f"/v1/direct/downloads/{sha256(data).hexdigest()}"
        return self.connection.get(path, DownloadOffer, None)


def put(signed, data):
    with reply_to("PUT", signed, {"Content-Length": str(len(data))}, [data]):
        pass


@pytest.fixture
def front(minio):
    with closing(S3Front(minio)) as made:
        yield made


def ignore_sha256(asked):
    """Answer as the services do that accept a part with any SHA-256 checksum."""
    answer = asked.forwarded()
    return (200, {}, b"") if b"XAmzContentChecksumMismatch" in answer[2] else answer


@pytest.fixture(params=["s3", "s3 without SHA-256", "az"])
def any_store(request, minio, front, cluster):
    if request.param == "az":
        return Store(cluster, request.getfixturevalue("azurite"), "az")
    front.rule = ignore_sha256
    return Store(cluster, minio, env={} if request.param == "s3" else front.keys)


@pytest.fixture
def to_bucket(minio):
    with closing(Cable(minio.port)) as cable:
        yield cable


@pytest.mark.slow
def test_a_large_input_and_output_do_not_pass_through_the_server(any_store, sf, cluster):
    cable = cluster.cable()
    cluster.agent("ash", url=cable.url)
    (sf.work / "in").write_bytes(data := os.urandom(PART_BYTES + 1))
    done = cluster.user(cable.url)("run", *COPY)
    assert (sf.work / "out").read_bytes() == b"\n" + data
    assert cable.carried < len(data) / 100
    assert any_store.holds(data) and any_store.holds(b"\n" + data)
    assert any_store.leftovers() == []
    assert not re.search("X-Amz-|sig=|testkey|through the server", cluster.logs() + done.err)


@pytest.mark.parametrize("is_over", [False, True])
def test_only_files_over_the_thresholds_bypass_the_server(sf, cluster, minio, is_over):
    Store(cluster, minio)
    cable = cluster.cable()
    transfers = Transfers(Sender(cable.url, cluster.token("user")).connection)

    def send(size):
        (path := sf.work / "in").write_bytes(data := os.urandom(size))
        transfers.send({(digest := sha256(data).hexdigest()): bytes(path)})
        return File("in", digest, size), data

    send(MAX_COPIED_BYTES + is_over)
    assert (cable.carried < MAX_COPIED_BYTES) == is_over
    file, data = send(LARGE_BYTES + is_over)
    before = cable.carried
    assert b"".join(transfers.fetch(file)) == data
    assert (cable.carried - before < LARGE_BYTES) == is_over


def test_direct_transfers_can_be_turned_off(sf, cluster, minio):
    Store(cluster, minio, direct_transfers="false")
    cable = cluster.cable()
    cluster.agent("ash", url=cable.url)
    (sf.work / "in").write_bytes(data := os.urandom(2 << 20))
    assert "through the server" not in cluster.user(cable.url)("run", *COPY).err
    assert (sf.work / "out").read_bytes() == b"\n" + data
    assert cable.carried > 4 * len(data)


def test_a_server_that_may_not_list_parts_takes_the_uploads_itself_and_says_why(
    front, sf, cluster, minio
):
    def rule(asked):
        return asked.command == "GET" and "uploadId" in asked.path and refusal(403, "AccessDenied")

    front.rule = rule
    store = Store(cluster, minio, env=front.keys)
    (sf.work / "in").write_bytes(data := os.urandom(2 << 20))
    cluster.user()("run", "--detach", *COPY)
    assert store.holds(data) and store.leftovers() == []
    cause = "403 AccessDenied to ListParts"
    assert cause in cluster.logs() and cause in findings(sf)["transfers"]["message"]
    front.rule = lambda asked: None
    assert "verified with SHA-256" in findings(sf)["transfers"]["message"]


def test_direct_transfers_agree_to_pay_and_ask_for_encryption_as_the_server_does(
    front, sf, cluster, minio
):
    def rule(asked):
        payer = asked.headers["x-amz-request-payer"]
        if payer != "requester" and "x-amz-request-payer=requester" not in asked.path:
            return refusal(403, "AccessDenied")
        return None

    front.rule = rule
    Store(cluster, minio, env=front.keys | {"AWS_REQUEST_PAYER": "requester"})
    (path := sf.work / "in").write_bytes(data := os.urandom(2 << 20))
    cable, digest = cluster.cable(), sha256(data).hexdigest()
    transfers = Transfers(Sender(cable.url, cluster.token("user")).connection)
    transfers.send({digest: bytes(path)})
    assert b"".join(transfers.fetch(File("in", digest, len(data)))) == data
    assert cable.carried < len(data) / 10

    kms = {"AWS_SERVER_SIDE_ENCRYPTION": "aws:kms", "AWS_SSE_KMS_KEY_ID": "lab"}
    with pytest.raises(OSError, match="403"):
        parts_for(Bucket("s3://lab", front.keys | kms)).begin("k", "sha256")
    assert front.heard[-1].headers["x-amz-server-side-encryption-aws-kms-key-id"] == "lab"
    own = {"AWS_SERVER_SIDE_ENCRYPTION": "sse-c", "AWS_SSE_CUSTOMER_KEY_BASE64": "a2V5"}
    with pytest.raises(OSError, match="would need the key"):
        parts_for(Bucket("s3://lab", front.keys | own)).signed_url("GET", "k")


def test_a_node_that_cannot_reach_the_bucket_goes_through_the_server_and_says_why(tmp_path):
    (tmp_path / "sf").mkdir()
    with (
        private_network() as machine,
        closing(Minio(tmp_path)) as minio,
        closing(Surefoot(tmp_path / "sf")) as sf,
        closing(Cluster(sf)) as cluster,
    ):
        Store(cluster, minio, host=HUB)
        cluster.agent("ash", url=f"https://{HUB}:{cluster.port}", prefix=machine().prefix)
        (sf.work / "in").write_bytes(data := os.urandom(2 << 20))
        sf("run", *COPY)
        assert (sf.work / "out").read_bytes() == b"\n" + data
        assert (
            cluster.logs().count(f"cannot use the store's bucket at 127.0.0.1:{minio.port}:") == 1
        )
        assert "X-Amz" not in cluster.logs()


def test_a_user_cannot_claim_or_replace_an_object_without_its_bytes(sf, cluster, any_store):
    secret, junk = os.urandom(2 << 20), os.urandom(2 << 20)
    ada, eve = (Sender(cluster.url, cluster.token("user", "--user", n)) for n in ("ada", "eve"))
    signed = ada.send(upload := ada.begin(secret), 1, secret)
    ada.accept(upload)
    with suppress(RequestRefused):  # The URL has not expired yet.
        put(replace(signed, headers={}), junk)

    with pytest.raises(NotStored):
        eve.accept(eve.begin(secret))
    with pytest.raises((NotStored, RequestRefused), match=r"(?i)checksum ?mismatch"):
        eve.send(upload := eve.begin(secret), 1, junk)
        eve.accept(upload)
    as_a_node_would = replace(eve.begin(secret), size=PART_BYTES + 1, part_bytes=PART_BYTES)
    with pytest.raises(NotStored, match="did not begin this upload"):
        eve.send(replace(as_a_node_would, staging=None), 2, junk)

    with pytest.raises(NotFound):
        eve.download_offer(secret)
    with reply_to("GET", ada.download_offer(secret).request) as reply:
        assert b"".join(reply.blocks()) == secret
    eve.send(upload := eve.begin(secret), 1, secret)
    eve.accept(upload)
    assert eve.download_offer(secret).request


def test_a_signed_url_opens_nothing_but_its_own_object(cluster, any_store):
    mine, other = b"mine", b"other"
    any_store.service.put(any_store.path(other), other)
    ada = Sender(cluster.url, cluster.token("user"))
    ada.send(upload := ada.begin(mine), 1, mine)
    ada.accept(upload)
    signed = ada.download_offer(mine).request
    elsewhere = SignedRequest(signed.url.replace(any_store.path(mine), any_store.path(other)))
    with pytest.raises(RequestRefused, match="403"), reply_to("GET", elsewhere):
        pass
    with pytest.raises(RequestRefused, match="403"):
        put(replace(signed, headers={"x-ms-blob-type": "BlockBlob"}), other)
    assert any_store.holds(mine)


@pytest.mark.slow
def test_a_part_that_was_damaged_on_the_way_is_refused(cluster, any_store):
    admin = Sender(cluster.url, cluster.token("admin"))
    upload = admin.begin(data := os.urandom(PART_BYTES + 5))
    admin.send(upload, 1, data)
    checksum = new(upload.checksum, data[-5:]).hexdigest()
    with suppress(RequestRefused):
        put(admin.ask("/sign", SignedRequest, UploadPart(upload, 2, checksum)), b"wrong")
    with pytest.raises(NotStored):
        admin.accept(upload)
    assert any_store.service.get(any_store.path(data)) is None


@pytest.mark.slow
def test_an_upload_outlives_the_server_and_never_replaces_a_copy_that_came_first(cluster, minio):
    store = Store(cluster, minio)
    admin = Sender(cluster.url, cluster.token("admin"))
    data, junk = os.urandom(PART_BYTES + 1), bytes(PART_BYTES + 1)
    honest, lying = admin.begin(data), admin.begin(data)
    admin.send(honest, 1, data)
    cluster.server.kill()
    cluster.server.wait()
    store.serve()
    admin.send(honest, 2, data)
    admin.accept(honest)
    admin.accept(honest)  # The first reply may have been lost.
    for number in (1, 2):
        admin.send(lying, number, junk)
    admin.accept(lying)
    assert store.holds(data) and store.leftovers() == []


@pytest.mark.parametrize("size", [2 << 20, PART_BYTES + 1])
def test_a_file_that_has_changed_is_not_stored(sf, cluster, minio, size):
    store = Store(cluster, minio)
    (path := sf.work / "in").write_bytes(bytes(size))
    transfers = Transfers(Sender(cluster.url, cluster.token("admin")).connection)
    with pytest.raises(BadInput, match="changed while it was being uploaded"):
        transfers.send({sha256(earlier := os.urandom(size)).hexdigest(): bytes(path)})
    assert (minio.get(store.path(earlier)), store.leftovers()) == (None, [])


@pytest.mark.slow
def test_broken_connections_to_the_bucket_cost_only_what_they_had_not_finished(
    to_bucket, sf, cluster, minio
):
    Store(cluster, minio, env={"AWS_ENDPOINT_URL": to_bucket.url})
    to_server = cluster.cable()
    cluster.agent("ash", url=to_server.url)
    (sf.work / "in").write_bytes(data := os.urandom(3 * PART_BYTES))
    sf.detach(*COPY[:-1], f"{COPY[-1]}; {gate()}")
    sf.until_words("record", 1)
    before = to_bucket.carried
    sf.touch()
    until(lambda: to_bucket.carried > before + PART_BYTES)
    to_bucket.reset()
    sf("wait", 1)
    assert (sf.work / "out").read_bytes() == b"\n" + data

    to_bucket.reset_every, before = PART_BYTES // 2, to_bucket.carried
    transfers = Transfers(Sender(to_server.url, cluster.token("admin")).connection)
    assert b"".join(transfers.fetch(File("in", sha256(data).hexdigest(), len(data)))) == data
    assert to_bucket.carried - before < 1.5 * len(data)
    assert to_server.carried < len(data) / 100


@pytest.mark.slow
def test_an_upload_that_lost_its_server_sends_only_the_parts_that_are_left(
    to_bucket, sf, cluster, minio
):
    store = Store(cluster, minio, env={"AWS_ENDPOINT_URL": to_bucket.url})
    (path := sf.work / "in").write_bytes(data := os.urandom(2 * PART_BYTES))
    files = {sha256(data).hexdigest(): bytes(path)}
    transfers = Transfers(connection := Sender(cluster.url, cluster.token("admin")).connection)
    post = connection.post

    def post_and_lose_the_server(route, *arguments, **query):
        if route.endswith("/accept"):
            connection.post = post
            cluster.server.kill()
            cluster.server.wait()
        return post(route, *arguments, **query)

    connection.post = post_and_lose_the_server
    with pytest.raises(Interrupted):
        transfers.send(files)
    store.serve()
    transfers.send(files)
    assert store.holds(data) and to_bucket.carried < 1.1 * len(data)


def test_an_object_that_is_damaged_or_missing_in_the_bucket_is_uploaded_again(sf, cluster, minio):
    store = Store(cluster, minio)
    cluster.agent("ash")
    flow = f"steps: {{a: {{outputs: [a], run: '{NOTE}; head -c 2M /dev/zero > a'}}}}"
    sf.flow(flow)
    data = (sf.work / "a").read_bytes()
    for damage in (b"x" * len(data), b"short"):
        minio.put(store.path(data), damage)
        copies = [each for each in files_under(sf.root) if each.name == sha256(data).hexdigest()]
        for path in (sf.work / "a", *copies):
            path.unlink()
        sf.flow(flow)
        assert (sf.work / "a").read_bytes() == data and store.holds(data)


def test_only_old_abandoned_uploads_of_this_store_are_deleted(sf, cluster, minio):
    store = Store(cluster, minio)
    ada = Sender(cluster.url, cluster.token("user"))
    ada.send(ada.begin(b"abandoned"), 1, b"abandoned")
    minio.put(f"{store.bucket}/arriving/{'0' * 32}", b"staged")
    opened = open_store(Home(str(sf.root / "other")), store.url + "/", minio.keys)
    store.s3().create_multipart_upload(Bucket=store.bucket, Key="not-ours")
    sf("gc")
    assert len(store.leftovers()) == 3
    opened.direct.drop_unfinished(older_than_seconds=-60)
    assert store.leftovers() == ["not-ours"]
