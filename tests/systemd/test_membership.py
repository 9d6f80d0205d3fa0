"""Which unit a process is in, and whether it may leave that unit."""

import os

import pytest

from surefoot.systemd import logout, manager, scopes
from surefoot.systemd.membership import Membership

USER = "/user.slice/user-1000.slice"
MANAGER = f"{USER}/user@1000.service"
SLURM = "/system.slice/slurmstepd.scope/job_7/step_batch/user/task_0"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (f"{USER}/session-c3.scope", ("session-c3.scope", False, None, 1000)),
        (f"{MANAGER}/app.slice/a.slice/vte.scope", ("vte.scope", False, 1000, None)),
        (f"{MANAGER}/app.slice/x.scope/surefoot-self", ("x.scope", True, 1000, None)),
        ("/system.slice/cron.service", ("cron.service", False, None, None)),
        (SLURM, ("slurmstepd.scope", True, None, None)),
        ("/", None),
        ("/pbs_jobs.service.d/7", None),
    ],
)
def test_the_innermost_unit_is_found(path, expected):
    found = Membership.parse(f"0::{path}\n")
    assert (found and found[1:5]) == expected


def test_with_cgroup_v1_the_unit_comes_from_systemds_own_tree():
    found = Membership.parse(f"4:memory:/slurm/uid_1\n1:name=systemd:{USER}/session-2.scope\n")
    assert (found.unit, found.is_cgroup_v2) == ("session-2.scope", False)


@pytest.mark.parametrize(
    ("uid", "path", "variables", "reason"),
    [
        (0, SLURM, {}, "inside a job"),
        (0, "/system.slice/slurmd.service", {"SLURM_JOB_ID": "7"}, "inside a job"),
        # The user's manager would stop at the next logout, which the cron job survives.
        (54321, "/system.slice/cron.service", {}, "enable-linger 54321"),
        (54321, f"{USER}/session-2.scope", {}, "enable-linger 54321"),
    ],
)
def test_a_process_stays_where_a_move_would_do_harm(monkeypatch, uid, path, variables, reason):
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(scopes, "_shares_pids_with_systemd", lambda: True)
    with pytest.raises(scopes.CannotMove, match=reason):
        scopes.plan_move(Membership.parse(f"0::{path}"))


@pytest.mark.parametrize(
    ("settings", "killed"),
    [
        ("b false\nas 0\nas 0", []),
        ("b true\nas 0\nas 0", [54321]),
        ('b true\nas 0\nas 1 "54321"', [0]),
        ('b false\nas 2 "bob" "54321"\nas 0', [54321]),
        ('b true\nas 1 "bob"\nas 0', []),
    ],
)
def test_loginds_settings_decide_whose_sessions_are_killed(monkeypatch, settings, killed):
    monkeypatch.setattr(manager, "call", lambda *_: settings)
    assert list(filter(logout.kills_sessions_of.__wrapped__, (0, 54321))) == killed
