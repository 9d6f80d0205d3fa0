import shutil
import subprocess
import time

import pytest

from tests.engines import contract, workflow
from tests.support import somatic_study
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


@pytest.mark.slow
def test_the_tumour_normal_example_runs_under_its_cluster_profile(sf, pools, slurm):
    somatic_study.make_study(sf)
    somatic_study.mend(sf)
    pools.on(slurm)
    sf("pool", "apply", somatic_study.EXAMPLE / "pools/hpc.yaml")
    sf("run", somatic_study.PIPELINE, "-C", ".", "--profile", "cluster")
    assert somatic_study.found(sf) == somatic_study.planted(sf)
    assert all(attempt.node.startswith("hpc-") for job in sf.jobs() for attempt in job.attempts)
    assert "bwa mem -t 4 " in sf("logs", "1/tumour.align/1", "--stderr").out


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"slurm": {"partition": "nowhere"}}, "invalid partition specified: nowhere"),
        ({"node": {"cpus": 64}}, "no machine fits the request --cpus-per-task=64: sbatch"),
        ({"slurm": {"partition": "main\n#SBATCH --hold"}}, "must be one line"),
        ({"slurm": {"options": ["--wra=id"]}}, "Surefoot controls --wrap"),
        ({"node": {"lifetime": "1h"}, "slurm": {"partition": "brief"}}, "allows at most 10m"),
        ({"node": {"lifetime": "1h"}, "slurm": {"options": ["--partition=brief"]}}, "at most 10m"),
        ({"slurm": {"options": ["--mem=1G"]}}, "Set node.memory instead"),
        ({"node": {"gpus": 2}, "slurm": {"options": ["--gres=gpu"]}}, "ask Slurm for 1 GPU"),
        (
            {"node": {"cpus": 2, "memory": "1G"}, "slurm": {"options": ["--mem-per-cpu=500"]}},
            "asks Slurm for only 1000M",
        ),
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


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        (["--gres=lscratch:5"], ["lscratch:5,gres:gpu:1", "MinMemoryNode=1G"]),
        (["--gres=gpu:1", "--gres=lscratch:5"], ["gpu:1,gres:lscratch:5 "]),
        (["--gpus=1", "--mem-per-cpu=512M"], ["TresPerJob=gres:gpu:1", "MinMemoryCPU=512M"]),
    ],
)
def test_a_sites_own_way_to_ask_for_resources_is_combined_with_the_pools(
    sf, pools, slurm, options, asked
):
    node = {"cpus": 2, "memory": "1G", "gpus": 1}
    pools.on(slurm).apply("lab", "slurm", node=node, slurm={"options": options})
    job = sf("run", "--shell", "scontrol -o show job $SLURM_JOB_ID").out
    assert [each for each in asked if each not in job] == [], job


def test_a_pool_is_accepted_while_its_nodes_are_drained_and_waits_for_them(sf, pools, slurm):
    slurm.run("scontrol", "update", "NodeName=n1,n2", "State=DRAIN", "Reason=maintenance")
    try:
        sf.write(
            "big.yaml", "name: lab\nengine: slurm\nnode: {cpus: 5}\nslurm: {partition: main}\n"
        )
        too_large = pools.on(slurm).sf("pool", "apply", "big.yaml", code=2)
        assert "big.yaml:3: slurm: node: " in too_large.err
        assert "node configuration is not available" in too_large.err
        pools.apply("lab", "slurm", node={"cpus": 4})
        sf.detach("--", "true")
        until(lambda: "DRAINED" in " ".join(sf.client.why("1").evidence))
    finally:
        slurm.run("scontrol", "update", "NodeName=n1,n2", "State=RESUME")
    sf("wait", 1)
    assert len(pools.nodes()) == 1


def test_a_job_gets_its_own_allocation_and_nothing_of_its_submitters(sf, pools, slurm):
    stale = {"SLURM_JOB_ID": "99999", "SLURM_STEP_ID": "7", "SLURM_ARRAY_TASK_ID": "3"}
    stale |= {"PMIX_RANK": "2", "TMPDIR": str(sf.work), "LOCAL_SCRATCH": "/gone", "OWN": "kept"}
    sf.env |= stale  # The server is started in that allocation too.
    pools.on(slurm).apply("lab", "slurm", node={"cpus": 2, "gpus": 1})
    seen = dict(line.partition("=")[::2] for line in sf("run", "--gpus", 1, "--", "env").lines)
    job = slurm.run("squeue", "-h", "-t", "running", "-o", "%i").strip()
    assert {name: seen[name] for name in stale if name in seen} == {
        "SLURM_JOB_ID": job,
        "TMPDIR": f"{slurm.folder}/tmp/{job}",
        "OWN": "kept",
    }
    assert seen["ROCR_VISIBLE_DEVICES"] == "0"
    assert sf("run", "--env", "TMPDIR=/mine", "--", "printenv", "TMPDIR").out == "/mine\n"

    step = f"srun sh -c 'echo $SLURM_JOB_ID >> $WORK/steps; {gate()}'"
    batch = sf.detach("--range", "1-2", "--shell", step)
    assert sf.until_words("steps", 2) == [job, job]
    sf.touch()
    sf("wait", batch)


@pytest.mark.new_python
def test_a_server_inside_sbatch_runs_every_submitters_jobs_in_that_allocation(sf, slurm):
    show = "printenv SLURM_JOB_ID TMPDIR"
    script = f"""
        surefoot server start; TMPDIR=/chosen surefoot run -- {show} > inside.new
        mv inside.new inside; {gate()}; surefoot server stop; touch stopped
    """
    sbatch = [*slurm.prefix, "sbatch", "--parsable", "--wrap", script]
    job = subprocess.check_output(sbatch, cwd=sf.work, env=sf.env | slurm.env, text=True).strip()
    try:
        assert sf.until_words("inside", 2) == [job, "/chosen"]
        for elsewhere in ({}, {"SLURM_JOB_ID": "99999", "TMPDIR": str(sf.work)}):
            seen = sf("run", "--shell", show, env=sf.env | elsewhere).lines
            assert seen == [job, f"{slurm.folder}/tmp/{job}"]
    finally:
        sf.touch()
        until((sf.work / "stopped").exists)
