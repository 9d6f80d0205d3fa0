import os
import re
import ssl
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.doctor import findings
from tests.support.harness import NOTE, files_under, gate, until
from tests.support.s3_front import S3Front, refusal
from tests.support.services import certificate

pytestmark = pytest.mark.one_ledger
FLOW = f"""
    steps:
      a: {{inputs: [in], outputs: [a], run: "{NOTE}; echo logged; cat in in > a"}}
      b: {{inputs: [a], outputs: [b], run: "{NOTE}; wc -c < a > b"}}
"""


@pytest.mark.parametrize("is_remote", [False, True])
def test_files_and_logs_live_in_the_bucket_and_damage_there_is_made_good(
    sf, cluster, cloud, is_remote
):
    store = f"{cloud.new_bucket()}/sf"
    cluster.serve(
        "--store", f"{cloud.scheme}://{store}", env=cloud.keys, local=f"cpus: {int(not is_remote)}"
    )
    if is_remote:
        cluster.agent("ash")
    (sf.work / "in").write_bytes(data := os.urandom(6 << 20))
    sf.flow(FLOW)
    digest = sf.json("why", "--file", "a")["digest"]
    key = f"{store}/objects/{digest[:2]}/{digest}"
    assert cloud.get(key) == 2 * data
    assert (sf("logs", 1).out, list(sf.home.glob("*/logs/*/*"))) == ("logged\n", [])

    cloud.put(key, b"spoilt")
    for path in (sf.work / "a", *(each for each in files_under(sf.root) if each.name == digest)):
        path.unlink()
    sf.flow(FLOW)
    assert (sf.ran(), cloud.get(key)) == (["a/1", "b/1", "a/1"], 2 * data)


def test_an_outage_of_the_bucket_holds_up_files_and_loses_nothing(sf, cluster, minio):
    cluster.serve("--store", f"s3://{minio.new_bucket()}", env=minio.keys)
    cluster.agent("ash", cpus=1)
    sf("run", "--output", "early", "--shell", "echo early | tee early")
    sf("run", "--shell", "echo broken >&2; false", code=1)
    sf.detach("--output", "o", "--shell", f"{NOTE}; {gate()}; echo hi > o")
    sf.until_words("record", 1)
    until(lambda: not list(sf.home.glob("cache/logs/*/*.log")))
    minio.close()
    try:
        sf.touch()
        assert "cannot use the store" in until(lambda: sf.client.nodes(False)[0].evidence)
        assert sf("run", "--", "echo", "in its slot").out == "in its slot\n"
        assert "its outputs are being stored" in sf("why", "3/main/1").out
        assert "which the server cannot reach" in sf("why", "2/main/1").out
        logs, get = sf.spawn("logs", 1), sf.spawn("get", 1, "--to", "got")
        assert b"waiting, because the log is in the bucket s3://" in logs.stderr.readline()
        assert b"waiting, because the server cannot reach the store" in get.stderr.readline()
    finally:
        minio.start()
    sf("wait", 3)
    sf.finish(get)
    assert (sf.finish(logs).out, sf.words("got/early")) == ("early\n", ["early"])
    assert (sf.words("o"), sf.ran(), sf("logs", 4).out) == (["hi"], ["main/1"], "in its slot\n")


def test_a_bucket_that_does_not_answer_holds_up_no_commit_and_no_other_request(sf, cluster, minio):
    cluster.serve("--store", f"s3://{minio.new_bucket()}", env=minio.keys, local="cpus: 1")
    sf("run", "--", "echo", "sent")
    until(lambda: not list(sf.home.glob("cache/logs/*/*.log")))
    with minio.frozen():
        reading = sf.spawn("logs", 1)
        for word in ("one", "two"):
            assert sf("run", "--", "echo", word).out == f"{word}\n"
        assert reading.poll() is None
        assert "cannot upload logs" not in cluster.logs()  # So no upload has timed out meanwhile.
    assert sf.finish(reading).out == "sent\n"
    until(lambda: not list(sf.home.glob("cache/logs/*/*.log")))
    assert sf("logs", 3).out == "two\n"


