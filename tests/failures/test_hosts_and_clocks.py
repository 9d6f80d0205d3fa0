import os
import signal
import time

import pytest

from tests.support.harness import gate
from tests.support.moved_clock import MovedClock

pytestmark = pytest.mark.one_ledger


def test_a_wall_clock_that_jumps_kills_nothing_and_gives_no_negative_duration(sf):
    clock = MovedClock(sf.root)
    clock.set_offset(3600)
    sf("server", "start", env=sf.env | clock.env)
    limits = ("--timeout", "10m", "--idle-timeout", "10m", "--queue-timeout", "10m")
    sf.detach("--range", "1-4", *limits, "--shell", gate("go{i}"))
    sf.until_counts("1", running=2)
    for done, hours in enumerate((9, -5, 0, -1), 1):
        clock.set_offset(hours * 3600)
        sf.touch(f"go{done}")
        sf.until_counts("1", succeeded=done, running=min(2, 4 - done))

    attempts = [attempt for job in sf.jobs() for attempt in job.attempts]
    assert attempts[2].started_at - attempts[3].started_at > 13 * 3600, "the clock did jump"
    assert [0 <= attempt.seconds < 100 for attempt in attempts] == [True] * 4
    assert sf.status().seconds >= 0
    assert sf.json_lines("history", 1)[-1]["event"] == "ended"


@pytest.mark.slow
def test_a_laptops_sleep_loses_no_node_and_kills_no_job(sf):
    sf.configure(node_lost_after="200ms")
    script = "echo $$ >> pids; until [ -e go ]; do echo tick; sleep 0.05; done"
    sf.detach("--idle-timeout", "2s", "--shell", script)
    everyone = [sf.server_pid(), sf.keeper_pid(), int(*sf.until_words("pids", 1))]
    for pid in everyone:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(3)  # The sleep is the fault under test.
    for pid in everyone:
        os.kill(pid, signal.SIGCONT)
    sf("status")
    sf.touch()
    sf("wait", 1)
    assert (len(sf.job().attempts), len(sf.json_lines("nodes", "--all"))) == (1, 1)
