"""A machine with cgroup v1, where a keeper gets no scope and only root gets cgroups."""

from tests.support.harness import is_alive
from tests.support.logins import as_root, unit_of


def test_a_services_jobs_stay_in_its_unit_and_still_survive_a_restart(log_in):
    root = log_in("root")
    root("service", "install", "server")
    _, job = root.hold("--memory", "50M")
    assert unit_of(job) == "surefoot-server.service"
    as_root("systemctl", "restart", "surefoot-server")
    assert "the kernel killed" in root.exceed_memory()
    assert is_alive(job)
    root("service", "uninstall", "surefoot-server")
    assert not is_alive(job)


def test_a_users_jobs_are_watched_and_doctor_says_why(log_in):
    val = log_in("val")
    assert "the job's processes used" in val.exceed_memory()
    assert "cgroup v1" in val.findings()["memory"]["message"]
