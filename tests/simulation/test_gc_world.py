import pytest

from surefoot.core.scheduling.step_limits import StepLimits
from surefoot.ledger.tables.objects import ObjectWrites
from surefoot.ledger.tables.usage import UsageWrites
from surefoot.server.maintenance import gc_sweep
from tests.simulation.gc_world import GcWorld
from tests.simulation.test_world import FEWER_SEEDS, failure_within, mutate


@pytest.mark.parametrize("seed", range(FEWER_SEEDS))
def test_gc_takes_nothing_that_is_needed_and_in_the_end_everything(seed):
    world = GcWorld(seed)
    world.run()
    assert any(event[0] == "gc" and event[1] for event in world.oracle.trace)


@pytest.mark.parametrize(
    ("owner", "name", "line", "instead", "caught_as"),
    [
        (
            gc_sweep.GcSweep,
            "_write_tombstones",
            "and not is_used_since(",
            "or is_used_since(",
            "gc took what",
        ),
        (
            ObjectWrites,
            "clear_tombstones",
            "if too_late :=",
            "if too_late := [] and",
            "without its bytes",
        ),
        (
            UsageWrites,
            "roll_up",
            "replace(batch, daily)",
            "replace(batch, {})",
            "not the attempts' sum",
        ),
        (StepLimits, "in_the_way", '== "spent"', "is None", "a budget was passed"),
    ],
    ids=["the plan is trusted", "tombstones are ignored", "nothing rolls up", "no budget"],
)
@pytest.mark.slow
def test_it_catches_a_removed_rule(monkeypatch, owner, name, line, instead, caught_as):
    mutate(monkeypatch, owner, name, line, instead)
    assert caught_as in failure_within(60, GcWorld)
