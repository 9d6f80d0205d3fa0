"""A small tmpfs, which only the commands that are run with its `prefix` can see."""

import errno
import os
import shlex
import subprocess
from pathlib import Path

from tests.support.needs import need_namespaces


class SmallDisk:
    """The test reaches the disk at `path`. For commands with `prefix`, `emptied` is empty."""

    def __init__(self, mount_point, options, emptied=None):
        need_namespaces()
        mount_point.mkdir(exist_ok=True)
        script = f'mount -t tmpfs -o {options},mode=700 tmpfs "$0"; '
        if emptied:
            script += f"mount -t tmpfs tmpfs {shlex.quote(str(emptied))}; "
        script += "echo; exec cat"
        command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, mount_point]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"\n"
        pid = self._holder.pid
        self.path = Path(f"/proc/{pid}/root{mount_point}")
        self.prefix = ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()


def fill(folder, leaving_bytes=0):
    with (folder / "filler").open("ab", 0) as filler:
        try:
            while True:
                filler.write(bytes(1 << 16))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        filler.truncate(max(0, filler.tell() - leaving_bytes))


def free_megabytes(folder):
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize >> 20
