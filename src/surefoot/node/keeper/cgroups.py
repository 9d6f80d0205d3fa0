"""Create cgroups for jobs, in version 1 or 2, and limit their memory.

Every new cgroup is created below the cgroup that the keeper is in.
"""

import os
from contextlib import suppress
from typing import Self

from surefoot.node.keeper.linux import read_proc

_OWN_LEAF = "surefoot-self"


def own_group(controller: str, pid: int | None = None) -> tuple[str, str, int] | None:
    """Return the mount point, the folder below it that a process is in, and the cgroup version."""
    lines = os.fsdecode(read_proc(f"{pid or 'self'}/cgroup")).splitlines()
    entries = (line.split(":", 2) for line in lines)
    paths = {name: path for _, names, path in entries for name in names.split(",")}
    version = 1 if controller in paths else 2
    path = paths.get(controller, paths.get(""))
    for line in reversed(os.fsdecode(read_proc("self/mountinfo")).splitlines()):
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        wanted = kind == "cgroup" and controller in options.split(",")
        if path is not None and (wanted if version == 1 else kind == "cgroup2"):
            root, point = mount.split(" ")[3:5]
            below = os.path.relpath(path, root)
            if not below.startswith(".."):
                return point, os.path.normpath(os.path.join(point, below)), version
    return None


def read_setting(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name)) as file:
            return file.read()
    except OSError:
        return ""


def _write(folder: str, name: str, value: object) -> None:
    with open(os.path.join(folder, name), "r+b", buffering=0) as file:
        file.write(str(value).encode())


def usable_parent(movable: set[int], pid: int | None = None) -> tuple[str, int] | None:
    """Return the folder in which memory cgroups can be created, and the cgroup version.

    This changes nothing, and returns None if there is no such folder. Version 2 gives controllers
    only to the children of a cgroup that holds no process. So version 2 can be used only if every
    process in our cgroup is in `movable`, and can therefore be moved into a leaf. With `pid`, look
    at that process's cgroup instead of ours.
    """
    own = own_group("memory", pid)
    if own is None:
        return None
    _, folder, version = own
    if os.path.basename(folder) == _OWN_LEAF:
        folder = os.path.dirname(folder)
    if not os.access(folder, os.W_OK):
        return None
    if version == 1 or "memory" in read_setting(folder, "cgroup.subtree_control").split():
        return folder, version
    delegated = "memory" in read_setting(folder, "cgroup.controllers").split()
    return (folder, version) if delegated and set(_members(folder)) <= movable else None


def _members(folder: str) -> list[int]:
    return [int(pid) for pid in read_setting(folder, "cgroup.procs").split() if pid != "0"]


def prepare_parent(movable: set[int], pid: int | None = None) -> tuple[str, int] | None:
    found = usable_parent(movable, pid)
    if found and found[1] == 2:
        folder = found[0]
        try:
            if "memory" not in read_setting(folder, "cgroup.subtree_control").split():
                os.makedirs(leaf := os.path.join(folder, _OWN_LEAF), exist_ok=True)
                for member in _members(folder):
                    _write(leaf, "cgroup.procs", member)
                _write(folder, "cgroup.subtree_control", "+memory")
        except OSError:
            return None
    return found


def enable(folder: str, controller: str) -> bool:
    """Give a controller to the children of a version 2 cgroup. Return whether that worked."""
    with suppress(OSError):
        _write(folder, "cgroup.subtree_control", f"+{controller}")
    return controller in read_setting(folder, "cgroup.subtree_control").split()


def group_name(node: str, attempt: int) -> str:
    return f"surefoot-{node}-{attempt}"


class Cgroup:
    """The cgroup of one attempt."""

    def __init__(self, folder: str, version: int) -> None:
        self.folder = folder
        self.version = version

    @classmethod
    def left_by(cls, parent: tuple[str, int], node: str) -> list[Self]:
        names = os.listdir(parent[0]) if os.path.isdir(parent[0]) else []
        ours = (name for name in names if name.startswith(f"surefoot-{node}-"))
        return [cls(os.path.join(parent[0], name), parent[1]) for name in ours]

    def write(self, name: str, value: object) -> None:
        _write(self.folder, name, value)

    def join(self) -> None:
        # In version 1, moving a single thread avoids a global lock.
        self.write("tasks" if self.version == 1 else "cgroup.procs", 0)

    def members(self) -> list[int]:
        return _members(self.folder)

    def remove(self) -> None:
        with suppress(OSError):
            os.rmdir(self.folder)


class MemoryGroup(Cgroup):
    """A memory cgroup, which limits its processes and counts their out-of-memory kills."""

    @classmethod
    def create(
        cls, parent: tuple[str, int], node: str, attempt: int, limit_bytes: int
    ) -> "MemoryGroup | None":
        group = cls(os.path.join(parent[0], group_name(node, attempt)), parent[1])
        limit, swap, swap_limit = (
            ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", limit_bytes)
            if group.version == 1
            else ("memory.max", "memory.swap.max", 0)
        )
        try:
            os.mkdir(group.folder)
            _write(group.folder, limit, limit_bytes)
        except OSError:
            group.remove()
            return None
        with suppress(OSError):  # The kernel may not account for swap.
            _write(group.folder, swap, swap_limit)
        if group.version == 1:
            # A parent may have disabled the OOM killer, which would freeze jobs at their limit.
            with suppress(OSError):
                _write(group.folder, "memory.oom_control", 0)
        return group

    def oom_kills(self) -> int:
        name = "memory.oom_control" if self.version == 1 else "memory.events"
        counters = dict(line.split() for line in read_setting(self.folder, name).splitlines())
        return int(counters.get("oom_kill", 0))


class CgroupLimits:
    """Watches for out-of-memory kills in the cgroup that an engine has put this node in.

    The limit of that cgroup can kill a job that has no cgroup of its own.
    """

    def __init__(self) -> None:
        own = own_group("memory")
        self._group = own and MemoryGroup(own[1], own[2])
        self._explained = self._group.oom_kills() if self._group else 0

    def take_unexplained_kill(self) -> bool:
        """Return whether there is an out-of-memory kill that no attempt has been blamed for.

        Each kill is returned only once.
        """
        is_new = bool(self._group and self._group.oom_kills() > self._explained)
        self._explained += is_new
        return is_new
