"""Other hosts that see the same files, as login nodes with one home directory do."""

import copy
import subprocess
import uuid

import psutil

from tests.support.harness import is_alive, until
from tests.support.needs import need_root

_BOOT = """
hostname "$1"
mount --bind "$2" /proc/sys/kernel/random/boot_id
eval "$3"
echo up
while :; do sleep 1000 & wait; done
"""


class Host:
    """A host with its own name, boot id and processes. `sf` runs commands on it.

    `setup` is shell text that runs as the host boots. It can mount a file system for this host.
    """

    def __init__(self, sf, name, setup=""):
        need_root()
        (boot_id := sf.root / f"{name}.boot").write_text(f"{uuid.uuid4()}\n")
        unshare = ["unshare", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._process = subprocess.Popen(
            [*unshare, "sh", "-ec", _BOOT, "-", name, boot_id, setup], stdout=subprocess.PIPE
        )
        assert self._process.stdout.readline() == b"up\n"
        (self._init,) = psutil.Process(self._process.pid).children()
        self.sf = copy.copy(sf)
        self.sf.env = dict(sf.env)
        enter = ["nsenter", f"--target={self._init.pid}", "--uts", "--pid", "--mount"]
        self.sf.prefix = [*enter, f"--wdns={sf.work}"]

    def processes(self, word):
        """The host's processes that have this word in their command line."""
        return [each for each in self._init.children() if word in " ".join(_command_of(each))]

    def power_off(self):
        """Kill every process at once, as a crash does, and as Slurm does at the end of a job."""
        with self._process:
            self._process.kill()
        until(lambda: not is_alive(self._init.pid))


def _command_of(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []
