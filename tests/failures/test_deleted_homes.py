"""A keeper whose folder was deleted ends its jobs and exits, with or without an agent."""

import shutil

import pytest

from tests.support.harness import is_alive, kill, until

pytestmark = pytest.mark.one_ledger
# The child leaves the job's session and ignores TERM, so only a KILL of the whole tree ends it.
STUBBORN = """
    setsid sh -c 'trap "" TERM; echo $$ >> $WORK/pids; exec sleep 300' &
    echo $$ >> $WORK/pids
    wait
"""


def delete(directory):
    """A live process may make a file in it meanwhile, so it can take a second try."""
    until(lambda: shutil.rmtree(directory, ignore_errors=True) or not directory.exists())


def start_job(sf):
    sf.detach("--grace", "100ms", "--shell", STUBBORN)
    pids = sf.until_words("pids", 2)
    sf.until_counts("1", running=1)
    return pids


@pytest.mark.parametrize("server_is_alive", [True, False])
def test_deleting_the_home_ends_its_jobs_its_keeper_and_its_server(sf, server_is_alive):
    everyone = [*start_job(sf), sf.keeper_pid(), sf.server_pid()]
    if not server_is_alive:
        kill(sf.server_pid())
    delete(sf.home)
    until(lambda: not any(map(is_alive, everyone)))
    assert not sf.home.exists()


@pytest.mark.slow
def test_deleting_an_agents_directory_ends_its_job_which_then_runs_elsewhere(sf, cluster):
    cluster.serve(node_lost_after="3s")
    agent = cluster.agent("ash")
    everyone = [*start_job(sf), *cluster.keepers("ash")]
    delete(sf.root / "ash")
    until(lambda: not any(map(is_alive, everyone)))
    assert agent.wait(60) == 3
    assert "was deleted or moved" in (sf.root / "ash.log").read_text()
    cluster.agent("birch")
    until(lambda: len(sf.job().attempts) == 2)
    assert [attempt.reason for attempt in sf.job().attempts] == ["node_lost", None]
