import pytest
from hypothesis import given
from hypothesis import strategies as st

from surefoot.core.costs import budgets, metering
from surefoot.core.costs.rightsizing import advise
from surefoot.core.explain import waiting
from surefoot.core.nodes import lifecycle
from surefoot.ledger.load_state import load_lost_attempts
from surefoot.protocol.projects import Budget
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import Reason
from surefoot.protocol.usage import Amounts
from surefoot.spec.money import first_day_of, format_day, parse_day
from surefoot.spec.settings import Settings

PER_SECOND = 3600 * 10**6
"""A node at this price costs 1.00 a second."""
GIGABYTE = 1 << 30


def price(sim, millionths, pool="local"):
    sim.commit(lambda state: budgets.set_price(state, pool, millionths))


def costs(sim):
    totals = sim.reader.usage.of_days(range(10**6))
    return {at.kind: each.cost_millionths / 10**6 for at, each in totals.items()}


def test_an_attempt_pays_for_its_share_of_the_scarcest_resource(sim):
    sim.connect(cpus=8, memory_bytes=8 * GIGABYTE)
    price(sim, PER_SECOND)
    sim.submit(cpus=2)
    sim.submit(cpus=1, memory="4G")
    sim.advance(8)
    narrow, hungry = sim.assigned()
    sim.finish(narrow, seconds=8)
    sim.finish(hungry, Reason.EXIT_CODE, 1, seconds=8)
    assert costs(sim) == {"succeeded": 2, "failed": 4}


def test_each_second_is_priced_by_the_version_then_in_force(sim):
    sim.connect(cpus=1)
    sim.submit()
    for millionths in (None, PER_SECOND, 10 * PER_SECOND):
        if millionths:
            price(sim, millionths)
        sim.advance(4)
    sim.restart()
    sim.connect()
    sim.finish(sim.assigned()[0], seconds=12)
    price(sim, 0)
    assert costs(sim) == {"succeeded": 44}


def test_a_lost_attempt_stands_apart_and_is_taken_back_if_its_node_returns(sim):
    price(sim, PER_SECOND, "p")
    sim.join("ash")
    sim.submit()
    sim.start(sim.assigned()[0])
    sim.disconnect()
    sim.checking = False
    sim.advance(126)
    sim.checking = True
    assert 120 <= costs(sim)["lost"] <= 126

    def come_back(state):
        node = sim.reader.nodes.find("ash")
        lifecycle.on_return(state, node, load_lost_attempts(sim.reader, state, node))

    sim.commit(come_back)
    sim.join("ash")
    sim.finish(sim.assigned()[0], seconds=126)
    assert costs(sim) == {"succeeded": 126}


@given(st.floats(1e9, 2e9), st.floats(0, 1e6), st.integers(1, 10**6), st.integers(0, 10**15))
def test_the_days_of_an_attempt_add_up_to_the_whole(start, seconds, millicpus, cost):
    run = metering.MeteredRun(start, start + seconds, Resources(millicpus), cost, cpu_seconds=7.0)
    whole, days = Amounts(), dict(metering.days_of_run(run))
    for amounts in days.values():
        assert 0 <= amounts.milliseconds <= 86_400_000 and amounts.cost_millionths >= 0
        whole.add(amounts)
    assert (whole.count, whole.cost_millionths, whole.used_cpu_milliseconds) == (1, cost, 7000)
    assert whole.milliseconds == pytest.approx(seconds * 1000, abs=1)


def test_no_figure_from_a_node_can_overflow_the_ledger(sim):
    sim.connect(cpus=10**6)
    price(sim, 10**13)
    sim.submit(cpus=10**6)
    sim.finish(sim.assigned()[0], seconds=1e11)
    assert sim.status("1").state == "succeeded"


def test_a_budget_warns_then_holds_new_jobs_and_counts_those_still_running(sim):
    sim.connect(cpus=2)
    price(sim, PER_SECOND)
    sim.project("lab", budget=Budget(10 * 10**6))
    held, lab = sim.submit(3, "lab"), sim.state.project("lab")
    for attempt in sim.assigned():
        sim.start(attempt)
    states = []
    for seconds in (6, 2, 2):
        sim.advance(seconds)
        states.append(lab.budget_state)
    assert (states, sim.stops) == (["ok", "near", "spent"], [])

    sim.finish(sim.assigned()[0], seconds=10)
    sim.restart()
    sim.connect()
    why = waiting.why_step(sim.state, sim.state.batches[1].steps[0], "it")
    assert (why.reason, "spent 10.00 of its budget of 10.00" in why.message) == ("budget", True)
    assert (len(sim.assigned(held)), len(sim.assigned(sim.submit(1, "other")))) == (1, 1)
    events = [entry.event for entry in sim.history(held)]
    assert [each for each in events if "budget" in each] == ["budget_near", "budget_spent"]


@pytest.mark.parametrize(("period", "is_freed"), [("month", True), ("total", False)])
def test_a_new_period_frees_the_jobs(sim, period, is_freed):
    sim.connect(cpus=1)
    price(sim, PER_SECOND)
    sim.project("lab", budget=Budget(10**6, period))
    sim.submit(2, "lab")
    sim.advance(2)
    sim.finish(sim.assigned()[0], seconds=2)
    assert sim.assigned() == []
    sim.wall += 31 * 86400
    sim.advance(1)
    assert bool(sim.assigned()) == is_freed


def test_no_node_is_launched_for_jobs_that_a_budget_holds(sim):
    sim.pool()
    sim.project("lab", budget=Budget(0))
    sim.submit(4, "lab")
    assert sim.launched() == []
    sim.project("lab")
    assert len(sim.launched()) == 2


def test_periods_start_on_the_first_and_on_monday():
    day = parse_day("2026-03-01", today=0)
    firsts = [first_day_of(each, day) for each in ("day", "week", "month")]
    assert [*map(format_day, firsts)] == ["2026-03-01", "2026-02-23", "2026-03-01"]


@pytest.mark.parametrize(
    ("memory", "peak", "cpus", "busy", "said"),
    [
        (8, 1.1, 1, 1.0, ["asked for 8G of memory, and used up to 1.1G: try --memory 1.5G"]),
        (2, 1.95, 1, 0.1, ["asked for 2G of memory, and used up to 1.9G: try --memory 2.5G"]),
        (None, 3, 1, 1.02, ["did not ask for memory, and used up to 3G: try --memory 4G"]),
        (2, 1.4, 8, 1.05, ["asked for 8 CPUs, and used 1.1 on average: try --cpus 1"]),
        (None, 0.1, 1, 3.8, ["asked for 1 CPU, and used 3.8 on average: try --cpus 4"]),
        (0.25, 0.01, 4, 3.1, []),
    ],
)
def test_advice_is_given_only_when_it_would_matter(memory, peak, cpus, busy, said):
    settings = Settings(millicpus=cpus * 1000, memory_bytes=memory and int(memory * GIGABYTE))
    used = Amounts(2, 10_000, 0, int(busy * 10_000), peak_memory_bytes=int(peak * GIGABYTE))
    assert [each.message for each in advise("1/main", settings, used)] == said
