"""podman and apptainer with one busybox image, and namespaces of their own."""

import os
import shutil
import subprocess

from tests.support.namespaces import MOUNT_OWN_CGROUPS, Cgroups
from tests.support.needs import need_root
from tests.support.services import INSTALLED, program

TAG = "localhost/busybox:test"
_INSIDE = f"""
    ip link set lo up
    {MOUNT_OWN_CGROUPS}
    for folder in /run /dev/shm /var/lib; do mount -t tmpfs tmpfs $folder; done
    echo ready; read -r _
"""


class Runtimes:
    def __init__(self, folder):
        need_root()
        for name in ("podman", "runc", "apptainer", "docker", "busybox", "ip"):
            program(name)
        self.folder = folder
        self.sif = folder / "busybox.sif"
        self._cgroups = Cgroups("runtimes")
        join = self._cgroups.join
        unshare = ["unshare", "--net", "--cgroup", "--mount", "sh", "-ec", _INSIDE]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(["sh", "-ec", f'{join}exec "$@"', "sh", *unshare], **pipes)
        assert self._holder.stdout.readline() == b"ready\n"
        enter = (
            f'{shutil.which("nsenter")} -t {self._holder.pid} --net --cgroup --mount --wdns="$PWD"'
        )
        self.prefix = ["/bin/sh", "-ec", f'{join}exec {enter} "$@"', "sh"]
        self.on_this_network = [word.replace(" --net", "") for word in self.prefix]
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver="overlay"\ngraphroot="{folder}/graph"\nrunroot="/run/graph"\n'
        )
        (folder / "containers.conf").write_text(
            '[containers]\nnetns="none"\n[engine]\nruntime="runc"\ncgroup_manager="cgroupfs"\nevents_logger="none"\n'
        )
        self.env = {
            "HOME": str(folder),
            "SUREFOOT_CONTAINER_RUNTIME": "",
            "DOCKER_HOST": f"unix://{folder}/d.sock",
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

    def build(self, version, tag, sif, *changes):
        (self._rootfs / "version").write_text(version)
        self.run("tar", "-C", self._rootfs, "-cf", self.folder / "rootfs.tar", ".")
        flags = (f"--change={each}" for each in changes)
        self.run("podman", "import", "-q", *flags, self.folder / "rootfs.tar", tag)
        if sif:
            self.run("apptainer", "-q", "build", "--force", sif, self._rootfs)

    def run(self, *command):
        env = os.environ | self.env | {"PATH": f"{os.environ['PATH']}:{INSTALLED}"}
        return subprocess.check_output([*self.prefix, *command], env=env, text=True)

    def close(self):
        self.run("podman", "rm", "--all", "--force", "--time=0")
        self._holder.communicate(b"\n")
        self._cgroups.close()
