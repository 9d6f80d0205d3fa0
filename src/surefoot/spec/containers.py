"""Parse and validate the step keys that shape a container: `mounts` and `entrypoint`."""

import os
import posixpath
import shlex
from collections import Counter
from collections.abc import Sequence

import msgspec

from surefoot.errors import BadInput
from surefoot.spec.text import printable, quoted

KEYS = ("mounts", "shm_size", "entrypoint")
"""The step keys that only a step with an image may set."""
MAX_MOUNTS = 100
Entrypoint = bool | tuple[str, ...]
"""The words to put before the command. True means the image's own entrypoint."""


class StepMount(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A path on the node that a step's containers can see. Both paths are absolute."""

    source: str
    target: str
    is_writable: bool = False

    def __str__(self) -> str:
        target = "" if self.target == self.source else f":{self.target}"
        return f"{self.source}{target}:{'rw' if self.is_writable else 'ro'}"


def parse_mount(text: str, root: str) -> StepMount:
    """Parse `SOURCE[:TARGET][:ro|rw]`. A relative source is resolved against `root`."""
    parts = text.split(":")
    mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "ro"
    if len(parts) > 2 or not all(parts):
        raise BadInput(
            f"{quoted(text, 200)} is not a valid mount. Write it like /data, /data:rw or "
            "/scratch:/work:rw."
        )
    source = _normalized(os.path.join(root, os.path.expanduser(parts[0])))
    if len(parts) == 2 and not parts[1].startswith("/"):
        raise BadInput(
            f"in the mount {quoted(text, 200)}, {quoted(parts[1], 200)} must be ro, rw, or an "
            "absolute path inside the container."
        )
    mount = StepMount(source, _normalized(parts[1]) if len(parts) == 2 else source, mode == "rw")
    check_mounts([mount])
    return mount


def _normalized(path: str) -> str:
    return "/" + posixpath.normpath(path).lstrip("/")  # normpath keeps two leading slashes.


def check_mounts(mounts: Sequence[StepMount]) -> None:
    if len(mounts) > MAX_MOUNTS:
        raise BadInput(f"there are {len(mounts):,} mounts; the limit is {MAX_MOUNTS}.")
    for mount in mounts:
        shown = quoted(str(mount), 200)
        if printable(str(mount)) != str(mount):
            raise BadInput(f"the mount {shown} contains a character that is not printable.")
        if any(path != _normalized(path) for path in (mount.source, mount.target)):
            raise BadInput(f'the paths in the mount {shown} must be absolute, with no "..".')
        if mount.target == "/":
            raise BadInput(
                f"the mount {shown} would hide the whole image. Give it a place inside the "
                f"container, like {mount.source}:/host."
            )
    for target, count in Counter(mount.target for mount in mounts).items():
        if count > 1:
            raise BadInput(f"{count} mounts are at {quoted(target, 200)} inside the container.")


def parse_entrypoint(text: str) -> Entrypoint:
    """Parse `true`, `false`, or a command line, which is split into words as a shell would."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return tuple(shlex.split(text)) or False
    except ValueError:
        raise BadInput(
            f"the entrypoint {quoted(text, 200)} ends inside quotes or after a backslash."
        ) from None
