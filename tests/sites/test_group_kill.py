"""A node in a cgroup that is set up as Kubernetes sets up a container's on cgroup v2."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import SUREFOOT, is_alive, until

POD = Path("/sys/fs/cgroup/pod")
# A container sees only its own cgroup, which is read-only, and cannot reach systemd.
CONTAINER = f"""
    echo $$ > {POD}/cgroup.procs
    exec unshare --cgroup --mount sh -ec '
        umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
        mount -o remount,bind,ro /sys/fs/cgroup; mount -t tmpfs none /run
        exec "$@"' sh "$@"
"""


@pytest.mark.slow
def test_a_greedy_job_ends_alone_where_the_kernel_would_kill_the_whole_node(log_in):
    root = log_in("root", local="cpus: 0")
    POD.mkdir()
    (POD / "memory.max").write_text(str((200 + 128) << 20))
    (POD / "memory.oom.group").write_text("1")
    pool = {"name": "pods", "engine": "local", "node": {"cpus": 2, "memory": "200M"}}
    root.write("container", CONTAINER)
    agent = ["sh", "-e", str(root.work / "container"), SUREFOOT]
    root.write("pool.yaml", json.dumps(pool | {"agent": agent}))
    root("pool", "apply", "pool.yaml")
    _, neighbour = root.hold()

    root("run", "--shell", "tail /dev/zero; true", code=1)
    (attempt,) = root.job("last").attempts
    assert attempt.reason == "out_of_memory"
    assert "almost reached its memory limit of 328M" in " ".join(attempt.evidence)
    assert is_alive(neighbour)

    # The same program is not stopped if it is not a job, and then nothing in the cgroup survives.
    subprocess.run(["sh", "-c", f"echo $$ > {POD}/cgroup.procs; exec tail /dev/zero"])
    until(lambda: not is_alive(neighbour))
    root("pool", "delete", "--force", "pods")
    root("cancel", 1)
