"""The units that `service install` writes."""

import stat
from pathlib import Path

import pytest

from tests.support.harness import is_alive, until
from tests.support.logins import as_root, command_lines, unit_of

pytestmark = pytest.mark.slow
AWKWARD = "a b%h$HOME\"\\;`x`'"


def test_a_users_server_keeps_jobs_through_a_restart_and_interrupts_them_at_a_stop(log_in):
    una = log_in("una")
    una.use(una.work, una.notes / AWKWARD)
    _, job = una.hold()
    installed = una("service", "install", "server", "--env", "WORD", WORD=AWKWARD)
    assert "Turned on lingering for una" in installed.out
    server = una.client.server().pid
    variables = Path(f"/proc/{server}/environ").read_text().split("\0")
    assert {f"WORD={AWKWARD}", f"SUREFOOT_HOME={una.home}"} <= set(variables)

    # A command that comes during the restart waits for the service, and starts no other server.
    una.shell("systemctl", "--user", "restart", "--no-block", "surefoot-server")
    until(lambda: not is_alive(server))
    assert "running" in una("status", 1).out
    assert unit_of(una.client.server().pid) == "surefoot-server.service"
    assert is_alive(job)

    una.shell("systemctl", "--user", "stop", "surefoot-server")
    assert not is_alive(job)
    assert "Next: systemctl --user start surefoot-server" in una("status", code=3).err
    assert "the service surefoot-server is inactive" in una("doctor", code=1).out
    una("service", "uninstall", "surefoot-server")
    assert not list(Path("/home/una/.config").rglob("surefoot-server*"))
    assert una.reasons_once_released(1) == ["interrupted", "succeeded"]


def test_an_agent_under_its_own_account_has_kernel_limits_and_keeps_its_token_private(log_in):
    root = log_in("root", local="cpus: 0")
    root.work.chmod(0o755)
    as_root("useradd", "--system", "--create-home", "worker")
    root("service", "install", "server", "--listen", "127.0.0.1:7420")
    token = root("token", "create", "--role", "node").out.strip()
    install = ("service", "install", "agent", "--account", "worker", "--cpus", 2)
    install += ("--server", "http://127.0.0.1:7420", "--dir", "/home/worker/agent")
    unit = Path("/etc/systemd/system/surefoot-agent.service")

    root(*install, code=3, SUREFOOT_TOKEN=token[:3] + 8 * "a" + token[11:])
    assert not unit.exists()
    root(*install, SUREFOOT_TOKEN=token)
    assert as_root("systemctl", "is-enabled", "surefoot-agent") == "enabled"
    _, job = root.hold()
    shown = as_root("systemctl", "show", "surefoot-agent")
    assert not any(token in text for text in (unit.read_text(), shown, *command_lines()))
    assert stat.S_IMODE(Path("/etc/surefoot/surefoot-agent.env").stat().st_mode) == 0o600
    assert Path(f"/proc/{job}").owner() == "worker"
    assert "the kernel killed" in root.exceed_memory()

    # This restarts the agent twice: with a bad option, and then as it was.
    working = unit.read_text()
    assert '--memory: "lots"' in root(*install, "--memory", "lots", code=3).err
    assert unit.read_text() == working
    assert as_root("systemctl", "is-active", "surefoot-agent") == "active"
    assert is_alive(job)

    as_root("systemctl", "stop", "surefoot-agent")
    assert not is_alive(job)
    assert [each.reason for each in root.job(1).attempts] == ["interrupted"]
    for name in ("surefoot-agent", "surefoot-server"):
        root("service", "uninstall", name)


def test_stopping_a_server_also_stops_the_nodes_of_its_local_pools(log_in):
    root = log_in("root", local="cpus: 0")
    root("service", "install", "server")
    root.write(root.work / "pool.yaml", "{name: here, engine: local}")
    root("pool", "apply", "pool.yaml")
    _, job = root.hold()
    root("service", "uninstall", "surefoot-server")
    assert not is_alive(job)
    assert not any("surefoot agent" in line for line in command_lines())
