"""Recognize, in a failed job's stderr, the errors that come from what a container can see."""

import re
from collections.abc import Sequence

from surefoot.spec.containers import StepMount
from surefoot.spec.paths import is_within
from surefoot.spec.text import quoted

_ABSOLUTE_PATH = re.compile(r"""(?<![^\s'"\u2018`=(])/[^\s'"\u2019`:,)]+""")
_MISSING = re.compile(r"no such file|nonexistent directory|directory nonexistent", re.IGNORECASE)
_SHM_IS_FULL = re.compile(
    r"/dev/shm.*No space left|No space left.*/dev/shm|(insufficient|out of) shared memory"
)
# These are the image's own, so a mount would not be the remedy.
_OF_THE_IMAGE = ("/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr")


def hints(stderr_end: str, mounts: Sequence[StepMount]) -> list[str]:
    lines = []
    if path := _unmounted_path(stderr_end, mounts):
        lines.append(
            "a container sees only the job's directory, its inputs, its mounts and the node's "
            f"shared directories. If {quoted(path, 200)} is on the node, declare it as an input, "
            "or add its directory to mounts (--mount)"
        )
    if "Read-only file system" in stderr_end:
        lines.append(
            "in a container, inputs and shared directories are read-only, and so is a mount unless "
            "it ends in :rw, as in --mount /data:rw"
        )
    if _SHM_IS_FULL.search(stderr_end):
        lines.append(
            "the container's /dev/shm seems to be full. Under podman and Docker it has 64M, unless "
            "shm_size (--shm-size) gives it more"
        )
    return lines


def _unmounted_path(stderr_end: str, mounts: Sequence[StepMount]) -> str | None:
    visible = (*_OF_THE_IMAGE, *(mount.target for mount in mounts))
    for line in filter(_MISSING.search, reversed(stderr_end.splitlines())):
        # A message often starts with the name of the program, so skip that and take the last path.
        for path in _ABSOLUTE_PATH.findall(line.partition(": ")[2])[-1:]:
            if not any(is_within(path, each) for each in visible):
                return str(path)
    return None
