"""What the server gives a table, a plot and the progress of a batch, with no browser."""

import csv
import io

import pytest

from surefoot.errors import NotFound
from surefoot.ledger.addresses import resolve
from surefoot.ledger.tables.attempts import AttemptReturns
from surefoot.protocol import link
from surefoot.protocol.job_tables import JobTableQuery, PlotQuery, RowsQuery
from surefoot.protocol.states import Reason
from surefoot.server.reports import job_table, plot_points, progress


def scan(sim, address, *where):
    return job_table.scan_of(sim.reader, resolve(sim.reader, address, where), RowsQuery())


def save_returns(sim, by_attempt):
    rows = [
        AttemptReturns(step=each.job.step.id, position=each.job.position, id=each.id, returns=named)
        for each, named in by_attempt.items()
    ]
    sim.transact(lambda tx: tx.ledger.attempts.save_returns(rows))


def finish(sim, returns_of):
    """Finish every job that has a node, with the returns that its position is given."""
    attempts = sim.assigned()
    events = [link.Started(each.id, sim.wall) for each in attempts]
    events += (link.Ended(each.id, Reason.SUCCEEDED, 0) for each in attempts)
    save_returns(sim, {each: returns_of(each.job.position) for each in attempts})
    sim.report(attempts[0].node.id, *events)


def test_a_large_sweep_is_sorted_whole_and_its_sample_keeps_the_extremes(sim, monkeypatch):
    monkeypatch.setattr("surefoot.ledger.job_scan._JOBS_PER_QUERY", 7)
    monkeypatch.setattr(plot_points, "SAMPLE_SIZE", 5)
    sim.connect(cpus=150, memory_bytes=1 << 40)
    batch = sim.submit(10_000_000)
    ran = len(sim.assigned())
    losses = {at: str((at * 37 + 11) % ran) for at in range(ran)} | {0: "nan"}
    finish(sim, lambda at: {"loss": losses[at]})

    expected = sorted(range(1, ran), key=lambda at: -int(losses[at]))
    query = JobTableQuery(sort="-returns.loss", start=100)
    table, parts = job_table.page(scan(sim, batch), query, sim.wall)
    assert table.total == 10_000_000
    assert [part.positions.start for part in parts] == [*expected[100:], 0, *range(ran, 200)]

    data = plot_points.points(scan(sim, batch), PlotQuery(x="i", y="returns.loss"), sim.wall)
    assert (data.eligible, data.not_finite, data.missing) == (ran - 1, 1, 10_000_000 - ran)
    assert len(data.points) <= 9
    assert {"0", str(ran - 1)} <= {point.y for point in data.points}
    assert {"2", str(ran)} <= {point.x for point in data.points}


def test_returns_that_get_no_column_are_still_in_the_csv(sim):
    sim.connect()
    batch = sim.submit(2)
    finish(sim, lambda at: {f"r{at}_{n}": "1" for n in range(501)})
    table, _ = job_table.page(scan(sim, batch), JobTableQuery(sort="job"), sim.wall)
    assert table.has_more_return_names
    written = io.BytesIO()
    job_table.write_table(scan(sim, batch), "", sim.wall, io.BytesIO(), written)
    rows = csv.DictReader(io.StringIO(written.getvalue().decode()))
    assert [row["other_returns"] for row in rows] == ["", "r1_499=1 r1_500=1"]


def test_time_left_is_never_less_than_the_slowest_running_job_needs(sim):
    sim.connect()
    batch = sim.submit(2)
    first, second = sim.assigned()
    began = sim.wall
    sim.start(first)
    sim.start(second)

    def left(by_rate):
        return progress.seconds_left(sim.reader, sim.status(batch), by_rate, began + 100)

    save_returns(sim, {first: {"progress": "0.25"}})
    assert (left(1), left(900), left(None)) == (pytest.approx(300, abs=5), 900, None)
    save_returns(sim, {second: {"progress": "0.75"}})
    assert left(None) == pytest.approx(300, abs=5)
    (summary,) = progress.by_step(sim.reader, resolve(sim.reader, batch)).values()
    assert (summary.jobs, summary.average) == (2, 0.5)


@pytest.mark.parametrize("numbers", ["1-20x2,50-41", "1-30y3", "001-012", "-9--1"])
def test_the_values_of_a_chunk_select_that_chunk(sim, numbers):
    batch = sim.submit_steps({"main": {"run": "true", "each": {"range": numbers, "chunk": 3}}})
    for job in scan(sim, batch).jobs(100):
        where = [f"{name}={value}" for name, value in job.values().items()]
        assert resolve(sim.reader, batch, where).address == job.address()
    with pytest.raises(NotFound):
        resolve(sim.reader, batch, ["step=7"])
