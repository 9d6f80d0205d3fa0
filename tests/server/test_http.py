import http.client
import json

import pytest

from surefoot.home import connect_unix

CONTEXT = {"directory": "/", "environment": {}}
TABLE = {"type": "table", "columns": ["v"], "rows": 2}


@pytest.fixture
def ask(sf):
    sf("server", "start")

    def ask(method, path, *lines, headers=None):
        connection = http.client.HTTPConnection("surefoot")
        connection.sock = connect_unix(sf.client.home.socket)
        body = b"\n".join(x if isinstance(x, bytes) else json.dumps(x).encode() for x in lines)
        try:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, json.load(reply)
        finally:
            connection.close()

    return ask


def batch(**step):
    return {"name": "b", "context": CONTEXT, "steps": [{"name": "main", "run": ["true"], **step}]}


def test_a_request_that_is_malformed_or_too_large_is_refused_and_stores_nothing(sf, ask):
    page = {"type": "page", "step": 0, "source": 0, "rows": [["a"], ["b"]]}
    for lines, message in [
        ([b"\xff{"], "line 1"),
        ([b"[" * 100_000], "line 1"),
        ([batch(settings={"millicpus": 0})], "millicpus"),
        ([batch(name="a/b")], "step name"),
        ([batch(run=["echo", "\ud800\udbff"])], "line 1"),
        ([batch(sources=[TABLE])], "2 rows are missing"),
        ([batch(sources=[TABLE]), page, page], "line 3 of the submission has rows for a source"),
        ([batch(sources=[TABLE]), page | {"rows": [["a"]]}], "must have 2 rows, but it has 1"),
        ([batch(sources=[TABLE]), page | {"rows": [["a"], []]}], "wrong width"),
    ]:
        status, reply = ask("POST", "/v1/batches", *lines)
        assert (status, message in reply["error"]) == (400, True), reply
    status, reply = ask("POST", "/v1/batches", headers={"Content-Length": str(2 << 30)})
    assert (status, "limit of 1G" in reply["error"]) == (413, True)
    assert ask("POST", "/v1/set/1", headers={"Content-Length": str(2 << 20)})[0] == 413
    assert ask("GET", "/v1/status/1?wait=forever")[0] == 400
    assert ask("GET", "/v1/nothing")[0] == 404
    assert ask("GET", "/v1/batches") == (200, [])


def test_one_job_that_cannot_be_built_fails_alone(sf, ask):
    step = batch(run=["echo", "{v:02d}"], sources=[TABLE])
    ask(
        "POST",
        "/v1/batches",
        step,
        {"type": "page", "step": 0, "source": 0, "rows": [["x"], ["7"]]},
    )
    sf("wait", 1, code=1)
    assert [job.reason for job in sf.jobs()] == ["start_failed", "succeeded"]
    assert sf("logs", 1).out == "07\n"


def test_steps_of_one_batch_can_be_addressed_by_group(sf, ask):
    steps = [{"name": name, "run": ["echo", name]} for name in ("tumor.a", "tumor.b", "tumorous")]
    ask("POST", "/v1/batches", batch() | {"steps": steps})
    sf("wait", 1)
    assert sf("logs", "1/tumor").lines == ["tumor.a", "tumor.b"]
    assert [job.id for job in sf.jobs("1/tumor")] == ["1/tumor.a/1", "1/tumor.b/1"]
