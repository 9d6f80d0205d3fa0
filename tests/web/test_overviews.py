"""What the pages are drawn from."""

import csv
import io
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from surefoot.node.keeper.usage_samples import UsageSampler, unpack
from surefoot.protocol.overviews import Found, Overview
from tests.support.harness import gate, until
from tests.support.visitor import Visitor


def overview(sf, address, **query):
    return sf.client.connection.get(f"/v1/overview/{address}", Overview, None, **query)


def test_the_grid_of_a_million_jobs_adds_up_and_zooms_to_single_jobs(sf):
    script = f"[ {{i}} -lt 1100 ] || {gate()}; [ $(({{i}} % 25)) != 0 ]"
    sf.detach("--range", "1001-1001000", "--shell", script)
    sf.until_counts("1", running=2, succeeded=96, failed=3)
    sf("skip", "1", "--where", "i=2500-4100")
    found = overview(sf, 1)
    grid, total = found.steps[0].grid, Counter()
    for cell in grid.cells:
        total.update(asdict(cell.counts))
    assert (len(grid.cells), total) == (1000, Counter(asdict(found.summary.status.counts)))
    assert [cell.counts.skipped for cell in grid.cells[:5]] == [0, 501, 1000, 100, 0]
    assert (len(found.samples), found.has_every_attempt) == (101, True)
    assert found.summary.seconds_left > 0
    near = overview(sf, "1/main", start=20, stop=60).steps[0].grid
    assert [cell.first for cell in near.cells if cell.counts.failed] == [1025, 1050]
    visitor = Visitor(sf.json("ui")["url"])
    assert len(visitor.ask("/ui/b/1").body) < 300_000
    assert visitor.ask("/ui/b/1/main?start=9&stop=3").status == 400


@pytest.mark.slow
def test_a_sample_of_many_attempts_keeps_the_failures(sf):
    sf("run", "--range", "1-900", "--", "test", "{i}", "!=", "500", code=1)
    found = overview(sf, 1)
    assert not found.has_every_attempt and 250 < len(found.samples) < 450
    assert [each.job for each in found.samples if each.reason != "succeeded"] == [500]


def test_search_takes_its_text_literally_and_pages(sf):
    sf("run", "--name", "100%_Done", "--", "true")
    sf("run", "--name", "other", "--project", "lab", "--", "false", "needle", code=1)
    sf.detach("--cpus", 99, "--name", "100 xdone", "--", "true")

    def ids(**query):
        found = sf.client.connection.get("/v1/search", Found, None, **query)
        return [each.status.id for each in found.batches]

    assert [ids(text=text) for text in ("%_dONE", "NEEDLE", "2", "'; --")] == [[1], [2], [2], []]
    assert [ids(state=each) for each in ("succeeded", "unsuccessful", "live")] == [[1], [2], [3]]
    assert (ids(project="lab"), ids(owner="nobody"), ids(before=3)) == ([2], [], [2, 1])


@pytest.mark.slow
def test_a_jobs_cpu_and_memory_are_traced_while_it_runs(sf):
    burn = "x = bytearray(b'1') * (80 << 20)\nwhile True: pass"
    sf.detach("--", "python3", "-c", burn)
    until(lambda: any(max(t.memory_bytes) > 75 << 20 for t in overview(sf, "1/main/1").traces))
    sf("cancel", 1)
    sf("wait", 1, code=None)
    (trace,) = overview(sf, "1/main/1").traces
    assert max(trace.memory_bytes) < 120 << 20 and 0 < max(trace.millicpus) < 1300


@given(st.lists(st.floats(0.05, 5000), min_size=3, max_size=200), st.integers(1, 64))
def test_a_trace_stays_small_and_true_however_long_the_job(gaps, cpus):
    sampler, now = UsageSampler(0), 0
    for gap in [*gaps, 3]:
        now += gap
        sampler.see_memory(3 << 30)
        if now >= sampler.due_at:
            sampler.add_point(now, now * cpus)
    seconds, millicpus, memory = unpack(trace := sampler.take_update(now + 2))
    assert len(trace) < 100 and 0 <= now - seconds * len(memory) <= seconds
    assert all(abs(each / (1000 * cpus) - 1) < 0.04 for each in millicpus)
    assert all(abs(each / (3 << 30) - 1) < 0.04 for each in memory)


def test_the_attempts_as_csv_stay_text_and_a_bad_report_replaces_nothing(sf):
    sf("run", "--retries", 1, "--values", 'v==1+1,a"b', "--", "test", "{v}", "=", "=1+1", code=1)
    rows = list(csv.DictReader(io.StringIO(sf("report", 1, "--csv", "-").out)))
    assert [(row["attempt"], row["reason"], row["values"]) for row in rows] == [
        ("1", "succeeded", "v==1+1"),
        ("1", "exit_code", "v='a\"b'"),
        ("2", "exit_code", "v='a\"b'"),
    ]
    sf.write("kept.html", "mine")
    assert "no batch 9" in sf("report", 9, "-o", "kept.html", code=2).err
    assert "cannot write no/x.html" in sf("report", 1, "-o", "no/x.html", code=2).err
    assert sf.read("kept.html") == "mine"
