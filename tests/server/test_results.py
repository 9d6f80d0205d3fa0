"""What counts as the results of a batch, and the archive of them all."""

import http.client
import io
import os
import re
import socket
import zipfile
from hashlib import sha256

import psutil
import pytest

from surefoot.protocol.results import JobProvenance, Results
from tests.support.harness import contents_under, until
from tests.support.visitor import Visitor

FLOW = """
    steps:
      draft: {outputs: [{path: draft, temp: true}], run: echo draft > draft}
      build:
        inputs: [draft]
        outputs: [kit/, {path: index, publish: false}]
        run: mkdir kit/empty; echo tool > kit/tool; chmod 755 kit/tool; echo index > index
      pairs:
        each: {range: 1-4, chunk: 2}
        outputs: ["p/{i}"]
        run: for f in {outputs}; do echo $f > $f; done
      say: {each: {range: 1-3}, run: "[ {i} = 2 ] || echo said {i}"}
"""


def results(sf, address, **query):
    return sf.client.get("results", str(address), Results, None, **query)


def every_path(sf, address, **query):
    """Read pages of two files, so that a page ends within a job."""
    paths, cursor = [], ""
    while cursor is not None:
        page = results(sf, address, cursor=cursor, limit=2, **query)
        paths += (file.path for file in page.files)
        cursor = page.cursor
    return paths


def archive(visitor, path):
    reply = visitor.ask(f"/ui/archive/{path}")
    assert reply.status == 200, reply.text
    return zipfile.ZipFile(io.BytesIO(reply.body))


def stored(sf, data):
    digest = sha256(data).hexdigest()
    return sf.home / "store/objects" / digest[:2] / digest


def test_results_are_the_published_outputs_and_the_other_kinds_can_be_asked_for(sf):
    sf.flow(FLOW)
    found, visitor = results(sf, 1), Visitor(sf.json("ui")["url"])
    assert found.kinds == ["published", "stored", "stdout", "temporary"]
    assert (found.totals.files, found.totals.size, found.totals.is_exact) == (5, 21, True)
    assert every_path(sf, 1) == ["kit/tool", "p/1", "p/2", "p/3", "p/4"]
    assert every_path(sf, 1, kind="stored") == ["index"]
    assert every_path(sf, "1/say") == ["say/1.txt", "say/3.txt"]
    until(lambda: results(sf, "1/draft").files[0].is_removed)

    everything = archive(visitor, 1)
    assert {*everything.namelist()} == {"kit/", "kit/empty/", *every_path(sf, 1)}
    assert everything.getinfo("kit/tool").external_attr >> 16 == 0o100755
    assert archive(visitor, "1/say").read("say/3.txt") == b"said 3\n"
    assert visitor.ask("/ui/archive/1/draft").status == 409


@pytest.mark.slow
def test_a_cached_job_has_results_and_a_replaced_or_removed_file_is_marked(sf):
    for word in ("one", "one", "two"):
        sf("run", "--output", "out", "--shell", f"echo {word} > out")
    visitor = Visitor(sf.json("ui")["url"])
    assert archive(visitor, 2).read("out") == b"one\n"
    assert [results(sf, batch).files[0].replaced_by for batch in (2, 3)] == [3, None]
    made = sf.client.get("lineage", "2/main/1", JobProvenance, None)
    assert (made.origin_job, made.record.command) == ("1/main/1", "echo one > out")

    sf("gc", "--max-store", "1B")
    assert results(sf, 2).files[0].is_removed
    assert "is no longer in the store" in visitor.ask("/ui/archive/2").text
    overview = visitor.ask("/ui/b/2").text
    assert "(ZIP)" not in overview and "no longer has some or all of these files" in overview
    assert archive(visitor, "2?partial=true").namelist() == ["INCOMPLETE.txt"]