def test_a_store_that_cannot_be_written_is_refused_with_the_cause(sf, minio):
    env = sf.env | minio.keys | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert (
        "access is denied"
        in sf("server", "run", "--store", f"s3://{minio.new_bucket()}", env=env, code=3).err
    )


def test_a_bucket_input_is_keyed_by_its_content_and_outputs_go_to_a_bucket(sf, cloud):
    bucket = cloud.new_bucket()
    sf.env |= cloud.keys
    cloud.put(f"{bucket}/in/x", b"one\n")
    cloud.put(f"{bucket}/in/sub/y", b"sub\n")
    cloud.put(f"{bucket}/out/o", b"mine")
    text = f"""
        publish: {{to: "{cloud.scheme}://{bucket}/out"}}
        steps:
          a:
            inputs: {{x: "{cloud.scheme}://{bucket}/in/x", sub: "{cloud.scheme}://{bucket}/in/sub/"}}
            outputs: [o, d/]
            run: {NOTE}; cat {{inputs.x}} {{inputs.sub}}y > o; touch d/$(head -n1 o)
    """
    kept = sf.flow(text).err.partition(f"kept as {cloud.scheme}://")[2].strip()
    assert (cloud.get(f"{bucket}/out/o"), cloud.get(kept)) == (b"one\nsub\n", b"mine")
    sf.flow(text)
    assert (sf.ran(), sf.json_lines("run", "w.yaml", "--dry-run")[0]["action"]) == (
        ["a/1"],
        "maybe",
    )
    cloud.put(f"{bucket}/in/x", b"two\n")
    assert "kept as" not in sf.flow(text).err
    assert [cloud.get(f"{bucket}/out/{key}") for key in ("o", "d/one", "d/two")] == [
        b"two\nsub\n",
        None,
        b"",
    ]


def test_the_markers_of_folders_break_no_directory_input_and_no_publishing(sf, cloud):
    bucket = cloud.new_bucket()
    sf.env |= cloud.keys
    for marker in ("in/", "in/full/", "in/empty/", "out/", "out/d/", "out/d/old/"):
        cloud.put(f"{bucket}/{marker}", b"")
    cloud.put(f"{bucket}/in/full/nothing", b"")
    done = sf.flow(f"""
        publish: {{to: "{cloud.scheme}://{bucket}/out"}}
        steps:
          a:
            inputs: ["{cloud.scheme}://{bucket}/in/"]
            outputs: [d/]
            run: find {{inputs}} -mindepth 1 -printf '%y %P\\n' | sort > d/found
    """)
    assert cloud.get(f"{bucket}/out/d/found") == b"d empty\nd full\nf full/nothing\n"
    assert "kept as" not in done.err


def test_a_bucket_loses_only_what_was_published_at_that_key_and_can_be_restored(sf, minio):
    bucket = minio.new_bucket()
    sf.env |= minio.keys
    text = f"""
        params: {{v: one}}
        publish: {{to: "s3://{bucket}/out"}}
        steps:
          a:
            outputs: [d/]
            run: echo {{v}} | tee d/r d/edited; head -c 9M <(yes {{v}}) > d/big
    """
    sf.flow(text)
    minio.put(f"{bucket}/out/d/copy", b"", f"x-amz-copy-source: /{bucket}/out/d/r")
    mark = "x-amz-meta-surefoot-sha256: " + sha256(b"one\n").hexdigest()
    minio.put(f"{bucket}/out/d/edited", b"own\n", mark)

    def kept():
        keys = (key for key in minio.keys_in(bucket) if ".surefoot/replaced" in key)
        return sorted((key.rpartition("/")[2], minio.get(f"{bucket}/{key}")[:4]) for key in keys)

    assert "d/copy, kept as s3://" in sf.flow(text, "-p", "v=two").err
    assert kept() == [("copy", b"one\n"), ("edited", b"own\n")]
    assert minio.get(f"{bucket}/out/d/big") == b"two\n" * (9 << 18)

    sf("gc", "--max-store", "1B")
    sf.flow(text, "-p", "v=six")
    assert [name for name, start in kept() if start == b"two\n"] == ["big", "edited", "r"]


