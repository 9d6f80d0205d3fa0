"""Running a shared queue with the real commands: selectors, confirmations and permissions."""

import csv
import os
import pty

import pytest

import surefoot
from tests.support.harness import gate, is_alive, until

pytestmark = pytest.mark.slow


@pytest.fixture
def people(sf, cluster):
    """Ada and Bob work in the project film, which Vi may view. Eve works elsewhere."""
    cluster.serve(local="cpus: 2")
    sf("project", "create", "film")
    for name, role in (("ada", "member"), ("bob", "member"), ("vi", "viewer")):
        sf("project", "add", "film", name, "--role", role)
    return [cluster.user(name=name) for name in ("ada", "bob", "vi", "eve")]


def ids(listed):
    return [each["id"] for each in listed]


def on_a_terminal(user, answer, *arguments, code):
    near, far = pty.openpty()
    with open(near, "r+b", buffering=0) as terminal:
        process = user.spawn(*arguments, stdin=far, stderr=far)
        os.close(far)
        shown = b""
        while b"[y/N]" not in shown:
            shown += terminal.read(1000)
        terminal.write(answer)
        user.finish(process, code)
    return shown.decode()


def test_selectors_look_and_act_across_batches_within_the_callers_rights(sf, people):
    ada, bob, vi, eve = people
    odd_ones_fail = ("--range", "1-3", "--shell", "exit $(( {i} % 2 * 3 ))")
    ada("run", "--name", "shot_10", *odd_ones_fail, code=1)
    eve("run", "--name", "secret", *odd_ones_fail, code=1)
    ada("run", "--name", "shot_20", "--detach", "--cpus", 99, "--range", "1-5", "--", "true")
    bob("run", "--into", 3, "--detach", "--cpus", 99, "--range", "1-2", "--", "true")
    failures = ("jobs", "--state", "failed", "--since", "yesterday")

    assert ids(sf.json_lines(*failures)) == ["1/main/1", "1/main/3", "2/main/1", "2/main/3"]
    header, first, _ = vi(*failures).lines
    assert header.split() == ["JOB", "STATE", "USER", "PROJECT", "NODE", "WHEN", "TIME", "CAUSE"]
    assert first.split()[:5] == ["1/main/1", "failed", "ada", "film", sf.client.nodes(False)[0].id]
    assert first.endswith("exited with code 3")
    (row,) = csv.DictReader(sf(*failures, "--user", "eve", "--where", "i=3", "--csv").lines)
    assert (row["user"], row["batch_name"], row["i"]) == ("eve", "secret", "3")
    assert ids(sf.json_lines("jobs", "--user", "bob")) == ["3/main2/1", "3/main2/2"]
    assert ids(sf.json_lines("status", "--name", "shot_*")) == [1, 3]
    assert ids(sf.json_lines("status", 1, 2)) == [1, 2]

    # Nothing matches. A hint names only what the caller may see.
    assert (
        "no job matches --state failed --older-than" in sf(*failures[:3], "--older-than", "1d").err
    )
    assert 'Did you mean "ada"' in sf("cancel", "--user", "adda", code=2).err
    assert "no node" in sf("jobs", "--node", "nowhere", code=2).err
    assert "film" not in eve("status", "--project", "flim", code=2).err
    assert "ada" not in eve("jobs", "--user", "adda", code=2).err
    assert "empty" in sf("cancel", "--user", "", "--yes", code=2).err
    assert "only a viewer" in vi("cancel", "--state", "ready", "--yes", code=3).err
    eve("cancel", 3, "--state", "ready", "--yes", code=2)

    # Other people's work is not changed without consent.
    assert "Other users own 2 of them (bob: 2)" in ada("cancel", "--project", "film", code=2).err
    assert ada.json("cancel", "--project", "film", "--dry-run")["jobs"] == 7
    assert "cancel 7 jobs in 1 batch" in on_a_terminal(ada, b"\n", "cancel", "--name", "*", code=2)
    assert sf.status("3").counts.ready == 7
    on_a_terminal(ada, b"y\n", "pause", "--user", "bob", code=0)
    assert [sf.status(step).state for step in ("3/main", "3/main2")] == ["running", "paused"]
    assert sf.json("resume", "--project", "film", "--yes")["changed"] == 2
    elsewhere = bob.env | {"SUREFOOT_PROJECT": "~bob"}
    assert bob.json("cancel", "--user", "bob", env=elsewhere)["changed"] == 2
    assert sf.json("cancel", "3/main/1", "3/main/5")["changed"] == 2
    assert sf.status("3").counts.ready == 3

    # A retry with selectors takes only failures. A plain retry says what else it brings back.
    ada("skip", "1/main/1")
    assert "or surefoot retry 1 --state failed" in ada("status", 1).out
    assert ada.json("retry", "--user", "ada")["changed"] == 1
    assert "1 job of 1 that someone skipped on purpose" in ada("retry", 1).err
    assert [e["who"] for e in sf.json_lines("history", 3) if e["event"] == "pause"] == ["ada"]

    # Cancelling one's own jobs needs consent too, if other people's jobs wait for them.
    bob("run", "--after", 3, "--detach", "--", "true")
    refusal = ada("cancel", "--name", "shot_20", code=2).err
    assert "and skip 1 job that depends on them. Other users own 1 of them (bob: 1)" in refusal

    # What people type first either works, or says what to type.
    assert 'TIME column is "seconds"' in sf(*failures, "--sort", "-time", code=2).err
    assert "status --name" in ada("cancel", "shot_20", code=2).err
    assert "--name '*shot*'" in ada("status", "--name", "shot").err
    assert sf.json("usage", "--since", "yesterday")["rows"]
    assert not sf.json("usage", "--until", "2d")["rows"]


