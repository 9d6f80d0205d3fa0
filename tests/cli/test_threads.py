"""Libraries start as many threads as a job's stated `cpus`, unless the user chose otherwise."""

import pytest

from tests.support.harness import SUREFOOT

pytestmark = pytest.mark.one_ledger
SHOW = ("--shell", "echo ${OMP_NUM_THREADS-no} ${MKL_NUM_THREADS-no} ${RAYON_NUM_THREADS-no}")


def test_thread_variables_follow_only_a_stated_cpus(sf):
    sf.configure(local="cpus: 8")
    assert sf("run", *SHOW).out == "no no no\n"
    assert sf("run", "--cpus", 1, *SHOW).out == "1 1 1\n"
    assert sf("run", "--cpus", 0.5, *SHOW).out == "1 1 1\n"
    assert sf("run", "--cpus", 6.5, "--", "nproc").out == "7\n"  # It reads OMP_NUM_THREADS.


def test_the_users_own_values_win(sf):
    assert sf("run", "--cpus", 2, "--env", "MKL_NUM_THREADS=5", *SHOW).out == "2 5 2\n"
    sf.env["OMP_NUM_THREADS"] = "1"  # MKL follows this only while its own variable is not set.
    assert sf("run", "--cpus", 2, *SHOW).out == "1 no 2\n"


def test_a_job_that_submits_a_job_does_not_pass_on_its_own_count(sf):
    sf.configure(local="cpus: 8")
    assert sf("run", "--cpus", 1, "--", SUREFOOT, "run", "--cpus", 3, *SHOW).out == "3 3 3\n"


def test_the_count_follows_set_and_survives_a_restart(sf):
    batch = sf.detach("--label", "absent=yes", *SHOW)
    sf("set", batch, "--cpus", 2)
    sf("server", "stop")
    sf("set", batch, "--label", "none")
    sf("wait", batch)
    assert sf("logs", batch).out == "2 2 2\n"


def test_the_count_is_not_in_the_cache_key(sf):
    run = ("run", "--output", "o", "--", "touch", "o")
    assert [sf.json(*run[:3], *cpus, *run[3:])["cached"] for cpus in ((), ("--cpus", 2))] == [0, 1]
