import pytest

from surefoot.spec.allocations import job_environment

SLURM = {"SLURM_JOB_ID": "1", "SLURMD_NODENAME": "n1", "TMPDIR": "/tmp/1"}
POD = {"KUBERNETES_SERVICE_HOST": "10.0.0.1", "HOSTNAME": "pod-1"}


def test_outside_any_allocation_a_job_gets_exactly_its_submitters_variables():
    submitters = {"TMPDIR": "/mine", "SLURM_ACCOUNT": "lab"}
    assert job_environment(submitters, {"TMPDIR": "/servers", "OTHER": "x"}) == submitters


def test_a_job_outside_its_submitters_allocation_keeps_only_the_settings_of_slurms_commands():
    submitters = SLURM | {"SLURM_CONF": "/etc/s.conf", "CUDA_VISIBLE_DEVICES": "3", "OWN": "x"}
    assert job_environment(submitters, {}) == {"SLURM_CONF": "/etc/s.conf", "OWN": "x"}


def test_another_host_of_the_same_allocation_is_another_place():
    assert job_environment(SLURM, SLURM | {"SLURMD_NODENAME": "n2"})["SLURMD_NODENAME"] == "n2"


@pytest.mark.parametrize("name", ["SLURM_JWT", "SLURM_ARRAY_TASK_ID", "SLURM_SUBMIT_DIR", "PATH"])
def test_the_nodes_credential_and_purpose_never_reach_a_job(name):
    assert name not in job_environment({}, SLURM | {name: "the node's"})


@pytest.mark.parametrize(
    "nodes",
    [
        POD | {"NVIDIA_VISIBLE_DEVICES": "GPU-1"},
        {"PBS_JOBID": "5.head", "PBS_NODEFILE": "/var/5", "TMPDIR": "/tmp/5"},
        {"LSB_JOBID": "5", "LSB_HOSTS": "a"},
        {"SGE_JOB_SPOOL_DIR": "/spool/5", "JOB_ID": "5", "NSLOTS": "4"},
    ],
)
def test_other_schedulers_allocations_replace_the_submitters_too(nodes):
    assert job_environment(SLURM | {"OWN": "x"}, nodes | {"OTHER": "y"}) == nodes | {"OWN": "x"}


def test_a_pod_does_not_get_the_directories_of_its_submitters_machine():
    assert job_environment({"TMPDIR": "/mine", "XDG_RUNTIME_DIR": "/run/user/1"}, POD) == POD


def test_a_job_in_a_ray_actor_gets_its_gpus_but_is_not_taken_for_a_ray_worker():
    gpus = {"ROCR_VISIBLE_DEVICES": "1"}
    assert job_environment({}, {"RAY_RAYLET_PID": "5", "RAY_JOB_ID": "01"} | gpus) == gpus
