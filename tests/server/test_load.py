"""What one user asks for, however much, is refused quickly or done a little at a time."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.harness import kill, until

ROWS = 12_000
LARGE = (
    "--detach",
    "--cpus",
    99,
    "--lines",
    "rows",
    "--output",
    "o/{line}",
    "--",
    "touch",
    "o/{line}",
)


def test_a_user_past_the_rate_is_refused_and_nobody_else_is(sf, cluster):
    cluster.serve(rate_limit=1)
    ada, eve = (cluster.token("user", "--user", name) for name in ("ada", "eve"))
    status, reply = until(lambda: (r := cluster.ask("GET", "/v1/batches", eve))[0] != 200 and r)
    assert (status, json.loads(reply)["error"]) == (
        429,
        "eve has reached the limit of 1 requests a second.",
    )
    assert cluster.ask("GET", "/v1/batches", ada)[0] == 200
    cluster.user(name="eve")("status")  # A command waits its turn.


def write_rows(sf, rows=ROWS):
    sf.write("rows", "".join(f"{'sample' * 8}{n}\n" for n in range(rows)))


@pytest.mark.slow
def test_a_large_submission_is_whole_or_absent_and_sent_twice_is_one(sf):
    write_rows(sf)
    sf("server", "start")
    with ThreadPoolExecutor() as threads:
        twins = [threads.submit(sf, "run", *LARGE) for _ in range(2)]
        while not all(each.done() for each in twins):
            assert [each.total for each in sf.client.batches(9)] in ([], [ROWS])
    assert [each.result().out for each in twins] == ["1\n", "1\n"]

    sf.write("rows", sf.read("rows").replace("sample", "others") + f"{'sample' * 8}7\n")
    assert "overlaps an output of 1/main/8" in sf("run", *LARGE, code=2).err
    assert (sf.client.audit().batches, sf.json("gc")["batches"]) == (1, 1)


@pytest.mark.slow
def test_a_large_submission_that_a_crash_cuts_short_is_sent_again(sf):
    write_rows(sf, 3 * ROWS)
    sf("server", "start")
    run = sf.spawn("run", *LARGE)
    until(lambda: "no batch 1 any more" in sf("status", 1, code=None).err or run.poll() is not None)
    kill(sf.server_pid())
    sf.finish(run)
    assert [each.total for each in sf.client.batches(9)] == [3 * ROWS]


@pytest.mark.slow
def test_steering_that_takes_several_rounds_does_each_job_once(sf):
    sf("run", "--range", "1-2500", "--", "false", code=1)
    sf("set", 1, "--cpus", 99)
    for action, state in (
        ("retry", "ready"),
        ("cancel", "cancelled"),
        ("retry", "ready"),
        ("skip", "skipped"),
    ):
        done = sf.json(action, 1)
        assert (done["changed"], done["status"]["counts"][state]) == (2500, 2500)
    told = [
        entry.message
        for entry in sf.client.history("1")
        if entry.event in ("retry", "cancel", "skip")
    ]
    assert told == ["2,500 jobs"] * 4
