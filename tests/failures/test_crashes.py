"""Duplicate execution: no crash or lost message loses a result or runs finished work again."""

import os
import random
import signal
import socket
import threading

import pytest

from surefoot.home import connect_unix, listen_unix
from tests.support.harness import gate, is_alive, kill, until

RECORD_AND_WAIT = f"echo $$ >> record; {gate()}"


def test_a_killed_cli_loses_nothing(sf):
    run = sf.spawn("run", "--range", "1-5", "--shell", f"{RECORD_AND_WAIT}; echo {{i}}")
    sf.until_words("record", 2)
    run.kill()
    sf.touch()
    sf("wait", 1)
    assert (len(sf.words("record")), sf("logs", 1).lines) == (5, list("12345"))


@pytest.mark.slow
def test_results_that_arrive_while_the_server_is_dead_are_kept(sf):
    sf.detach("--range", "1-2", "--shell", f"{RECORD_AND_WAIT}; seq 100000; exit $(({{i}} - 1))")
    sf.until_words("record", 2)
    keeper = sf.keeper_pid()
    kill(sf.server_pid())
    sf.touch()
    until(lambda: not is_alive(keeper))  # With nothing left to do, it exits too.

    counts = sf.json("status", 1)["counts"]

    assert (counts["succeeded"], counts["failed"], len(sf.words("record"))) == (1, 1, 2)
    assert sf("logs", "1/main/2").lines == [str(n) for n in range(1, 100001)]


@pytest.mark.one_ledger
@pytest.mark.slow
def test_an_attached_run_survives_many_kills_of_the_server(sf):
    jobs, chance = 3000, random.Random(2)
    script = f"echo {{i}} >> record; [ {{i}} != {jobs} ] || {gate()}; echo {{i}}"
    with (sf.work / "out").open("wb") as out:
        run = sf.spawn("run", "--range", f"1-{jobs}", "--shell", script, stdout=out)
    for done in sorted(chance.sample(range(1, jobs), 6)):
        sf.until_words("record", done)
        kill(until(sf.server_pid))
    sf.touch()
    sf.finish(run)
    everything = list(range(1, jobs + 1))
    assert sorted(map(int, sf.words("record"))) == sorted(map(int, sf.words("out"))) == everything
    assert {len(job.attempts) for job in sf.jobs()} == {1}


STRAYS = (
    "if [ $SUREFOOT_ATTEMPT = 1 ]; then "
    "setsid env -i sh -c 'echo $$ >> pids; exec sleep 100' >/dev/null 2>&1 & "
    "echo $$ >> pids; trap '' TERM; sleep 100; "
    "else for pid in $(cat pids); do "
    "! grep -s '^State:.[^Z]' /proc/$pid/status || exit 9; done; fi"
)


@pytest.mark.parametrize("flags", [(), ("--memory", "100M")], ids=["plain", "with memory"])
@pytest.mark.parametrize("with_server", [False, True], ids=["alone", "with the server"])
def test_a_killed_keeper_leaves_no_orphan_beside_the_retry(sf, flags, with_server):
    sf.detach(*flags, "--shell", STRAYS)
    sf.until_words("pids", 2)
    keeper = sf.keeper_pid()
    if with_server:
        kill(sf.server_pid())
    kill(keeper)

    sf("wait", 1)

    lost, retried = sf.job().attempts
    assert (lost.reason, retried.reason) == ("node_lost", "succeeded")
    assert sf.json("why", "--node", lost.node)["reason"] == "keeper_died"
    assert [node["state"] for node in sf.json_lines("nodes", "--all")] == ["lost", "ready"]


def test_a_killed_keeper_loses_only_jobs_that_had_started(sf):
    script = f"echo {{i}} >> record; [ {{i}} -lt 50 ] || [ $SUREFOOT_ATTEMPT = 2 ] || {gate()}"
    sf.detach("--range", "1-400", "--shell", script)
    sf.until_words("record", 51)
    kill(sf.keeper_pid())
    sf.until_words("record", 53)
    sf.touch()
    sf("wait", 1)
    assert [job.id for job in sf.jobs() if len(job.attempts) > 1] == ["1/main/50", "1/main/51"]
    assert len(sf.words("record")) == 402


def test_on_lost_fail_never_runs_twice(sf):
    sf.detach("--on-lost", "fail", "--retries", 3, "--shell", RECORD_AND_WAIT)
    (pid,) = sf.until_words("record", 1)
    kill(sf.keeper_pid())
    sf("wait", 1, code=1)
    assert (sf.job().reason, sf.words("record"), is_alive(pid)) == ("node_lost", [pid], False)


def test_a_keeper_told_to_stop_ends_its_jobs_and_uses_no_retry(sf):
    sf.detach("--shell", f"[ $SUREFOOT_ATTEMPT = 2 ] || {{ {RECORD_AND_WAIT}; }}")
    sf.until_words("record", 1)
    os.kill(sf.keeper_pid(), signal.SIGTERM)
    sf("wait", 1)
    assert [attempt.reason for attempt in sf.job().attempts] == ["interrupted", "succeeded"]


def test_a_lost_reply_to_submit_makes_one_batch(sf):
    sf("server", "start")
    address, moved = sf.client.home.socket, str(sf.home / "moved.sock")
    os.rename(address, moved)

    def swallow_one_reply(listener):
        with listener, listener.accept()[0] as client, connect_unix(moved) as server:
            request = b""
            while not request.partition(b"\r\n\r\n")[2].endswith(b"\n"):
                request += client.recv(1 << 20)
            server.sendall(request)
            assert server.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"
            os.rename(moved, address)

    proxy = threading.Thread(target=swallow_one_reply, args=[listen_unix(address)])
    proxy.start()
    sf("run", "--shell", "echo ran >> record")
    proxy.join()
    assert (sf.words("record"), len(sf.json_lines("status"))) == (["ran"], 1)


def test_a_stale_attempts_late_result_cannot_end_its_job(sf):
    sf.configure(node_lost_after="500ms")
    script = f"echo $$ >> record; {gate('go$SUREFOOT_ATTEMPT')}; exit $((2 - SUREFOOT_ATTEMPT))"
    sf.detach("--shell", script)
    sf.until_counts("1", running=1)
    kill(sf.server_pid())
    (folder,) = (sf.home / "nodes").iterdir()
    hidden = folder.rename(sf.root / "out of reach")
    sf("status")
    first, _ = sf.until_words("record", 2)
    sf.touch("go1")
    until(lambda: not is_alive(first))
    sf.until_counts("1", running=1)
    kill(sf.server_pid())
    hidden.rename(folder)

    sf("status")
    until(lambda: not folder.exists())

    assert [attempt.reason for attempt in sf.job().attempts] == ["node_lost", None]
    sf.touch("go2")
    sf("wait", 1)
