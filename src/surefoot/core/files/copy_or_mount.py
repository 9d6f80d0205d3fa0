"""Decide which of a job's inputs are too large to copy into its directory."""

from collections.abc import Sequence

from surefoot.protocol.states import Placement
from surefoot.spec.files import File, Stage, too_large_to_copy
from surefoot.spec.limits import MAX_MOUNTS_PER_JOB


def placements(
    inputs: Sequence[tuple[Sequence[File], Stage | None]], max_copy_bytes: int, may_link: bool
) -> dict[str, Placement]:
    """Return the placement of each file that has a `stage` setting or is too large to copy.

    Each entry of `inputs` has all the files of one declared path or pattern, and its `stage`
    setting. If a file is in two inputs, a copy wins over a link, and either wins over a mount.
    """
    stated: dict[str, Placement] = {}
    large: dict[str, int] = {}
    for files, stage in inputs:
        if stage:
            for file in files:
                if stated.get(file.path) is not Placement.COPY:
                    stated[file.path] = Placement(stage)
        else:
            large |= {file.path: file.size for file in too_large_to_copy(files, max_copy_bytes)}
    largest = sorted(large, key=large.__getitem__, reverse=True)[:MAX_MOUNTS_PER_JOB]
    return dict.fromkeys(largest, Placement.MOUNT_OR_LINK if may_link else Placement.MOUNT) | stated
