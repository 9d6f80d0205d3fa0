"""A job is its whole process tree, and its slot is free only when all of that is gone."""

import resource

import pytest

from tests.support.harness import gate, is_alive

pytestmark = pytest.mark.one_ledger
RLIMIT_LOCKS = 10


def leave(prefix, prelude=""):
    daemon = f"{prefix} sh -c '{prelude} echo $$ >> pids; while :; do sleep 0.05; done'"
    return f"({daemon} &); until [ -s pids ]; do sleep 0.01; done"


@pytest.mark.parametrize("prefix", ["", "setsid", "setsid env -i", "ulimit -x unlimited; setsid"])
def test_a_job_ends_with_its_main_process_and_takes_the_rest_along(sf, prefix):
    result = sf("run", "--shell", f"{leave(prefix)}; echo done")
    assert (result.out, is_alive(*sf.words("pids"))) == ("done\n", False)
    assert "left processes running" in sf.job().result.evidence[0]


def test_orphans_are_found_by_their_environment_where_they_cannot_be_marked(sf):
    sf("server", "start", preexec_fn=lambda: resource.setrlimit(RLIMIT_LOCKS, (99, 99)))
    sf("run", "--shell", leave("setsid"))
    assert not is_alive(*sf.words("pids"))


def test_a_retry_starts_only_after_an_orphan_that_ignores_term_is_dead(sf):
    stubborn = leave("setsid", 'trap "" TERM;')
    script = f"if [ $SUREFOOT_ATTEMPT = 1 ]; then {stubborn}; exit 1; fi; ! kill -0 $(cat pids)"
    sf("run", "--retries", 1, "--grace", "300ms", "--shell", script)
    first, _ = sf.job().attempts
    assert (first.exit_code, first.evidence[-1].startswith("sent KILL")) == (1, True)
    assert first.seconds >= 0.3


def test_a_neighbours_exit_does_not_take_a_running_jobs_daemon(sf):
    batch = sf.detach("--shell", f"{leave('setsid env -i')}; {gate()}")
    (daemon,) = sf.until_words("pids", 1)
    sf("run", "--range", "1-20", "--shell", "sleep 100 &")
    assert is_alive(daemon)
    sf.touch()
    sf("wait", batch)
    assert not is_alive(daemon)


def test_a_job_that_signals_its_process_group_harms_no_other(sf):
    batch = sf.detach("--shell", gate())
    sf("run", "--shell", "kill -9 0", code=1)
    sf.touch()
    sf("wait", batch)
    assert len(sf.job(batch).attempts) == 1


def test_term_reaches_every_process_and_gives_it_time_to_clean_up(sf):
    child = "trap 'sleep 0.3; echo saved >> record; exit' TERM; echo $$ >> pids; sleep 100 & wait"
    (sf.work / "child.sh").write_text(child)
    batch = sf.detach("--grace", "1m", "--shell", "setsid sh child.sh & kill -STOP $$")
    sf.until_words("pids", 1)
    sf("cancel", batch)
    sf("wait", batch, code=1)
    assert (sf.words("record"), is_alive(*sf.words("pids"))) == (["saved"], False)
    assert "KILL" not in " ".join(sf.job().attempts[0].evidence)
