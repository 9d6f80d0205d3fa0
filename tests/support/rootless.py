"""Run a script as an ordinary user who has rootless podman, in namespaces that end with it."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.harness import user_environment
from tests.support.runtimes import TAG
from tests.support.services import program

USER, LAB_GROUP = 4242, 4343
_REPOSITORY = Path(__file__).parents[2]


def reveal(*paths):
    """Shell text that lets any user reach these directories, without changing any mode."""
    closed = {each for path in paths for each in path.parents if not each.stat().st_mode & 1}
    lines = [f"mkdir /run/{n}; mount --rbind {path} /run/{n}" for n, path in enumerate(paths)]
    lines += (
        f"mkdir -p {each}; mount -t tmpfs -o mode=755 tmpfs {each}" for each in sorted(closed)
    )
    lines += (f"mkdir -p {path}; mount --rbind /run/{n} {path}" for n, path in enumerate(paths))
    return "\n".join(lines)


def run_rootless(runtimes, folder, oci_runtime, script):
    """The user has the test image, and is also in `LAB_GROUP`. The script starts in its home."""
    program("newuidmap"), program(oci_runtime)
    (home := folder / "user").mkdir()
    os.chown(home, USER, USER)
    folder.chmod(0o755)
    (folder / "rootfs.tar").write_bytes((runtimes.folder / "rootfs.tar").read_bytes())
    (folder / "passwd").write_text(f"root:x:0:0::/:/bin/sh\nada:x:{USER}:{USER}::{home}:/bin/sh\n")
    (folder / "subuid").write_text("ada:200000:65536\n")
    cgroups = "disabled" if oci_runtime == "crun" else "enabled"
    (folder / "containers.conf").write_text(
        f'[containers]\nnetns="none"\ncgroups="{cgroups}"\n'
        f'[engine]\nruntime="{oci_runtime}"\ncgroup_manager="cgroupfs"\nevents_logger="none"\n'
    )
    (folder / "script").write_text(f"podman import -q {folder}/rootfs.tar {TAG} >&2\n{script}")
    as_root = f"""
        ip link set lo up
        ! mountpoint -q /sys/fs/cgroup/unified || umount /sys/fs/cgroup/unified  # crun refuses it.
        for place in /run /dev/shm /var/tmp; do mount -t tmpfs tmpfs $place; done
        {reveal(Path(sys.base_prefix), _REPOSITORY, folder)}
        mount --bind {folder}/passwd /etc/passwd
        for name in subuid subgid; do mount --bind {folder}/subuid /etc/$name; done
        install -d -o {USER} -m 700 /run/user/{USER}
        cd {home}
        setpriv --reuid {USER} --regid {USER} --groups {LAB_GROUP} sh -e {folder}/script
    """
    env = {
        "PATH": user_environment()["PATH"],
        "HOME": str(home),
        "USER": "ada",
        "XDG_RUNTIME_DIR": f"/run/user/{USER}",
        "SUREFOOT_HOME": "/var/tmp/surefoot",
        "CONTAINERS_CONF": str(folder / "containers.conf"),
        "STORAGE_DRIVER": "vfs",
        "DOCKER_HOST": f"unix:///run/user/{USER}/docker.sock",
    }
    unshare = ["unshare", "--net", "--pid", "--mount", "--mount-proc", "--fork", "--kill-child"]
    done = subprocess.run([*unshare, "sh", "-ec", as_root], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