def test_users_urls_never_get_the_stores_keys(sf, cluster, minio):
    bucket = minio.new_bucket()
    minio.put(f"{bucket}/secret", b"x")
    unconfined = "cpus: 1, hide_home: false"  # So that the job can read its keeper's environment.
    cluster.serve("--store", f"s3://{bucket}", env=minio.keys, local=unconfined)
    sf.env["AWS_ENDPOINT_URL"] = minio.keys["AWS_ENDPOINT_URL"]
    assert (
        "access is denied"
        in sf("run", "--input", f"s3://{bucket}/secret", "--", "true", code=1).err
    )
    text = f"publish: {{to: 's3://{bucket}/x'}}\nsteps: {{a: {{outputs: [o], run: touch o}}}}"
    assert "access is denied" in sf.flow(text, code=1).err
    assert "testsecret" not in cluster.user()("run", "--shell", "env; cat /proc/$PPID/environ").out


def test_jobs_get_no_clouds_keys_from_the_server(sf, cluster, azurite):
    keys = azurite.keys | {"GOOGLE_SERVICE_ACCOUNT_KEY": "private"}
    bucket = azurite.new_bucket()
    azurite.put(f"{bucket}/secret", b"x")
    cluster.serve("--store", f"az://{bucket}", env=keys, local="cpus: 1")
    assert not re.search("AZURE_|GOOGLE_", cluster.user()("run", "--", "env").out)
    sf.env |= {
        name: keys[name] for name in ("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ENDPOINT")
    }
    refused = sf("run", "--input", f"az://{bucket}/secret", "--", "true", code=1).err
    assert "no credentials were found. Next: set AZURE_STORAGE_ACCOUNT_KEY" in refused


class _Site(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        """`/fetch?id=A` is the file `A`."""
        asked = re.search(r"[?&](?:id|sig)=(\w+)", path)
        return super().translate_path(f"/{asked[1]}" if asked else path)

    def end_headers(self):
        if "tagged" in self.path and os.path.exists(path := self.translate_path(self.path)):
            with open(path) as file:
                self.send_header("ETag", f'"{file.read()}"')
        elif "same_tag" in self.path:
            self.send_header("ETag", '"1"')
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def site(sf):
    cert, key = certificate(sf.root)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    sf.env |= {"SSL_CERT_FILE": str(cert), "no_proxy": "127.0.0.1"}
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(_Site, directory=sf.work / "site")
    ) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["tagged", "dated"])
def test_an_https_input_reruns_when_it_changes_with_the_same_size_and_time(sf, site, name):
    url = f"{site}/{name}"
    for signature, text in enumerate(("one", "one", "two")):
        os.utime(sf.write(f"site/{name}", text), (0, 0))
        sf(
            "run",
            "--input",
            f"{url}?signature={signature}",
            "--output",
            "o",
            "--shell",
            f"{NOTE}; cat {url} > o",
        )
        assert sf.read("o") == text
    assert len(sf.ran()) == 2


@pytest.mark.parametrize("route", ["fetch", "same_tag"])
def test_urls_that_differ_in_their_query_are_different_files(sf, site, route):
    for name in "AB":
        sf.write(f"site/{name}", name)
    text = f"""
        params: {{signed: "X-Amz-Date=1&X-Amz-Signature=1"}}
        steps:
          each:
            each: {{values: {{id: [A, B]}}}}
            inputs: ["{site}/{route}?id={{id}}&{{signed}}"]
            outputs: ["{{id}}.out"]
            run: {NOTE}; cat {{inputs}} > {{outputs}}
          both:
            inputs: ["{site}/{route}?id=A&{{signed}}", "{site}/{route}?id=B&{{signed}}"]
            outputs: [both]
            run: {NOTE}; cat {{inputs}} > both
    """
    sf.flow(text)
    assert [sf.read(name) for name in ("A.out", "B.out", "both")] == ["A", "B", "AB"]
    sf.flow(text, "-p", "signed=X-Amz-Date=2&X-Amz-Signature=2")
    assert len(sf.ran()) == 3


