"""Tell the user when large files will be copied because the nodes do not share a file system."""

import os
import re
from collections.abc import Callable, Collection, Iterable

from surefoot.spec.files import File
from surefoot.spec.limits import MAX_COPIED_BYTES
from surefoot.spec.text import counted, printable, quoted
from surefoot.spec.units import format_bytes
from surefoot.storage.local.file_systems import is_network_type

_ANNOUNCED_BYTES = 64 << 20
_MOUNT_TABLE = "/proc/self/mounts"


def large_copy_warnings(
    inputs: Iterable[File],
    uploads: Collection[str],
    root: str,
    missing: Callable[[list[str]], list[str]],
) -> list[str]:
    """Announce the upload of large inputs. `missing` selects the digests that the store lacks."""
    large = {f.digest: f for f in inputs if f.size > MAX_COPIED_BYTES and f.digest in uploads}
    if sum(file.size for file in large.values()) < _ANNOUNCED_BYTES:
        return []
    new = [large[digest] for digest in missing([*large])]
    if (size := sum(file.size for file in new)) < _ANNOUNCED_BYTES:
        return []
    largest = max(new, key=lambda file: file.size)
    return [
        f"{format_bytes(size)} of large inputs ({counted(len(new), 'file')}, such as "
        f"{quoted(largest.path, 300)}) will be copied into the server's store, and from there to "
        f"the nodes. If all the nodes can see {quoted(root, 300)}, avoid the copies by naming it "
        "under shared in each pool's file, or with agent --shared."
    ]


def nothing_shared_warning(pool: str, directory: str) -> str:
    """Explain what a pool with no `shared` costs, and suggest this machine's network mounts."""
    mounts = _network_mounts()
    found = ", ".join(f"{printable(path)} ({kind})" for path, kind in mounts.items())
    question = (
        f"This machine has the network file systems {found}. If the nodes have them too"
        if mounts
        else "If the nodes can see your files at the same paths"
    )
    example = ", ".join(quoted(path, 300) for path in mounts or [directory])
    return (
        f"pool {pool} has no shared directories, so large inputs are copied into the server's "
        f"store, which is in your Surefoot home by default. {question}, add this to the pool's "
        f"file: shared: [{example}]"
    )


def _network_mounts() -> dict[str, str]:
    """Return the type of each network file system that is mounted here, by its mount point."""
    try:
        with open(_MOUNT_TABLE, "rb") as file:
            rows = [os.fsdecode(line).split(" ") for line in file]
    except OSError:
        return {}
    return {
        re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path): kind
        for _, path, kind, *_ in rows
        if is_network_type(kind)
    }
