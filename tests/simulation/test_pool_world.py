import pytest

from surefoot.core.health import quarantine
from surefoot.core.pools import autoscaler, launches
from tests.simulation.pool_world import PoolWorld
from tests.simulation.test_world import FEWER_SEEDS, failure_within, mutate


@pytest.mark.parametrize("seed", range(FEWER_SEEDS))
def test_pools_stay_in_bounds_under_faults_and_leave_nothing_in_their_engine(seed):
    world = PoolWorld(seed)
    world.run()
    assert {"launched", "stopped", "exit"} <= {event[0] for event in world.oracle.trace}


@pytest.mark.parametrize(
    ("module", "name", "line", "instead", "caught_as"),
    [
        (launches, "_is_to_stop", "return True", "return False", "for ever"),
        (
            launches,
            "on_requesting",
            "pool_health.advance_to(state, launch, LaunchStage.REQUESTED)",
            "pass",
            "twice",
        ),
        (
            autoscaler,
            "_allowance",
            "in pool.launches.values())\n    most",
            "in pool.live() if not each.is_starting)\n    most",
            "past its max",
        ),
        (quarantine, "on_success", "len(confirmed) >= _STRIKES", "confirmed", "innocent"),
    ],
    ids=["strays are left", "asking is not recorded", "starting nodes do not count", "one strike"],
)
@pytest.mark.slow
def test_it_catches_a_removed_rule(monkeypatch, module, name, line, instead, caught_as):
    mutate(monkeypatch, module, name, line, instead)
    assert caught_as in failure_within(30, PoolWorld, likely_seed=5 if module is quarantine else 0)