def test_running_jobs_are_listed_by_node_and_requeued_once_their_processes_are_gone(
    sf, cluster, monkeypatch
):
    cluster.serve()
    cluster.agent("ash")
    cluster.agent("birch")
    slow_to_stop = f"trap 'echo $$ >> $WORK/stopping; {gate('stop')}; exit 0' TERM"
    script = f"{slow_to_stop}; echo $$ >> $WORK/started; {gate()}"
    sf.detach("--range", "1-2", "--grace", "100s", "--shell", script)
    sf.until_words("started", 2)
    sf.until_counts("1", running=2)

    job = sf.json("jobs", "--node", "ash")
    assert job["node"].startswith("ash") and job["elapsed_seconds"] >= 0
    assert job["node"] in sf("jobs", job["id"]).out
    (row,) = csv.DictReader(sf("jobs", job["id"], "--csv").lines)
    assert row["node"] == job["node"] and float(row["seconds"]) >= job["elapsed_seconds"]

    assert sf.json("retry", "--running", "--node", "ash")["changed"] == 1
    (pid,) = sf.until_words("stopping", 1)
    cluster.server.kill()
    cluster.server.wait()
    cluster.serve()
    until(lambda: cluster.state_of("ash") == "ready")
    assert "queued again" in sf("why", job["id"]).out
    assert is_alive(pid) and len(sf.words("started")) == 2
    sf.touch("stop")
    sf.until_words("started", 3)
    assert not is_alive(pid)
    assert "stopped and requeued by (owner)" in sf("why", job["id"]).out

    sf.until_counts("1", running=2)
    monkeypatch.setenv("SUREFOOT_HOME", str(sf.home))
    surefoot.Handle(1).retry(job["id"].partition("/")[2], running=True)
    sf.until_words("started", 4)
    sf.touch()
    sf("wait", 1)
    reasons = sorted([attempt.reason for attempt in each.attempts] for each in sf.jobs("1"))
    assert reasons == [["requeued", "requeued", "succeeded"], ["succeeded"]]
