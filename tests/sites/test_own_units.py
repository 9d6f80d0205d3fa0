"""A server in a root service that an operator has written."""

import pytest

from tests.support.harness import SUREFOOT, is_alive, until
from tests.support.logins import as_root, unit_of


@pytest.fixture
def serve(log_in):
    root = log_in("root")

    def start(settings):
        as_root(
            *("systemd-run", "--unit=own", "--collect", "--service-type=notify"),
            *(f"--property={each}" for each in settings.split()),
            *(f"--setenv=SUREFOOT_HOME={root.home}", SUREFOOT, "server", "run"),
        )
        return root

    yield start
    as_root("systemctl", "stop", "own")


@pytest.mark.parametrize(
    "settings", ["Delegate=no", pytest.param("Delegate=yes", marks=pytest.mark.slow)]
)
def test_a_jobs_oom_spares_its_neighbour_and_so_does_a_restart(serve, settings):
    root = serve(settings)
    _, neighbour = root.hold("--memory", "50M")
    assert "the kernel killed" in root.exceed_memory()
    assert as_root("systemctl", "is-active", "own") == "active"
    as_root("systemctl", "restart", "own")
    assert is_alive(neighbour)
    assert root.reasons_once_released(1) == ["succeeded"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("delegate", "evidence"), [("no", "the job's processes used"), ("yes", "the kernel killed")]
)
def test_jobs_stay_under_the_limits_of_the_unit(serve, delegate, evidence):
    root = serve(f"CPUQuota=200% Delegate={delegate}")
    _, neighbour = root.hold()
    assert unit_of(neighbour) == "own.service"
    assert evidence in root.exceed_memory()
    if delegate == "no":
        assert "the cpu.max of own.service" in root.findings()["memory"]["message"]
    # This sends TERM to the job and to its keeper at once, and the job exits with 0.
    as_root("systemctl", "restart", "own")
    until(lambda: not is_alive(neighbour))
    assert root.reasons_once_released(1) == ["interrupted", "succeeded"]
