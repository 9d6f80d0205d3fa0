"""Build the command-line flags with which each runtime starts a container."""

import csv
import io
import os
import resource
from typing import NamedTuple

from surefoot.node.container_programs import Features
from surefoot.node.gpus.detection import CUDA, Gpus
from surefoot.node.keeper import protocol
from surefoot.spec.text import to_bytes


def container_name(attempt: int) -> str:
    return f"surefoot-{attempt}"


def oci_run(runtime: str) -> list[str]:
    """Return the start of a `podman run` or `docker run` command.

    The container gets the same resource limits as a plain job, because the runtime's default limits
    may be higher than it is allowed to set.
    """
    with open("/proc/sys/kernel/pid_max") as file:
        most = int(file.read())  # podman lowers its own limit to this.
    processes = (
        each if 0 <= each < most else most for each in resource.getrlimit(resource.RLIMIT_NPROC)
    )
    limits = (
        "--ulimit=nofile={}:{}".format(*resource.getrlimit(resource.RLIMIT_NOFILE)),
        "--ulimit=nproc={}:{}".format(*processes),
    )
    return [runtime, "run", "--rm", "--pull=never", "--log-driver=none", *limits]


def apptainer_exec(runtime: str) -> list[str]:
    # For root, use a user namespace. It needs no loop devices, which may not be available.
    own = ["--userns"] if os.geteuid() == 0 else []
    return [runtime, "--silent", "exec", *own, "--containall", "--no-init", "--no-eval"]


def apptainer_prefix(runtime: str) -> str:
    """Return the prefix that passes a variable into the container. Apptainer accepts both."""
    return "SINGULARITYENV_" if runtime == "singularity" else "APPTAINERENV_"


def run_flags(runtime: str, features: Features, attempt: int, memory_bytes: int) -> list[str]:
    flags = [
        *oci_run(runtime),
        f"--name={container_name(attempt)}",
        *_user_flags(runtime, features),
    ]
    if runtime == "docker":
        # Docker's processes are not the keeper's children, so they do not inherit the mark.
        flags.append(f"--ulimit=locks={protocol.MARK.decode()}:-1")
    else:
        flags.append("--security-opt=label=disable")
    # A rootless runtime may have no cgroup. The keeper then enforces the limit by measuring.
    if memory_bytes and features.can_limit_memory:
        flags += (f"--memory={memory_bytes}", f"--memory-swap={memory_bytes}")
    return flags


def _user_flags(runtime: str, features: Features) -> list[str]:
    """Make the job the node's user outside the container, with that user's groups."""
    if features.is_rootless:
        # Any user but root would be mapped to a subordinate id, which owns none of the job's files.
        return ["--user=0:0", *(["--group-add=keep-groups"] if features.can_keep_groups else [])]
    user = "0:0" if runtime == "podman" else f"{os.getuid()}:{os.getgid()}"
    groups = [f"--group-add={group}" for group in os.getgroups() if group != os.getgid()]
    return [f"--user={user}", *groups, *(["--userns=host"] if features.remaps_users else [])]


def mount_flag(source: str, destination: str, is_read_only: bool) -> str:
    fields = ["type=bind", f"source={source}", f"destination={destination}"]
    csv.writer(line := io.StringIO(), lineterminator="").writerow(
        fields + (["readonly"] if is_read_only else [])
    )
    return f"--mount={line.getvalue()}"


class GpuFlags(NamedTuple):
    """How podman or Docker is told to give a container its GPUs."""

    fixed: list[str]
    for_chosen: protocol.GpuFlag | None = None
    """The flag that names the GPUs, which are not known until the keeper starts the job."""


def oci_gpu_flags(runtime: str, gpus: Gpus, count: int) -> GpuFlags:
    """Give a container only its own GPUs. They are numbered from 0 inside it."""
    if not count:
        # Where NVIDIA's runtime is the default, a CUDA image would otherwise get every GPU.
        is_managed = gpus.devices or gpus.are_all_withheld
        return GpuFlags(["--env=NVIDIA_VISIBLE_DEVICES=void"] if is_managed else [])
    if not gpus.devices:  # A keeper of release 0.1 can only set the variable.
        every = "--gpus=all" if runtime == "docker" else "--device=nvidia.com/gpu=all"
        return GpuFlags([every, f"--env={CUDA}"])
    fixed = [f"--env={gpus.variable}={','.join(map(str, range(count)))}"]
    devices = {to_bytes(name): to_bytes(device) for name, device in gpus.devices.items()}
    if gpus.vendor == "AMD":
        return GpuFlags([*fixed, "--device=/dev/kfd"], (b"--device=%s", devices, False))
    if runtime == "docker":
        # Docker reads the value as CSV, so a list of devices needs its own quotes.
        return GpuFlags(fixed, (b'--gpus="device=%s"', devices, True))
    return GpuFlags(fixed, (b"--device=nvidia.com/gpu=%s", devices, False))


def apptainer_gpu_flags(gpus: Gpus, count: int) -> list[str]:
    """Give a container the GPU driver. The vendor's variable then selects the job's GPUs."""
    if not count:
        return []
    return ["--rocm" if gpus.vendor == "AMD" else "--nv"]
