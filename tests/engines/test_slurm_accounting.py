"""A Slurm site with an accounting database, which QOS limits and `--clusters` both need."""

import pytest

from tests.engines import contract
from tests.support.harness import until
from tests.support.slurm import Slurm

pytestmark = [
    pytest.mark.one_ledger,
    pytest.mark.slow,
    pytest.mark.xdist_group("slurm"),
    pytest.mark.timeout(240),
]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    rig = Slurm(tmp_path_factory.mktemp("slurm"), accounting=True)
    rig.run("sacctmgr", "-i", "add", "qos", "small", "MaxTRESPerJob=cpu=2", "MaxJobsPerUser=1")
    rig.run("sacctmgr", "-i", "modify", "user", "root", "set", "qos=normal,small")
    until(lambda: rig.run("sbatch", "--test-only", "--qos=small", "--wrap=true", check=False))
    yield rig
    rig.close()


def test_it_keeps_the_contract_on_another_cluster(sf, slurm):
    options = {"options": ["--clusters=annex"]}
    contract.holds("slurm", sf.work, options, slurm.prefix, sf.env | slurm.env)


def test_a_node_is_found_on_whichever_of_the_pools_clusters_took_it(sf, pools, slurm):
    options = ["--clusters=test,annex", "--nodelist=a1"]
    pools.on(slurm).apply("lab", "slurm", slurm={"options": options})
    # A job with a timeout starts only after the allocation has been listed.
    assert (
        sf("run", "--timeout", "1m", "--", "srun", "printenv", "SLURM_CLUSTER_NAME").out
        == "annex\n"
    )
    assert "on the cluster annex" in sf("node", "logs", pools.nodes()[0].id).out


def test_a_limit_for_one_job_pauses_the_pool_and_a_limit_for_the_user_does_not(sf, pools, slurm):
    keys = {"slurm": {"qos": "small"}, "scale": {"min": 2, "max_failed_starts": 1}}
    pools.on(slurm).apply("lab", "slurm", node={"cpus": 3}, **keys)
    until(lambda: pools.client.why("lab").reason == "pool_paused")
    said = sf("why", "--pool", "lab").out
    assert "can never start: QOSMaxCpuPerJobLimit. Make the pool's node smaller" in said
    pools.until_empty()
    assert slurm.held() == []

    pools.apply("lab", "slurm", node={"cpus": 2}, **keys)
    sf("run", "--", "true")
    until(lambda: "QOSMaxJobsPerUserLimit" in " ".join(pools.client.why("lab").evidence))
    assert pools.client.why("lab").reason == "nodes_starting"
