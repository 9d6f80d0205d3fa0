import pytest

from surefoot.core.jobs import expansion, rerun
from surefoot.server.files import temporary_files
from tests.simulation.test_world import SEEDS, failure_within, mutate
from tests.simulation.workflow_world import WorkflowWorld


@pytest.mark.parametrize("seed", range(max(2, SEEDS // 4)))
def test_every_batch_ends_as_its_commands_would_by_hand(seed):
    world = WorkflowWorld(seed)
    world.run()
    assert any(event[0] == "ended" for event in world.oracle.trace)


@pytest.mark.parametrize(
    ("owner", "name", "line", "instead", "likely_seed"),
    [
        (expansion, "_edges", "in step.dependants", "in ()", 0),
        (rerun, "_return_to_waiting", "attempts.stop_job(state, job, SUPERSEDED)", "pass", 1),
        (temporary_files, "compare_with_earlier", "attempt.id)", "earlier)", 15),
    ],
    ids=["nothing waits for added jobs", "a stale job runs on", "a file is made differently"],
)
@pytest.mark.slow
def test_it_catches_a_removed_rule(monkeypatch, owner, name, line, instead, likely_seed):
    mutate(monkeypatch, owner, name, line, instead)
    assert "has a wrong result" in failure_within(100, WorkflowWorld, likely_seed)
