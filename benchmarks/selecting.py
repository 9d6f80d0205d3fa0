"""What it costs to ask "what failed since yesterday?" as the history grows."""

import time
from collections.abc import Iterator
from functools import partial

from benchmarks.history import MILLION, run_queued, simulated
from benchmarks.rig import Figure, Home, in_turn, new_home, ratio
from surefoot import home as homes
from surefoot.client.api import Client
from surefoot.client.selection import Selection
from surefoot.protocol.selection import SelectionQuery
from tests.support.simulation import Simulation

_RECENT_FAILURES = 10
_DAY_SECONDS = 86_400
_COMMAND = ("jobs", "--state", "failed", "--since", "yesterday")


def _set_clock(sim: Simulation, days_ago: int) -> None:
    sim.wall = sim.state.wall = time.time() - days_ago * _DAY_SECONDS


def _one_recent_batch(sim: Simulation, jobs: int) -> None:
    sim.submit(jobs)
    run_queued(sim, fails_every=jobs // _RECENT_FAILURES)


def _many_old_batches(sim: Simulation, jobs: int) -> None:
    """Every other job failed a week ago, in batches of 500. One small batch has failed today."""
    _set_clock(sim, days_ago=7)
    for _ in range(jobs // 500):
        sim.submit(500)
        run_queued(sim, fails_every=2)
    _set_clock(sim, days_ago=0)
    sim.submit(_RECENT_FAILURES)
    run_queued(sim, fails_every=1)


def _one_old_batch(sim: Simulation, jobs: int) -> None:
    """Every other job failed a week ago. A few were retried today, and have failed again."""
    _set_clock(sim, days_ago=7)
    batch = sim.submit(jobs)
    run_queued(sim, fails_every=2)
    _set_clock(sim, days_ago=0)
    for number in range(1, jobs, jobs // _RECENT_FAILURES):
        sim.steer("retry", f"{batch}/main/{number}")
    run_queued(sim, fails_every=1)


def _answer_seconds(home: Home) -> float:
    """Time the request alone, so that the command's start-up hides nothing."""
    query = SelectionQuery(state="failed", since=time.time() - _DAY_SECONDS)
    selection = Selection(Client(homes.Home(str(home.path))), query)
    began = time.perf_counter()
    found = [*selection.jobs()]
    seconds = time.perf_counter() - began
    assert len(found) == _RECENT_FAILURES
    return seconds


def failed_since_yesterday(rounds: int) -> Iterator[Figure]:
    for shape, fill in (
        ("one recent batch", _one_recent_batch),
        ("many old batches", _many_old_batches),
        ("one old batch", _one_old_batch),
    ):
        with new_home() as small, new_home() as large:
            for home, jobs in ((small, 1000), (large, MILLION)):
                with simulated(home) as sim:
                    fill(sim, jobs)
            for home in (small, large):
                assert len(home.json_lines(*_COMMAND)) == _RECENT_FAILURES
            for name, measure in (
                (f"failed since yesterday, {shape}", lambda home: home.seconds(*_COMMAND)),
                ("  the server's answer alone", _answer_seconds),
            ):
                times = in_turn(
                    5 * rounds, small=partial(measure, small), large=partial(measure, large)
                )
                yield ratio(name, times["large"], times["small"], 3)
