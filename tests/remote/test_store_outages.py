"""What users and the server's log are told while the store's bucket is down."""

from contextlib import closing
from hashlib import sha256
from http.client import IncompleteRead

import pytest

from surefoot.home import Home
from surefoot.server.checks import run
from surefoot.server.checks.subject import Subject
from surefoot.spec.config import Config
from surefoot.storage.backends.buckets.bucket import PIECE_BYTES
from tests.support.harness import NOTE, gate, until
from tests.support.s3_front import S3Front

pytestmark = pytest.mark.one_ledger


@pytest.fixture
def front(minio):
    with closing(S3Front(minio)) as made:
        yield made


@pytest.fixture
def bucket(cluster, minio, front):
    cluster.serve("--store", f"s3://{(name := minio.new_bucket())}", env=front.keys)
    return name


@pytest.mark.slow
def test_an_outage_is_laid_at_the_bucket_and_forgotten_as_soon_as_it_ends(
    sf, cluster, minio, front, bucket
):
    cluster.agent("ash")
    sf.detach("--output", "o", "--shell", f"{NOTE}; {gate()}; echo hi > o")
    sf.until_words("record", 1)
    front.close()
    sf.touch()
    told = until(lambda: "cannot use the store" in (out := sf("why", "1/main/1").out) and out)
    assert f"the server cannot reach the store's bucket: cannot connect to {front.url}" in told
    assert cluster.url not in told and "this machine" not in told
    assert "cannot connect to" in sf("gc", code=3).err

    with closing(S3Front(minio, port=front.server_port)) as slow:
        # The bucket is back, and the upload takes as long as the test likes.
        slow.rule = lambda asked: asked.command == "PUT" and slow.closing.wait() and None
        until(lambda: not sf.client.nodes(False)[0].evidence, 20)
        assert sf.status("1").counts.unfinished == 1
        slow.closing.set()
        sf("wait", 1)
        log = cluster.logs()
        assert [log.count(f"s3://{bucket} {news}") for news in ("is down", "answers again")] == [
            1,
            1,
        ]
        sf("server", "stop")


def test_a_download_that_loses_the_bucket_is_broken_off_with_one_line_in_the_log(
    sf, cluster, front, bucket
):
    (sf.work / "in").write_bytes(data := bytes(PIECE_BYTES + 1))
    sf.detach("--input", "in", "--", "true")
    path = f"/v1/objects/{sha256(data).hexdigest()}"
    front.rule = lambda asked: asked.command == "GET" and front.close()
    with pytest.raises(IncompleteRead):
        cluster.ask("GET", path, cluster.token("admin"))
    (error,) = (line for line in cluster.logs().splitlines() if " ERROR " in line)
    assert f"the store's bucket s3://{bucket} is down" in error
    sf("server", "stop")


@pytest.mark.slow
def test_get_says_that_it_waits_for_a_frozen_bucket(sf, cluster, minio):
    cluster.serve("--store", url := f"s3://{minio.new_bucket()}", env=minio.keys, local="cpus: 1")
    sf("run", "--output", "o", "--shell", "echo hi > o")
    with minio.frozen():
        get = sf.spawn("get", 1, "--to", "got")
        assert f"has had no answer from the store {url}".encode() in get.stderr.readline()
    sf.finish(get)
    assert sf.words("got/o") == ["hi"]


def test_doctor_names_a_frozen_bucket(minio, tmp_path, monkeypatch):
    url = f"s3://{minio.new_bucket()}/"
    for name, value in minio.keys.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(run, "CHECKS", {"store": run.CHECKS["store"]})
    with minio.frozen():
        (found,) = run.run_checks(Subject(Home(str(tmp_path)), Config(store=url), None), 0.5)
    assert (found.state, found.message) == ("failed", f"the store {url} has not answered for 0.5s")
