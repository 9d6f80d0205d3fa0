"""Jobs under their submitters' Unix accounts, with real accounts and a real agent as root."""

from tests.support.accounts import ADA, STUDIO


def test_a_job_has_its_submitters_account_and_nothing_of_roots(cluster, accounts):
    cluster.serve()
    accounts.agent("ash", env={"FARM_TOKEN": "hunter2"})
    ada = accounts.user("ada")
    script = "id -u; id -G; echo $HOME $USER $SUREFOOT_USER $SUREFOOT_PROJECT ${FARM_TOKEN-}; >made"
    assert ada("run", "--shell", script).lines == [
        f"{ADA}",
        f"{ADA} {STUDIO}",
        f"{ada.work} ada ada ~ada",
    ]
    assert (ada.work / "made").stat().st_uid == ADA
