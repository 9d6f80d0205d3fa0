"""Check the container runtimes and the GPUs of the server's own node."""

import glob
import os
import shutil
from collections.abc import Iterator

from surefoot.node import capacity
from surefoot.node.config import chosen_runtimes, own_environment
from surefoot.node.container_programs import Program, Programs, Unusable
from surefoot.node.gpus.detection import Gpus
from surefoot.protocol.checks import Finding, failed, ok, warning
from surefoot.server.checks.subject import Subject
from surefoot.spec.text import counted

_CDI_DIRECTORIES = ("/etc/cdi", "/var/run/cdi")


def _programs(subject: Subject) -> Programs:
    if subject.node:
        return Programs(subject.node.config.container_runtimes, subject.node.config.environment)
    return Programs(chosen_runtimes(subject.config.local.container_runtimes), own_environment())


def check_containers(subject: Subject) -> Iterator[Finding]:
    probed = list(_programs(subject).probed())
    working = [each for each in probed if isinstance(each, Program)]
    # A broken runtime that happens to be installed is no failure for someone who runs no images.
    report = failed if subject.config.local.container_runtimes and not working else warning
    for problem in (each for each in probed if isinstance(each, Unusable)):
        yield report("containers", problem.cause, problem.remedy)
    if working:
        yield ok("containers", ", ".join(each.name for each in working))
        yield from _check_groups(working[0])
    elif not probed and report is failed:
        message = "no runtime that container_runtime names is on the server's PATH"
        yield failed("containers", message, "install it, or change container_runtime")
    elif not probed:
        yield ok(
            "containers", "there is no runtime to use, so steps with an image need other nodes"
        )


def _check_groups(program: Program) -> Iterator[Finding]:
    features = program.features
    if (
        features.is_rootless
        and not features.can_keep_groups
        and set(os.getgroups()) - {os.getgid()}
    ):
        yield warning(
            "containers",
            f"rootless {program.name} drops your supplementary groups, so a job in a container "
            "cannot open files that only those groups may use",
            "use podman with crun, or set container_runtime: apptainer",
        )


def check_gpus(subject: Subject) -> Iterator[Finding]:
    if subject.node:
        gpus = subject.node.config.capacity.gpus
    else:
        gpus = capacity.measure(subject.config.local, subject.home.path, os.environ).gpus
    if gpus.problem:
        yield warning("gpus", gpus.problem, gpus.remedy or "")
    elif gpus.are_all_withheld:
        yield warning(
            "gpus",
            f"this machine has GPUs, but {gpus.source} gives it none",
            "to use GPUs, start the server in an allocation or a shell that has them",
        )
    if gpus.devices:
        count = counted(len(gpus.devices), f"{gpus.vendor} GPU")
        yield ok("gpus", f"{count} (from {gpus.source}): {', '.join(gpus.devices)}")
        yield from _check_gpus_in_containers(_programs(subject), gpus)


def _check_gpus_in_containers(programs: Programs, gpus: Gpus) -> Iterator[Finding]:
    program = programs.choose(needs_apptainer=False)
    if gpus.vendor != "NVIDIA" or not isinstance(program, Program):
        return
    if program.name == "podman":
        specs = "".join(_cdi_specs())
        if missing := [device for device in gpus.devices.values() if device not in specs]:
            yield warning(
                "gpus",
                f"podman cannot give a container {missing[0]}, which no CDI specification names",
                "with NVIDIA Container Toolkit 1.15 or later, run sudo nvidia-ctk cdi generate "
                "--output=/etc/cdi/nvidia.yaml",
            )
    elif program.name == "docker" and not shutil.which("nvidia-ctk"):
        yield warning(
            "gpus",
            "Docker cannot give GPUs to a container without the NVIDIA Container Toolkit",
            "install nvidia-container-toolkit, and restart the Docker daemon",
        )


def _cdi_specs() -> Iterator[str]:
    for directory in _CDI_DIRECTORIES:
        for path in (*glob.glob(f"{directory}/*.yaml"), *glob.glob(f"{directory}/*.json")):
            with open(path, errors="replace") as file:
                yield file.read()
