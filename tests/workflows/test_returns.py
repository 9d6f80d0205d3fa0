"""What jobs write to $SUREFOOT_RETURN, on its way to the ledger and to the user."""

import csv
import re

from surefoot.protocol import link
from surefoot.protocol.states import Reason
from surefoot.server.nodes.job_returns import save_returns
from surefoot.spec.limits import MAX_RETURN_BYTES
from tests.support.harness import gate, kill, until
from tests.support.visitor import Visitor

TO_FILE = '>> "$SUREFOOT_RETURN"'


def test_a_sweep_becomes_a_sorted_table_in_a_terminal_a_spreadsheet_and_the_dashboard(sf):
    script = f"[ {{x}} = none ] || printf 'loss=0\\nloss=%s\\nnote=<b>\\377\\n' {{x}} {TO_FILE}"
    sf("run", "--values", "x=10,none,-0.5,9", "--shell", script)
    assert [job["returns"] for job in sf.json_lines("jobs", 1, "--sort", "-returns.loss")] == [
        *({"loss": loss, "note": "<b>\udcff"} for loss in ("10", "9", "-0.5")),
        {},
    ]
    header, best, *_ = sf("jobs", 1, "--sort", "returns.loss").lines
    assert header.endswith("RETURNS") and "loss=-0.5" in best
    rows = csv.DictReader(sf("jobs", 1, "--csv", "--sort", "x").lines)
    assert [row["returns.loss"] for row in rows] == ["-0.5", "9", "10", ""]
    assert "it returned loss=10" in sf("why", "1/main/1").out
    assert not [*sf.home.glob("nodes/*/returns/*")]

    visitor = Visitor(sf.json("ui")["url"])
    listed = visitor.ask("/ui/jobs/1?sort=returns.loss").text
    assert re.findall(r'id="job-1/main/(\d)"', listed) == ["3", "4", "1", "2"]
    assert 'aria-sort="ascending"><a href="/ui/jobs/1?sort=-returns.loss#table">loss' in listed
    for page in (listed, visitor.ask("/ui/b/1/main/1").text):
        assert r"&lt;b&gt;\xff" in page
    assert "None of these jobs has" in visitor.ask("/ui/jobs/1?sort=nothing").text
    sf.detach("--range", "0-5000", "--gpus", 99, "--", "true")
    assert re.search(r'id="job-2/main/(\d+)"', visitor.ask("/ui/jobs/2?sort=-i").text)[1] == "5000"
    second_page = visitor.ask("/ui/jobs/2?sort=-i&where=i%3D1-150&cursor=100").text
    assert re.findall(r'id="job-2/main/(\d+)"', second_page) == [str(n) for n in range(50, 0, -1)]


def test_the_cache_keeps_returns_and_never_a_job_whose_returns_are_bad(sf):
    sf.write("1", "reads=12\n")
    sf.write("2", "reads=12\n13\n")
    sf.write("3", "a=" + "x" * MAX_RETURN_BYTES)
    files = ("--range", "1-3", "--input", "{i}", "--output", "{i}.out")
    for is_cached in (False, True):
        sf("run", *files, "--shell", f"touch {{i}}.out; cat {{i}} {TO_FILE}", code=1)
        good, malformed, large = sf.jobs()
        assert (good.cached, good.returns) == (is_cached, {"reads": "12"})
        assert (malformed.reason, large.reason) == ("return_invalid", "return_invalid")
    assert "line 2 of $SUREFOOT_RETURN is not name=value: '13'" in sf("why", malformed.id).out
    assert [path.name for path in sf.work.glob("*.out")] == ["1.out"]
    typed = f'echo reads=0 {TO_FILE}; cat "$SUREFOOT_RETURN"'
    assert sf("debug", good.id, stdin=typed.encode()).out == "reads=0\n"
    assert sf.job(good.id).returns == {"reads": "12"}


def test_a_running_job_shows_its_progress_and_keeps_its_returns_when_omitted(sf):
    sf("secret", "set", "KEY", stdin=b"open sesame")
    script = f"printf 'progress=0.4\\nkey=%s\\nloss=0.' \"$KEY\" {TO_FILE}; {gate()}"
    sf.detach("--secret", "KEY", "--shell", script)
    until(lambda: sf.job().progress == 0.4)
    assert "40% done" in sf("jobs", 1).out and "40% done" in sf("why", "1/main/1").out
    visitor = Visitor(sf.json("ui")["url"])
    assert all("</svg>40%" in visitor.ask(path).text for path in ("/ui/jobs/1", "/ui/b/1/main/1"))
    sf("omit", "1/main/1")
    sf("wait", 1)
    job = sf.job()
    assert (job.state, job.progress) == ("omitted", None)
    assert job.returns == {"progress": "0.4", "key": "[secret]"}


def test_returns_reach_the_server_from_jobs_that_end_while_their_agent_is_dead(sf, cluster):
    cluster.serve()
    agent = cluster.agent("ash", cpus=2)
    script = f"{gate()}; seq -f n=%.0f 200000 {TO_FILE}; printf 'raw=\\377' {TO_FILE}; touch o"
    sf.detach("--shell", script)
    sf.detach("--output", "o", "--shell", script)
    for batch in ("1", "2"):
        sf.until_counts(batch, running=1)
    kill(agent.pid)
    sf.touch()
    (spool,) = sf.root.glob("ash/nodes/*/spool.*")
    until(lambda: spool.read_bytes().count(b"raw") >= 2)
    cluster.agent("ash", cpus=2)
    for batch in ("1", "2"):
        job = until(lambda batch=batch: (job := sf.job(batch)).result and job)
        assert (job.returns, len(job.attempts)) == ({"n": "200000", "raw": "\udcff"}, 1)


def report(sim, attempt, event):
    sim.transact(lambda tx: save_returns(tx, attempt.node, [event]))
    sim.report(attempt.node.id, link.Started(attempt.id, sim.wall), event)


def test_only_the_attempt_that_succeeded_gives_a_job_its_returns(sim):
    sim.connect()
    batch = sim.submit(retries=1)
    (first,) = sim.assigned()
    step, address = first.job.step.id, f"{batch}/main/1"
    report(sim, first, link.Returned(first.id, {"early": "1"}))
    assert sim.job(address).returns == {"early": "1"}
    assert sim.reader.results.returns_of(step, range(1)) == {}

    sim.keeper_dies()
    job = sim.job(address)
    assert (job.returns, job.attempts[0].returns) == ({}, {"early": "1"})

    sim.connect("birch")
    (second,) = sim.assigned()
    report(sim, second, link.Ended(second.id, Reason.SUCCEEDED, 0, returns={"late": "2"}))
    sim.restart()
    assert sim.job(address).returns == {"late": "2"}
    assert sim.reader.results.returns_of(step, range(1)) == {0: {"late": "2"}}

    sim.steer("redo", address)
    assert (sim.job(address).returns, sim.reader.results.returns_of(step, range(1))) == ({}, {})
