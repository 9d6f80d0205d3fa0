"""Namespaces in which services run. A shell is their first process, and all ends with it.

With `own_cgroups`, a child of this process's cgroup becomes the root of a cgroup namespace, so that
whatever a runtime makes stays below our limits and is removed afterwards.
"""

import os
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.support.harness import until
from tests.support.needs import need_root
from tests.support.services import program

MOUNT_OWN_CGROUPS = """
    umount -R /sys/fs/cgroup
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
      name=${controllers#name=}; folder=/sys/fs/cgroup/${name:-unified}; mkdir "$folder"
      case $controllers in
        '') mount -t cgroup2 none "$folder" ;;
        name=*) mount -t cgroup -o "none,$controllers" none "$folder" ;;
        *) mount -t cgroup -o "$controllers" none "$folder" ;;
      esac
    done </proc/self/cgroup
"""


class Cgroups:
    def __init__(self, name):
        self._folders = []
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            hierarchy = controllers.removeprefix("name=") or "unified"
            parent = Path("/sys/fs/cgroup", hierarchy, path.lstrip("/"))
            (child := parent / f"surefoot-{name}-{os.getpid()}").mkdir()
            if controllers == "cpuset":
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (child / setting).write_text((parent / setting).read_text())
            self._folders.append(child)
        self.join = "".join(f"echo $$ > {each}/cgroup.procs; " for each in self._folders)

    def close(self):
        for top in self._folders:
            until(lambda top=top: _removed(top))


def _removed(cgroup):
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)
    return not cgroup.exists()


class Namespaces:
    def __init__(self, folder, env, own_cgroups=False):
        need_root()
        program("ip")
        self.folder = folder
        self._cgroups = Cgroups("rig") if own_cgroups else None
        kinds = ["--net", "--pid", "--ipc", "--uts", "--mount-proc"]
        if own_cgroups:
            kinds.append("--cgroup")
        join = self._cgroups.join if self._cgroups else ""
        self._holder = subprocess.Popen(
            [
                "sh",
                "-ec",
                f'{join}exec "$@"',
                "sh",
                "unshare",
                *kinds,
                "--kill-child",
                "bash",
                "-s",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=folder,
            env=env,
            text=True,
        )
        self.sh(
            "ip link set lo up; hostname localhost\n"
            "echo 'nameserver 127.0.0.1' > resolv.conf; mount --bind resolv.conf /etc/resolv.conf"
            + MOUNT_OWN_CGROUPS.rstrip()
            * own_cgroups
        )
        pid = self._holder.pid
        (first,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        self.on_network = ["nsenter", "-t", first, "--net", "--uts"]
        self.inside = [
            "sh",
            "-c",
            f'exec nsenter -t {first} -n -u -i -m -p --wdns="$PWD" "$@"',
            "sh",
        ]

    def sh(self, script, check=True):
        self._holder.stdin.write(f"(set -e\n{script}\n) >said 2>&1 </dev/null; echo $?\n")
        self._holder.stdin.flush()
        code, said = int(self._holder.stdout.readline()), (self.folder / "said").read_text()
        assert not (check and code), f"{script}\n{said}"
        return None if code else said

    def run(self, *argv, check=True):
        """Return what it printed, or None if it failed."""
        return self.sh(shlex.join(map(str, argv)), check)

    def start(self, name, *argv):
        """Return its pid, as the namespace knows it."""
        return int(self.sh(f"{shlex.join(map(str, argv))} >{name}.log 2>&1 & echo $!"))

    def close(self):
        self._holder.communicate("exit\n")
        if self._cgroups:
            self._cgroups.close()
