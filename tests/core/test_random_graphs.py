"""Random edges under random requests and crashes, held against what each job plainly needs."""

import random

import pytest

from surefoot.ledger import job_queries
from surefoot.ledger.addresses import resolve
from surefoot.protocol.states import Reason


def random_steps(chance):
    """Give a workflow's steps, and each job's (step, first number, must it succeed) needs."""
    steps, chunks, needs = {}, {}, {}
    for name in "abcde"[: chance.randint(2, 5)]:
        first, size = chance.randint(1, 3), chance.randint(1, 3)
        numbers = range(first, chance.randint(5, 9))
        chunks[name] = [numbers[at : at + size] for at in range(0, len(numbers), size)]
        keys = {"run": "x", "each": {"range": f"{first}-{numbers[-1]}", "chunk": size}}
        for key in chance.sample(["after", "after_any", "after_each", "after_previous"], 2):
            others = list(steps)
            if key == "after_previous":
                others.append(name)
            if others:
                keys[key] = chance.choice(others)
        steps[name] = keys
        for position, mine in enumerate(chunks[name]):
            needs[name, position] = [
                ((keys[key], at), key != "after_any")
                for key in keys.keys() - {"run", "each"}
                for at, theirs in enumerate(chunks[keys[key]])
                if (keys[key], at) != (name, position)
                and is_needed(key, mine, theirs, chunks[keys[key]])
            ]
    return steps, needs


def is_needed(key, mine, theirs, all_theirs):
    if key == "after_each":
        return bool(set(mine) & set(theirs))
    if key == "after_previous":
        return any(n - 1 in theirs and n <= all_theirs[-1][-1] + 1 for n in mine)
    return True


LATER_SEEDS = [pytest.param(seed, marks=pytest.mark.one_ledger) for seed in range(15, 60)]


@pytest.mark.parametrize("seed", [*range(15), *LATER_SEEDS])
def test_no_job_starts_before_what_it_needs_and_a_retry_brings_all_back(sim, seed):
    chance = random.Random(seed)
    steps, needs = random_steps(chance)
    sim.connect()
    batch = sim.submit_steps(steps)
    seen = set()

    def state_of(step, position):
        part = resolve(sim.reader, f"{batch}/{step}").parts[0].only(position)
        return job_queries.first_job_view(sim.reader, part).state

    def check_new_attempts():
        for attempt in [each for each in sim.assigned() if each.id not in seen]:
            seen.add(attempt.id)
            for job, must_succeed in needs[attempt.job.step.name, attempt.job.position]:
                allowed = ["succeeded"]
                if not must_succeed:
                    allowed += ["failed", "skipped", "cancelled"]
                assert state_of(*job) in allowed

    for _ in range(80):
        check_new_attempts()
        roll, live = chance.random(), sim.assigned()
        if roll < 0.2:
            address = chance.choice(
                [batch, *(f"{batch}/{s}{job}" for s in steps for job in ("", "/4"))]
            )
            sim.steer(chance.choice(["cancel", "retry", "retry", "redo", "skip"]), address)
        elif roll < 0.27:
            sim.restart()
            sim.connect()
        elif live:
            sim.finish(chance.choice(live), Reason.EXIT_CODE if roll < 0.4 else Reason.SUCCEEDED, 1)

    check_new_attempts()
    sim.steer("retry", batch)
    while sim.assigned():
        check_new_attempts()
        sim.finish(sim.assigned()[0])
    assert sim.status(batch).counts.succeeded == len(needs)
