import shutil
import time

import pytest

from tests.engines import contract, workflow
from tests.support.harness import NOTE, gate, kill, until
from tests.support.slurm import Slurm

pytestmark = [pytest.mark.one_ledger, pytest.mark.xdist_group("slurm"), pytest.mark.timeout(240)]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    rig = Slurm(tmp_path_factory.mktemp("slurm"))
    yield rig
    rig.close()


def wrap(sf, name, script):
    """Put a script before the real command, which it has as $real."""
    path = sf.write(f"bin/{name}", f"#!/bin/bash\nreal={shutil.which(name)}\n{script}\n")
    path.chmod(0o755)
    sf.env["PATH"] = f"{path.parent}:{sf.env['PATH']}"


def test_it_keeps_the_contract(sf, slurm):
    misleading = {"SQUEUE_PARTITION": "brief", "SCANCEL_NAME": "other", "SBATCH_EXPORT": "NONE"}
    (folder := sf.root / "100% logs").mkdir()
    contract.holds("slurm", folder, {}, slurm.prefix, sf.env | slurm.env | misleading)


def test_a_workflow_scales_up_from_zero_and_survives_scancel(pools, slurm):
    keys = {"node": {"cpus": 4, "memory": "2G", "lifetime": "1h"}, "slurm": {"partition": "main"}}
    victim = workflow.scales_up_heals_and_leaves_nothing(pools, slurm, "slurm", **keys)
    assert "told to stop, but not by this server" in pools.sf("why", "--node", victim.id).out
    assert list((pools.sf.home / "pools").glob("*/*")) == []


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"slurm": {"partition": "nowhere"}}, "invalid partition specified: nowhere"),
        ({"node": {"cpus": 64}}, "node configuration is not available"),
        ({"slurm": {"partition": "main\n#SBATCH --hold"}}, "must be one line"),
        ({"slurm": {"options": ["--wra=id"]}}, "Surefoot controls --wrap"),
        ({"node": {"lifetime": "1h"}, "slurm": {"partition": "brief"}}, "allows at most 10m"),
        ({"slurm": {"partiton": "main"}}, 'Did you mean "partition"?'),
    ],
)
def test_a_pool_that_slurm_would_refuse_is_refused_in_its_words(pools, slurm, keys, words):
    assert words in pools.on(slurm).apply("lab", "slurm", code=2, **keys).err
    assert (pools.client.pools(), slurm.held()) == ([], [])


def test_it_learns_the_partitions_time_limit_and_starts_no_job_that_would_outlast_it(
    sf, pools, slurm
):
    pools.on(slurm).apply(
        "lab", "slurm", slurm={"partition": "brief"}, scale={"max": 4, "idle": "1s"}
    )
    sf.detach("--range", "1-4", "--timeout", "20m", "--shell", NOTE)
    until(lambda: sf.client.why("1").reason == "no_node_fits")
    assert "the job's timeout of 20m" in sf("why", 1).out
    pools.until_empty()
    assert (len(pools.nodes()), sf.ran()) == (1, [])

    sf("set", 1, "--timeout", "5m")
    sf("wait", 1)


def test_the_servers_cloud_keys_are_not_exported_to_a_slurm_job(sf, pools, slurm):
    note = 'env > $WORK/exported; exec surefoot "$@"'
    pools.on(slurm)
    sf("server", "start", env=sf.env | {"AWS_SECRET_ACCESS_KEY": "operators-key"})
    pools.apply("lab", "slurm", agent=["sh", "-c", note, "sh"])
    assert "operators-key" not in sf("run", "--", "env").out + sf.read("exported")


def test_squeue_is_asked_once_in_a_round_however_many_nodes_there_are(sf, pools, slurm):
    wrap(sf, "squeue", 'echo "$EPOCHREALTIME" >> $WORK/asked; exec $real "$@"')
    began = time.monotonic()
    pools.on(slurm).apply("lab", "slurm", scale={"min": 8})
    pools.until_nodes(8, "ready")
    # Two checks, a round before the launches and one for them, and then one a second at most.
    assert len(sf.words("asked")) <= 4 + (time.monotonic() - began)


def test_an_sbatch_that_times_out_after_submitting_is_neither_leaked_nor_doubled(sf, pools, slurm):
    wrap(sf, "sbatch", '$real "$@"; [ $1 = --test-only ] || exec sleep 600')
    pools.on(slurm).apply("lab", "slurm", slurm={"timeout": "5s"}, scale={"max": 3, "idle": "1s"})
    sf.detach("--shell", gate())
    (node,) = pools.until_nodes(1, "ready")
    until(lambda: "launch_unconfirmed" in [each["event"] for each in pools.story(node)])
    sf.touch()
    sf("wait", 1)
    pools.until_empty()
    assert (len(pools.nodes()), slurm.held()) == (1, [])


def test_a_server_killed_during_sbatch_is_followed_by_one_that_finds_the_job(sf, pools, slurm):
    wrap(sf, "sbatch", f'$real "$@"; [ $1 = --test-only ] || {{ echo >> $WORK/sent x; {gate()}; }}')
    pools.on(slurm).apply("lab", "slurm", scale={"max": 3, "idle": "1s"})
    sf.detach("--", "true")
    sf.until_words("sent", 1)
    kill(sf.server_pid())
    sf.touch()
    sf("wait", 1)
    pools.until_empty()
    assert (len(pools.nodes()), sf.words("sent"), slurm.held()) == (1, ["x"], [])


def test_a_job_that_sbatch_submits_while_reporting_failure_is_cancelled(sf, pools, slurm):
    lie = 'mkdir $WORK/lied && { $real --hold "$@"; echo "Socket timed out" >&2; exit 1; }'
    wrap(sf, "sbatch", f'[ $1 = --test-only ] || {{ {lie}; }}; exec $real "$@"')
    pools.on(slurm).apply("lab", "slurm", scale={"idle": "1s"})
    sf("run", "--", "true")
    (failed,) = pools.nodes("start_failed")
    assert (failed.reason, "Socket timed out" in failed.evidence) == ("launch_failed", True)
    pools.until_empty()
    assert slurm.held() == []


def test_a_partition_that_closes_later_pauses_the_pool_in_sbatchs_words(sf, pools, slurm):
    pools.on(slurm).apply(
        "lab", "slurm", slurm={"partition": "brief"}, scale={"max": 8, "max_failed_starts": 2}
    )
    slurm.run("scontrol", "update", "PartitionName=brief", "State=INACTIVE")
    try:
        sf.detach("--range", "1-8", "--", "true")
        until(lambda: sf.client.why("1/main/1").reason == "pool_paused")
    finally:
        slurm.run("scontrol", "update", "PartitionName=brief", "State=UP")
    assert "Required partition not available" in sf("why", "--pool", "lab").out
    assert len(pools.nodes("start_failed")) == 2
    sf("pool", "resume", "lab")
    sf("wait", 1)


def test_a_node_that_never_calls_in_has_its_output_and_its_host_is_passed_over(sf, pools, slurm):
    broken = 'if [ $SLURMD_NODENAME = n1 ]; then echo "no python here" >&2; exit 9; fi; exec "$@"'
    pools.on(slurm).apply(
        "lab",
        "slurm",
        agent=["sh", "-c", broken, "sh", shutil.which("surefoot", path=sf.env["PATH"])],
    )
    sf("run", "--", "true")
    (failed,) = pools.nodes("start_failed")
    assert failed.reason == "never_called_in"
    assert "FAILED" in failed.evidence and failed.evidence.endswith("no python here")
