"""Limits and logout, for someone who has logged in and has set nothing up."""

import re
from pathlib import Path

import pytest

from tests.support.harness import is_alive, until
from tests.support.logins import as_root, unit_of

BY_THE_KERNEL = "the kernel killed"
SPIN = "timeout 2 sh -c 'while :; do :; done' || true"
OWN_CPUS = "awk '/Cpus_allowed_list/ {{print $2}}' /proc/self/status"


def test_a_user_gets_kernel_limits_and_a_batch_outlives_logout_and_its_server(log_in):
    ann = log_in("ann", local="cpus: 4, enforce_cpus: true, pin_cpus: true")
    assert ann.findings()["memory"]["message"] == "limits are enforced by cgroup v2"
    submitted, neighbour = ann.hold()
    assert "log out" not in submitted.err
    assert BY_THE_KERNEL in ann.exceed_memory()

    # systemd gives a user the cpu controller, but no cpuset.
    assert ann("run", "--cpus", 0.1, "--shell", f"{OWN_CPUS}; {SPIN}").out == "1\n"
    (used,) = ann.job("last").attempts
    assert used.cpu_seconds < 0.3 * used.seconds
    found = ann.findings()
    assert [found[check]["state"] for check in ("memory", "cpus", "logout")] == ["ok"] * 3
    assert re.search("quota.*affinity", found["cpus"]["message"])

    server = ann.client.stop_server().pid
    until(lambda: not is_alive(server))
    ann.log_out()
    first_session = ann.session
    ann.release()
    # Nothing of Surefoot's keeps the session open once the job has ended.
    until(lambda: not is_alive(neighbour) and not ann.session_state())
    assert ann.log_in().session != first_session
    assert ann.reasons_once_released(1) == ["succeeded"]


def test_where_logout_kills_the_user_is_told_and_lingering_is_the_remedy(log_in):
    kim = log_in("killed-at-logout")
    submitted, first_try = kim.hold()
    remedy = "loginctl enable-linger killed-at-logout"
    assert re.search(f"will stop when you log out.*\n  Next: {remedy}", submitted.err)
    assert kim.findings()["logout"]["remedy"] == remedy
    kim.log_out()
    until(lambda: not is_alive(first_try))

    assert remedy in kim.log_in()("server", "start").err
    until(lambda: len(kim.held_pids()) == 2)
    kim.shell(*remedy.split())
    assert kim.findings()["logout"]["state"] == "ok"
    kim.log_out()
    until(lambda: as_root("loginctl", "show-user", "--value", "-pState", kim.name) == "lingering")
    assert kim.client.server().running_jobs == 1
    # The first attempt exited with 0 when it got TERM, and must not count as a success.
    assert kim.reasons_once_released(1) == ["interrupted", "succeeded"]


@pytest.mark.slow
def test_root_in_a_session_gets_kernel_limits_and_a_cpuset(log_in):
    root = log_in("root", local="cpus: 2, pin_cpus: true")
    _, neighbour = root.hold()
    assert unit_of(neighbour).startswith("surefoot-jobs-")
    assert BY_THE_KERNEL in root.exceed_memory()
    assert root("run", "--shell", f"taskset -c 0,1 {OWN_CPUS}").out == "1\n"
    assert "Cpus_allowed_list:\t0\n" in Path(f"/proc/{neighbour}/status").read_text()
    assert root.reasons_once_released(1) == ["succeeded"]


@pytest.mark.slow
def test_an_agent_leaves_the_session_of_a_lingering_user_and_gets_kernel_limits(log_in):
    abe = log_in("abe", local="cpus: 0")
    abe.shell("loginctl", "enable-linger")
    abe("server", "run", "--background", "--listen", "127.0.0.1:7421")
    token = abe("token", "create", "--role", "node").out.strip()
    start = "surefoot agent --server http://127.0.0.1:7421 --dir agent >agent.log 2>&1 & echo $!"
    agent = int(abe.shell("sh", "-c", start, SUREFOOT_TOKEN=token).out)
    assert BY_THE_KERNEL in abe.exceed_memory()
    assert "limits are enforced by cgroup v2" in (abe.work / "agent.log").read_text()
    abe.log_out()
    until(lambda: not abe.session_state())
    assert unit_of(agent).startswith("surefoot-agent-")