def test_two_files_whose_urls_differ_only_in_a_signature_are_not_taken_for_one(sf, site):
    for name in "AB":
        sf.write(f"site/{name}", name)
    both = ("--input", f"{site}/fetch?sig=A", "--input", f"{site}/fetch?sig=B")
    assert "two different files" in sf("run", *both, "--", "cat", "{inputs}", code=1).err


def test_an_input_that_cannot_be_fetched_fails_only_its_own_job(sf, site):
    sf.write("site/there", "x")
    flags = ("--values", "v=there,absent", "--input", f"{site}/{{v}}", "--shell", "cat {inputs}")
    assert f'"{site}/absent", which does not exist' in sf("run", *flags, code=1).err
    assert [job.state for job in sf.jobs()] == ["succeeded", "failed"]
    del sf.env["SSL_CERT_FILE"]
    sf("server", "stop")
    assert "certificate" in sf("run", *flags, code=1).err
    assert (
        "Use s3, gs, az, https"
        in sf("run", "--input", "file:///etc/passwd", "--", "true", code=2).err
    )


def test_a_store_that_names_no_bucket_or_no_usable_directory_is_refused(sf):
    assert (
        "does not start with a valid bucket name"
        in sf("server", "run", "--store", "s3://", code=2).err
    )
    refused = sf("server", "run", "--store", sf.write("file", "") / "store", code=3)
    assert "cannot write to the store" in refused.err
    assert sf("run", "--", "echo", "hi").out == "hi\n"


def test_an_output_whose_name_a_bucket_cannot_hold_is_named(sf, minio):
    sf.env |= minio.keys
    flow = f"""
        publish: {{to: "s3://{minio.new_bucket()}/out"}}
        steps:
          a:
            outputs: [d/]
            run: mkdir -p d; touch d/$'bad\\xff'
    """
    assert "its name is not UTF-8" in sf.flow(flow, code=1).err


MOVE_PIECES = """
import os, sys, threading, psutil
from surefoot.home import Home
from surefoot.storage.store import open_store

open_store(Home(sys.argv[1]), sys.argv[2], os.environ)
meeting = threading.Barrier(9)

def move():
    for _ in range(3):
        bytearray(8 << 20)
    meeting.wait()
    meeting.wait()

before = psutil.Process().memory_info().rss
for _ in range(8):
    threading.Thread(target=move).start()
meeting.wait()
print(psutil.Process().memory_info().rss - before)
meeting.wait()
"""


def test_a_server_with_a_bucket_keeps_no_piece_for_each_thread_that_moved_one(sf, minio):
    command = [sys.executable, "-c", MOVE_PIECES, sf.home, f"s3://{minio.new_bucket()}/sf"]
    assert int(subprocess.check_output(command, env=sf.env | minio.keys)) < 8 << 20


def test_doctor_checks_the_bucket_with_the_keys_that_the_server_has(sf, cluster, minio):
    bucket = minio.new_bucket()
    with closing(S3Front(minio)) as front:
        cluster.serve("--store", f"s3://{bucket}/sf", env=front.keys)
        before = minio.keys_in(bucket)
        assert "with the key in AWS_ACCESS_KEY_ID" in findings(sf)["store"]["message"]
        assert minio.keys_in(bucket) == before

        front.rule = lambda asked: asked.command == "DELETE" and refusal(403, "AccessDenied")
        assert "s3:DeleteObject" in findings(sf, code=1)["store"]["remedy"]

        sf("server", "stop")
        keyless = {name: value for name, value in front.keys.items() if "KEY" not in name}
        found = findings(sf, code=1, env=sf.env | keyless)["store"]
        assert found["remedy"].startswith("set AWS_ACCESS_KEY_ID")
