"""Check how the server's own node enforces the limits of its jobs."""

import os
from collections.abc import Iterator

from surefoot.node.keeper import cgroups
from surefoot.protocol.checks import Finding, ok
from surefoot.server.checks.subject import Subject


def check_memory(subject: Subject) -> Iterator[Finding]:
    if subject.server is None:
        parent = cgroups.usable_parent({os.getpid()}) if subject.config.local.cgroups else None
    elif subject.node and subject.node.keeper:
        parent = subject.node.keeper.cgroup_parent
    else:
        return
    if parent:
        yield ok("memory", f"limits are enforced by cgroup v{parent[1]}")
    else:
        yield ok("memory", "limits are enforced by watching each job's processes")
