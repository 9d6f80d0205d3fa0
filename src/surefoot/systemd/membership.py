"""Find which systemd unit a process is in, from the path of its cgroup."""

import os
import re
from typing import NamedTuple

from surefoot.systemd import is_booted, manager

_UNIT = r"(?:/[^/]+\.slice)*/([^/]+\.(?:service|scope))"
_PATH = re.compile(rf"(?:(?:/[^/]+\.slice)*/user@(\d+)\.service)?{_UNIT}(/.*)?")
_SESSION = re.compile(r"/user\.slice/user-(\d+)\.slice/session-[^/]+\.scope(/.*)?")


class Membership(NamedTuple):
    """Where a process is in systemd's tree of units."""

    path: str
    """The process's cgroup."""
    unit: str
    is_in_subgroup: bool
    """Whether the cgroup is one that some program, such as Slurm, has created inside the unit."""
    manager_uid: int | None
    """The user whose service manager runs the unit, or None for the system's manager."""
    session_uid: int | None
    """The user who logged in, if the unit is a login session."""
    is_cgroup_v2: bool

    @classmethod
    def of(cls, pid: int) -> "Membership | None":
        """Return None if there is no systemd, or if the process is gone or in no unit."""
        if not is_booted():
            return None
        try:
            with open(f"/proc/{pid}/cgroup", errors="replace") as file:
                return cls.parse(file.read())
        except OSError:
            return None

    @classmethod
    def own(cls) -> "Membership | None":
        return cls.of(os.getpid())

    @classmethod
    def parse(cls, text: str) -> "Membership | None":
        paths = dict(line.split(":", 2)[1:] for line in text.splitlines())
        path = paths.get("name=systemd", paths.get("", ""))
        if not (found := _PATH.fullmatch(path)):
            return None
        session = _SESSION.fullmatch(path)
        return cls(
            path,
            found[2],
            is_in_subgroup=found[3] is not None,
            manager_uid=int(found[1]) if found[1] else None,
            session_uid=int(session[1]) if session else None,
            is_cgroup_v2="name=systemd" not in paths,
        )

    def properties(self, *names: str) -> dict[str, str]:
        return manager.properties(self.unit, *names, as_user=self.manager_uid is not None)
