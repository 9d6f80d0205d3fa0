"""podman and apptainer with one busybox image, no registry, and namespaces of their own.

A child of this process's cgroup becomes the root of a cgroup namespace, so that whatever a runtime
makes stays below our limits and is removed afterwards.
"""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.support.harness import until
from tests.support.needs import need_root
from tests.support.services import INSTALLED, program

TAG = "localhost/busybox:test"
_INSIDE = """
    ip link set lo up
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
    for folder in /run /dev/shm /var/lib; do mount -t tmpfs tmpfs $folder; done
    echo ready; read -r _
"""


def _own_cgroups():
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        parent = Path(
            "/sys/fs/cgroup", controllers.removeprefix("name=") or "unified", path.lstrip("/")
        )
        (child := parent / f"surefoot-test-{os.getpid()}").mkdir()
        for name in ("cpuset.cpus", "cpuset.mems") if controllers == "cpuset" else ():
            (child / name).write_text((parent / name).read_text())
        yield child


class Runtimes:
    def __init__(self, folder):
        need_root()
        for name in ("podman", "runc", "apptainer", "docker", "busybox", "ip"):
            program(name)
        self.folder = folder
        self.sif = folder / "busybox.sif"
        self._cgroups = list(_own_cgroups())
        join = "".join(f"echo $$ > {each}/cgroup.procs; " for each in self._cgroups)
        unshare = ["unshare", "--net", "--cgroup", "--mount", "sh", "-ec", _INSIDE]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(["sh", "-ec", f'{join}exec "$@"', "sh", *unshare], **pipes)
        assert self._holder.stdout.readline() == b"ready\n"
        enter = (
            f'{shutil.which("nsenter")} -t {self._holder.pid} --net --cgroup --mount --wdns="$PWD"'
        )
        self.prefix = ["/bin/sh", "-ec", f'{join}exec {enter} "$@"', "sh"]
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver="overlay"\ngraphroot="{folder}/graph"\nrunroot="/run/graph"\n'
        )
        (folder / "containers.conf").write_text(
            '[containers]\nnetns="none"\n[engine]\nruntime="runc"\ncgroup_manager="cgroupfs"\nevents_logger="none"\n'
        )
        self.env = {
            "HOME": str(folder),
            "APPTAINER_CONFIGDIR": str(folder / "apptainer"),
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
        }
        self._rootfs = rootfs = folder / "rootfs"
        for name in ("bin", "dev", "proc", "sys", "tmp", "var/tmp", "etc"):
            (rootfs / name).mkdir(parents=True)
        busybox = shutil.copy(program("busybox"), rootfs / "bin")
        for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {
            "busybox"
        }:
            (rootfs / "bin" / name).symlink_to("busybox")
        (rootfs / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
        (rootfs / "etc/group").write_text("root:x:0:\n")
        self.build("first", TAG, self.sif)

    def build(self, version, tag, sif):
        (self._rootfs / "version").write_text(version)
        self.run("tar", "-C", self._rootfs, "-cf", self.folder / "rootfs.tar", ".")
        self.run("podman", "import", "-q", self.folder / "rootfs.tar", tag)
        self.run("apptainer", "-q", "build", "--force", sif, self._rootfs)

    def run(self, *command):
        env = os.environ | self.env | {"PATH": f"{os.environ['PATH']}:{INSTALLED}"}
        return subprocess.check_output([*self.prefix, *command], env=env, text=True)

    def close(self):
        self.run("podman", "rm", "--all", "--force", "--time=0")
        self._holder.communicate(b"\n")
        for cgroup in self._cgroups:
            until(lambda cgroup=cgroup: _removed(cgroup))


def _removed(cgroup):
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)
    return not cgroup.exists()