@pytest.mark.slow
def test_a_failed_job_or_a_failure_to_publish_is_never_passed_over(sf):
    sf.write("taken", "a file where a directory is needed")
    script = "[ {i} = 1 ] && echo {i} > {outputs}"
    sf("run", "--range", "1-2", "--output", "o/{i}", "--shell", script, code=1)
    sf.flow("{publish: {to: taken/x}, steps: {s: {outputs: [o], run: echo o > o}}}", code=1)
    visitor = Visitor(sf.json("ui")["url"])
    refusal = visitor.ask("/ui/archive/1")
    assert (refusal.status, "1 job has failed" in refusal.text) == (409, True)
    assert "has no outputs now" in visitor.ask("/ui/provenance/1/main/2").text
    assert archive(visitor, "1/main/1").namelist() == ["o/1"]
    assert [results(sf, n).destinations[0].is_up_to_date for n in (1, 2)] == [True, False]
    assert archive(visitor, "2?partial=true").read("o") == b"o\n"


@pytest.mark.slow
def test_a_batch_that_is_too_large_to_count_at_once_gets_its_exact_total(sf):
    sf("run", "--range", "1-520", "--", "echo", "-n", "ab")
    totals = until(lambda: (found := results(sf, 1).totals).is_exact and found)
    assert (totals.files, totals.size) == (520, 1040)
    assert len(archive(Visitor(sf.json("ui")["url"]), 1).namelist()) == 520


@pytest.mark.slow
@pytest.mark.one_ledger
def test_a_client_that_goes_away_leaves_nothing_open(sf):
    sf("run", "--output", "zeros", "--shell", "head -c 60000000 /dev/zero > zeros")
    visitor, server = Visitor(sf.json("ui")["url"]), psutil.Process(sf.server_pid())

    def is_reading():
        return any("/objects/" in file.path for file in server.open_files())

    host, port = visitor.host.split(":")
    with socket.create_connection((host, port)) as connection:
        headers = f"Host: {visitor.host}\r\nCookie: {visitor.cookie}"
        connection.sendall(f"GET /ui/archive/1 HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        received = 0
        while received < 1 << 20:
            received += len(connection.recv(1 << 20))
        assert is_reading()
    until(lambda: not is_reading())


@pytest.mark.slow
@pytest.mark.one_ledger
def test_a_corrupt_object_is_refused_on_a_disk_and_breaks_a_download_from_a_bucket(sf, minio):
    sf.audit_at_end = False
    job = ("run", "--output", "out", "--shell", "echo right > out")
    sf(*job)
    os.chmod(path := stored(sf, b"right\n"), 0o644)
    path.write_bytes(b"wrong\n")
    assert Visitor(sf.json("ui")["url"]).ask("/ui/archive/1").status == 409

    sf("server", "stop")
    sf.use_home(sf.root / "with-bucket")
    sf.env |= minio.keys
    sf.configure(store=f"s3://{(bucket := minio.new_bucket())}/store")
    sf(*job)
    minio.put(f"{bucket}/store/objects/{path.parent.name}/{path.name}", b"wrong\n")
    with pytest.raises(http.client.IncompleteRead) as broken:
        Visitor(sf.json("ui")["url"]).ask("/ui/archive/1")
    assert not zipfile.is_zipfile(io.BytesIO(broken.value.partial))


@pytest.mark.slow
def test_the_servers_crate_is_the_one_that_export_writes_and_is_only_for_the_project(sf, cluster):
    cluster.serve(local="cpus: 2")
    sf.write("in", "given")
    sf.flow("steps: {s: {inputs: [in], outputs: [d/], env: {DSN: hunter22}, run: rev in > d/o}}")
    sf("export", 1, "-o", "crate")
    crate = zipfile.ZipFile(
        io.BytesIO(cluster.ask("GET", "/v1/crate/1", cluster.token("admin"))[1])
    )
    crate.extractall(sf.work / "served")

    def contents(folder):
        found = contents_under(sf.work / folder).items()
        dated = rb'"datePublished": .*'
        return {path.relative_to(sf.work / folder): re.sub(dated, b"", d) for path, d in found}

    assert contents("served") == contents("crate") and len(contents("crate")) == 5
    operator = cluster.token("operator", "--user", "opal")
    assert cluster.ask("GET", "/v1/crate/1", operator)[0] == 403
    for token, sees_values in ((operator, False), (cluster.token("admin"), True)):
        status, lineage = cluster.ask("GET", "/v1/lineage/1/s/1", token)
        assert (status, b"hunter22" in lineage) == (200, sees_values)
    assert b'"may_export":false' in cluster.ask("GET", "/v1/results/1", operator)[1]
