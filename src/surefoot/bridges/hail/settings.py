"""Turn the settings of a Hail job into the keys of a Surefoot job."""

from collections.abc import Iterator
from typing import Any

from hailtop.batch_client.parse import parse_cpu_in_mcpu, parse_memory_in_bytes

from surefoot.client.objects.job_keys import JobKeys
from surefoot.errors import BadInput
from surefoot.spec.limits import MAX_LOSSES_PER_JOB
from surefoot.spec.text import quoted

REGION = "surefoot"
"""Hail gives every job the backend's region. Any other region was chosen by the script."""
_GIB_PER_CPU = {"lowmem": 1, "standard": 4, "highmem": 7}
_HAILS_DEFAULT_ATTEMPTS = 20


def keys_of(job: Any) -> JobKeys:
    if job._cloudfuse:
        raise BadInput(
            f"cloudfuse is not supported, so {quoted(job._cloudfuse[0][0])} cannot be mounted. Use "
            "read_input, or mount it on the nodes and use Backend(mounts=...)."
        )
    keys: JobKeys = {}
    millicpus = 1000
    if job._cpu is not None:
        if not (millicpus := parse_cpu_in_mcpu(job._cpu)):
            raise BadInput(f"{quoted(job._cpu)} is not a valid cpu. Write it like 2 or '250m'.")
        keys["cpus"] = f"{millicpus / 1000:.3f}"
    if job._memory in _GIB_PER_CPU:
        keys["memory"] = f"{(_GIB_PER_CPU[job._memory] << 30) * millicpus // 1000}b"
    elif memory_bytes := _bytes(job._memory, "memory"):
        keys["memory"] = f"{memory_bytes}b"
    if disk_bytes := _bytes(job._storage, "storage"):
        keys["disk"] = f"{disk_bytes}b"
    if job._timeout is not None:
        keys["timeout"] = f"{job._timeout}s"
    if job._image:
        keys["image"] = job._image
    if job._env:
        keys["env"] = {name: str(value) for name, value in job._env.items()}
    if job._preemptible is not None:
        keys["preemptible"] = bool(job._preemptible)
    if job._n_max_attempts == 1:
        keys["on_lost"], keys["retries"] = "fail", 0
    if job._always_run:
        keys["always"] = True
    return keys


def _bytes(written: str | None, setting: str) -> int:
    # Hail's G is a power of 1000, but Surefoot's is a power of 1024.
    size: int | None = 0 if written is None else parse_memory_in_bytes(written)
    if size is None:
        raise BadInput(f"{quoted(str(written))} is not a valid {setting}. Write it like '4Gi'.")
    return size


def ignored_settings(job: Any) -> Iterator[str]:
    """Name each setting of a job that Surefoot cannot honour, and say what happens instead."""
    if job._regions not in (None, [REGION], ["any_region"]):
        yield "regions. To choose where jobs run, use Backend(pool=...) or Backend(labels=...)."
    if job._machine_type:
        yield "the machine type. To choose where jobs run, use Backend(pool=...)."
    if job._always_copy_output:
        yield (
            "always_copy_output, and never publishes the files of a failed job. They stay in the "
            "job's directory, which `surefoot debug JOB` opens."
        )
    if job._n_max_attempts not in (1, _HAILS_DEFAULT_ATTEMPTS):
        yield f"n_max_attempts above 1. A job fails when it has lost {MAX_LOSSES_PER_JOB} nodes."
    if job._batch.requester_pays_project:
        yield "requester_pays_project, so a bucket that needs it will refuse the job."
