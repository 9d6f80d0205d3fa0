"""A node's CPU settings hold inside containers too."""

import os

import psutil
import pytest

from surefoot.node.keeper import cgroups
from tests.support.harness import until
from tests.support.needs import need

pytestmark = pytest.mark.own_ledger


def test_a_container_is_pinned_and_has_a_cpu_quota(sf, image):
    need(len(cpus := os.sched_getaffinity(0)) > 1, "needs two CPUs")
    sf.configure(local="cpus: 2, enforce_cpus: true, pin_cpus: true")
    command = ["sleep", f"1000.{os.getpid()}"]
    sf.detach("--image", image, "--cpus", 0.7, "--", *command)
    (job,) = until(
        lambda: [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == command]
    )
    assert job.cpu_affinity() == [min(cpus)]
    _, folder, version = cgroups.own_group("cpu", job.pid)
    quota = cgroups.read_setting(folder, "cpu.max" if version == 2 else "cpu.cfs_quota_us")
    assert quota.split()[0] == "70000"
    sf("cancel", "last")
