"""Thousands of small files cross the network without each waiting for the one before it."""

import signal
import threading
from contextlib import closing
from hashlib import sha256

import pytest

from surefoot.client.publication_ids import publication_id
from surefoot.home import Home
from surefoot.transport.transfers import Transfers
from tests.support.harness import until
from tests.support.s3_front import S3Front

pytestmark = pytest.mark.one_ledger
COPY = (
    "--input",
    "in/",
    "--output",
    "out/",
    "--shell",
    "mkdir -p out; sed -i s/in/out/ in/*; cp in/* out",
)


class Gate:
    """Holds the bucket's requests for objects, until enough of one method have arrived at once."""

    def __init__(self):
        self.hold("", 0)

    def hold(self, method, count):
        self.method, self.count, self.held, self.opened = method, count, [], threading.Event()

    def __call__(self, asked):
        if asked.command == self.method and "/objects/" in asked.path and not self.opened.is_set():
            self.held.append(asked)
            if len(self.held) >= self.count:
                self.opened.set()
            self.opened.wait()


@pytest.fixture
def front(minio):
    with closing(S3Front(minio)) as made:
        yield made


@pytest.fixture
def gate(minio, front, cluster):
    front.rule = gate = Gate()
    cluster.serve("--store", f"s3://{minio.new_bucket()}", env=front.keys)
    yield gate
    gate.opened.set()


def make_inputs(sf, count):
    (sf.work / "in").mkdir()
    for number in range(count):
        (sf.work / f"in/{number}").write_text(f"in {number}")
    return {str(number): f"out {number}" for number in range(count)}


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_small_files_are_uploaded_staged_and_downloaded_several_at_a_time(gate, sf, cluster):
    expected, user = make_inputs(sf, 20), cluster.user()
    gate.hold("PUT", 8)
    user("run", "--detach", *COPY)
    gate.hold("GET", 8)
    cluster.agent("ash")
    until(lambda: user.json("status", "1")["state"] == "succeeded")
    assert gate.opened.is_set()
    gate.hold("GET", 8)
    user("get", "1", "--to", "copy")
    assert gate.opened.is_set() and contents(sf.work / "copy/out") == expected


def test_a_long_upload_reports_its_progress_after_each_request(sf):
    sf("run", "--", "true")
    files = {}
    for number in range(1001):
        (path := sf.work / str(number)).write_bytes(data := b"%d" % number)
        files[sha256(data).hexdigest()] = bytes(path)
    transfers, progress = Transfers(sf.client.connection), set()
    transfers.send(files, on_progress=lambda *counts: progress.add(counts))
    assert progress == {(0, 1001), (400, 1001), (800, 1001)}
    assert transfers.missing([*files, "0" * 64]) == ["0" * 64]


def test_why_tells_fetching_inputs_from_queueing(gate, sf, cluster):
    make_inputs(sf, 1)
    cluster.user()("run", "--detach", *COPY)
    gate.hold("GET", 1000)
    cluster.agent("ash")
    until(lambda: gate.held)
    assert "which is fetching its inputs" in sf("why", "1").out


def test_the_next_download_removes_what_a_killed_one_left(gate, sf, cluster):
    expected, user = make_inputs(sf, 2), cluster.user()
    cluster.agent("ash")
    user("run", *COPY)
    gate.hold("GET", 1000)
    killed = user.spawn("get", "1", "--to", "copy")
    until(lambda: gate.held)
    killed.send_signal(signal.SIGKILL)
    killed.wait()
    gate.opened.set()
    assert [path.name[:10] for path in (sf.work / "copy").iterdir()] == [".surefoot-"]
    user("get", "1", "--to", "copy")
    assert [path.name for path in (sf.work / "copy").iterdir()] == ["out"]
    assert contents(sf.work / "copy/out") == expected


def test_downloads_that_run_at_once_never_share_temporary_files(tmp_path):
    home, output = Home(str(tmp_path / "home")), ("/results/", ["out"])
    with publication_id(home, *output) as first, publication_id(home, *output) as second:
        assert first != second
    with publication_id(home, *output) as again:
        assert again == first
    with publication_id(home, "/results/", ["other"]) as other:
        assert other != first
