"""Warn a user who chose GPUs in the shell, but submits jobs that ask for none."""

import re
from collections.abc import Iterable, Iterator

from surefoot.spec import allocations
from surefoot.spec.batch import Context, StepSpec


def gpu_warnings(steps: Iterable[StepSpec], context: Context) -> Iterator[str]:
    # Inside a job or an allocation, it was not the user who set the variable.
    environment = allocations.outside_its_allocation(context.environment)
    if "SUREFOOT_JOB" in environment or any(step.settings.gpus for step in steps):
        return
    for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        if re.match(r"\s*(\d|GPU-|MIG-)", environment.get(name, "")):
            yield (
                f"{name} is set in this shell, but the jobs ask for no GPU, so a node that hands "
                "out GPUs gives them none. To use one, set gpus: 1 (--gpus 1)."
            )
            return
