"""Jobs are held to their CPUs only where the node's settings ask for it."""

import os
import sys

import pytest

from surefoot.node.agent.enforcement import version_1_cpu_parent
from surefoot.node.keeper import cgroups
from surefoot.node.keeper.cpus import CpuAllocator
from surefoot.node.keeper.protocol import CpuPolicy
from tests.support import old_release
from tests.support.doctor import findings
from tests.support.harness import gate, until
from tests.support.needs import need

pytestmark = pytest.mark.one_ledger
CPUS = sorted(os.sched_getaffinity(0))
OWN_CPUS = f"{sys.executable} -c 'import os; print(*sorted(os.sched_getaffinity(0)), sep=\",\")'"
SPIN = f"{sys.executable} -c 'import time; all(time.process_time() < 0.3 for _ in iter(int, 1))'"


@pytest.fixture
def two_cpus():
    need(len(CPUS) > 1, "needs two CPUs")


def allocator_with(monkeypatch, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus))
    allocator = CpuAllocator("node")
    allocator.policy = CpuPolicy(pins=True)
    return allocator


def test_whole_cpus_are_exclusive_and_fractions_are_packed(monkeypatch):
    allocator = allocator_with(monkeypatch, [2, 3, 6, 7])
    grants = [allocator.take(1, millicpus, False) for millicpus in (500, 2000, 500, 1000)]
    assert [grant.cpus for grant in grants] == [(2,), (3, 6), (2,), (7,)]
    allocator.give_back(grants[1])
    assert allocator.take(1, 1500, False).cpus == (3, 6)


def test_a_node_that_offers_more_cpus_than_it_has_spreads_its_jobs(monkeypatch):
    allocator = allocator_with(monkeypatch, [0, 1])
    chosen = [allocator.take(1, millicpus, False).cpus for millicpus in (1000,) * 4 + (8000,)]
    assert chosen == [(0,), (1,), (0,), (1,), (0, 1)]


def test_by_default_a_job_may_use_every_cpu(sf, two_cpus):
    assert sf("run", "--shell", OWN_CPUS).out.strip() == ",".join(map(str, CPUS))


@pytest.mark.parametrize("settings", ["pin_cpus: true", "enforce_cpus: true, cgroups: false"])
def test_pinned_jobs_get_different_cpus_with_no_cgroup(sf, two_cpus, settings):
    sf.configure(local=f"cpus: 2, {settings}")
    sf.detach("--range", "1-2", "--shell", f"{OWN_CPUS} >> record; {gate()}")
    assert sorted(map(int, sf.until_words("record", 2))) == CPUS[:2]
    sf.touch()
    assert sf("run", "--cpus", 2, "--shell", OWN_CPUS).out == f"{CPUS[0]},{CPUS[1]}\n"
    found = findings(sf)["cpus"]
    assert "pinned" in found["message"]
    assert found["state"] == ("ok" if "pin" in settings else "warning")


@pytest.mark.slow
def test_a_quota_holds_a_job_to_its_share_and_leaves_no_cgroup(sf):
    parent = version_1_cpu_parent() or cgroups.usable_parent(set())
    need(parent, "needs a writable CPU cgroup: run as root")
    sf.configure(local="cpus: 2, enforce_cpus: true")
    sf("run", "--cpus", 0.1, "--memory", "200M", "--shell", SPIN)
    result = sf.job().result
    # A busy machine can only lower this ratio.
    assert result.cpu_seconds / result.seconds < 0.15
    until(lambda: not cgroups.Cgroup.left_by(parent, result.node))


def test_an_agent_pins_jobs_when_told_to(cluster, two_cpus):
    cluster.serve()
    cluster.agent("ash", "--pin-cpus")
    assert cluster.sf("run", "--shell", OWN_CPUS).out == f"{CPUS[0]}\n"


def test_a_pool_pins_jobs_when_told_to(sf, pools, two_cpus):
    pools.apply("p", node={"cpus": 2, "pin_cpus": True})
    assert sf("run", "--pool", "p", "--shell", OWN_CPUS).out == f"{CPUS[0]}\n"


@pytest.mark.slow
def test_an_agent_of_release_0_1_is_refused_only_by_a_pool_that_pins(sf, pools, tmp_path):
    (tmp_path / "old").mkdir()
    agent = [old_release.install(tmp_path / "old")]
    pools.apply("plain", agent=agent)
    sf("run", "--pool", "plain", "--", "true")
    pools.apply("pinned", agent=agent, node={"pin_cpus": True}, scale={"max_failed_starts": 1})
    sf.detach("--pool", "pinned", "--", "true")
    until(
        lambda: "which an agent of Surefoot 0.1 would ignore" in sf("why", "--pool", "pinned").out
    )
