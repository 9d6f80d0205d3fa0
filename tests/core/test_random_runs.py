"""Random requests, reports and crashes. The simulation audits the ledger after every commit."""

import random

import pytest

from surefoot.protocol.states import Reason
from tests.support.effort import cases

SETTINGS = [
    {},
    {"retries": 2},
    {"retries": 1, "retry_delay": "3s"},
    {"max_failures": 2, "retries": 1},
    {"cpus": 2, "priority": 1},
    {"max_parallel": 1, "queue_timeout": "5s"},
    {"on_lost": "fail"},
    {"memory": "1G", "max_memory": "4G"},
]
ENDINGS = [Reason.SUCCEEDED] * 4 + [Reason.EXIT_CODE, Reason.OUT_OF_MEMORY, Reason.TIMEOUT]


LATER_SEEDS = [pytest.param(seed, marks=pytest.mark.one_ledger) for seed in range(3, cases(30))]


@pytest.mark.parametrize("seed", [*range(3), *LATER_SEEDS])
def test_the_books_balance_throughout_and_every_job_ends(sim, seed):
    chance = random.Random(seed)
    sim.connect("n0")
    sizes, succeeded = {}, set()
    for turn in range(1, 150):
        (node,) = sim.state.nodes
        roll, live = chance.random(), sim.assigned()
        if roll < 0.06 or not sizes:
            size = chance.randint(1, 12)
            sizes[sim.submit(size, **chance.choice(SETTINGS))] = size
        elif roll < 0.26:
            batch = chance.choice(list(sizes))
            address = chance.choice([batch, f"{batch}/main/{chance.randint(1, sizes[batch])}"])
            action = chance.choice(["cancel", "pause", "resume", "retry", "retry", "skip", "set"])
            sim.steer(action, address, **({"priority": turn % 3} if action == "set" else {}))
        elif roll < 0.30:
            sim.restart()
            sim.connect(node, holding=[a.id for a in live if chance.random() < 0.8])
        elif roll < 0.33:
            sim.keeper_dies(node, chance.random() < 0.5)
            sim.connect(f"n{turn}")
        elif roll < 0.42 or not live:
            sim.advance(chance.random() * 4)
        else:
            attempt = chance.choice(live)
            job = attempt.job.step.id, attempt.job.position
            assert job not in succeeded
            if roll < 0.55:
                sim.start(attempt)
            elif roll < 0.62 and attempt.started_at is None:
                sim.release(attempt)
            else:
                reason = chance.choice(ENDINGS)
                sim.finish(attempt, reason, 1, chance.choice([0.05, 9.0]))
                succeeded |= {job} if reason is Reason.SUCCEEDED else set()

    for batch in sizes:
        sim.steer("resume", batch)
    for _ in range(1000):
        if live := sim.assigned():
            sim.finish(live[0])
        elif sim.state.batches:
            sim.advance(2)
    assert (sim.state.batches, list(sim.state.queue)) == ({}, [])
    assert all(sim.status(batch).counts.unfinished == 0 for batch in sizes)
