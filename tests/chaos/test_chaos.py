import pytest

from tests.chaos.oracle import Execution, Oracle, read_record
from tests.chaos.power import cuts
from tests.chaos.run import LEDGERS, run
from tests.chaos.workload import KINDS, Acknowledged

pytestmark = pytest.mark.own_ledger


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("ledger", LEDGERS)
def test_a_mixed_workload_survives_a_short_run_of_faults(tmp_path, ledger):
    outcome = run(tmp_path, ledger, count=25, seed=1)
    assert not outcome.problems, "\n".join(outcome.problems)
    assert outcome.batches >= len(KINDS) and len(outcome.executions) > 80
    assert any("/work." in job for job in outcome.executions)


def test_the_oracle_notices_a_record_that_the_ledger_does_not_explain(sf):
    step = KINDS["flood"]["main"]
    sf("run", "--range", "1-4", "--env", f"CHAOS={sf.work}", "--shell", step["run"])
    executions = read_record(sf.work / "record")

    def problems(killed=()):
        oracle = Oracle(sf.client, executions, killed, {})
        return "\n".join(oracle.problems([Acknowledged("1", "flood", None)]))

    assert problems() == ""
    executions["1/main/1"].insert(0, Execution(1, "ash-1", 0))
    executions["1/main/2"][0].code = 1
    executions["2/main/1"] = executions.pop("1/main/3")
    for expected in ("no recorded attempt", "ran again", "2 (flood): no execution", "in no batch"):
        assert expected in problems()
    assert "ran again" not in problems(killed=["ash-1"])


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize(("file_system", "has_agent"), [("ext4", True), ("xfs", False)])
def test_results_and_users_files_survive_a_short_run_of_power_cuts(
    tmp_path, file_system, has_agent
):
    outcome = cuts.run(tmp_path, file_system, has_agent, count=len(cuts.Moment), seed=1)
    assert not outcome.problems, "\n".join(outcome.problems)
    assert outcome.own_files > 0


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("file_system", "unsynced_paths", "complaint"),
    [
        ("ext4", "/files/home/store/(?!logs)", "the store lost it"),
        ("xfs", "/files/work/", "was shown as published, but"),
    ],
    ids=["store", "project"],
)
def test_power_cuts_notice_a_missing_sync(tmp_path, file_system, unsynced_paths, complaint):
    moments = [cuts.Moment.BATCH_SHOWN]
    outcome = cuts.run(tmp_path, file_system, False, 5, 1, moments, unsynced=unsynced_paths)
    assert complaint in "\n".join(outcome.problems)
