"""A machine with cgroup v1, where systemd delegates cgroups only to system services."""

from tests.support.harness import is_alive
from tests.support.logins import as_root


def test_a_user_is_watched_until_root_installs_a_service(log_in):
    val, root = log_in("val"), log_in("root")
    assert "the job's processes used" in val.exceed_memory()
    assert "cgroup v1" in val.findings()["memory"]["message"]

    root("service", "install", "server", "--account", "val", SUREFOOT_HOME=val.home)
    _, job = val.hold("--memory", "50M")
    assert "the kernel killed" in val.exceed_memory()
    as_root("systemctl", "restart", "surefoot-server")
    assert is_alive(job)
    assert "the kernel killed" in val.exceed_memory()
    root("service", "uninstall", "surefoot-server")
    assert not is_alive(job)
