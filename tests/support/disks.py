"""A real ext4 or XFS disk on a loop device, in a small machine whose power a test can cut.

The machine is a mount namespace and a PID namespace. Its first process waits on a pipe from the
test. When that pipe closes, even because the test was killed, the kernel ends every process of the
machine, unmounts the disk and frees the loop device.
"""

import errno
import fcntl
import os
import shlex
import signal
import struct
import subprocess
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from surefoot.protocol.states import Action
from tests.support.harness import Surefoot, until
from tests.support.needs import need, need_program

FILE_SYSTEMS = ("ext4", "xfs")
_PACKAGES = {"ext4": "e2fsprogs", "xfs": "xfsprogs"}

_LOOP_CTL_GET_FREE, _LOOP_CONFIGURE, _LO_FLAGS_AUTOCLEAR = 0x4C82, 0x4C0A, 4
_FS_IOC_SHUTDOWN, _SHUTDOWN_WRITES_JOURNAL, _SHUTDOWN_WRITES_NOTHING = 0x8004587D, 1, 2
_FS_IOC_FIEMAP, _FIEMAP_FLAG_SYNC, _FIEMAP_EXTENT_SHARED = 0xC020660B, 1, 0x2000

# As the first process of its namespace, bash also reaps the orphans.
_BOOT_SCRIPT = """
    mount -t "$1" "$2" mount
    mount --bind boot_id /proc/sys/kernel/random/boot_id
    mkdir -p mount/files
    echo ready
    read -r
"""


class Disk:
    """An empty file system, with its image in the new directory `folder`. XFS needs 300 MiB.

    `path` is a directory on the disk. The test reads and writes there as anywhere else, and so does
    a command that is run with `prefix` in front. For the test, `path` is a symlink into the
    machine, so do not call `resolve` on it. Signals that are sent to such a command reach only
    its `nsenter`: use `processes` to find the command itself.
    """

    def __init__(self, folder, file_system, size_bytes=512 << 20):
        need(os.geteuid() == 0, "needs root, to mount a loop device")
        need(os.access("/dev/loop-control", os.W_OK), "needs loop devices: modprobe loop")
        need_program(f"mkfs.{file_system}", _PACKAGES[file_system])
        need_program("unshare", "util-linux")
        self.file_system = file_system
        self.path = folder / "mount/files"
        self._folder = folder
        self._machine = None
        # This link follows the machine from boot to boot, so `path` and `prefix` stay valid.
        self._init = folder / "init"
        namespaces = shlex.join([f"--mount={self._init}/ns/mnt", f"--pid={self._init}/ns/pid"])
        enter = f'exec nsenter {namespaces} --wdns="$(readlink /proc/$$/cwd)" "$@"'
        self.prefix = ["sh", "-c", enter, "sh"]

        self.path.parent.mkdir(parents=True)
        # Inside the machine, the mount hides this link and puts the real directory in its place.
        self.path.symlink_to(f"{self._init}/root{self.path}")
        with (folder / "image").open("xb+") as image:
            image.truncate(size_bytes)
            subprocess.run([f"mkfs.{file_system}", "-q", image.name], check=True)
            self._device = _attach_loop_device(image)
            os.unlink(image.name)  # Its space is then freed with the device, however the test ends.
        try:
            self.power_on()
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def power_on(self):
        """Boot the machine with a new boot id. Mounting the disk replays its journal."""
        assert not self._machine, "the power is already on"
        (self._folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        unshare = ["unshare", "--pid", "--kill-child", "--mount-proc"]
        self._machine = subprocess.Popen(
            [*unshare, "bash", "-ec", _BOOT_SCRIPT, "bash", self.file_system, self._device.name],
            cwd=self._folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        said = self._machine.stdout.readline()
        assert said == "ready\n", f"cannot mount the {self.file_system} disk: {said}"
        (init,) = psutil.Process(self._machine.pid).children()
        self._init.symlink_to(f"/proc/{init.pid}")

    def cut_power(self, journal_is_written=False):
        """End every process of the machine, and lose all that has not reached the disk.

        A file system writes its journal every few seconds, and file data much later. With
        `journal_is_written` the cut comes between the two: new names survive without their bytes.
        """
        # This descriptor keeps the disk mounted after the machine ends. An unmount would sync it.
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if os.fstat(descriptor).st_dev != os.fstat(self._device.fileno()).st_rdev:
                raise RuntimeError(f"refusing to shut down {self.path}: it is not on our own disk")
            self._kill_processes()
            how = _SHUTDOWN_WRITES_JOURNAL if journal_is_written else _SHUTDOWN_WRITES_NOTHING
            fcntl.ioctl(descriptor, _FS_IOC_SHUTDOWN, struct.pack("I", how))
        finally:
            os.close(descriptor)
        self._end_machine()
        until(self._is_unmounted)  # It never is, if the test still has a file open there.

    def sync(self):
        subprocess.run(["sync", "--file-system", self.path], check=True)

    def processes(self):
        """List the machine's processes, by the pids that they have inside it."""
        namespace, found = os.readlink(self._init / "ns/pid"), {}
        for process in psutil.process_iter():
            with suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/ns/pid") == namespace:
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    pids = status.partition("NSpid:")[2].partition("\n")[0].split()
                    found[int(pids[-1])] = process
        return found

    def close(self):
        with self._device:
            self._end_machine()

    def _kill_processes(self):
        """Return once no process can run again, so that none of them sees the disk fail.

        This does not wait for them to end, because a sync that is under way would then complete.
        """
        proc = os.open(self._init / "root/proc", os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._machine.stdin.close()
            while not all(
                _is_killed(f"/proc/self/fd/{proc}/{pid}")
                for pid in os.listdir(proc)
                if pid.isdigit() and pid != "1"
            ):
                time.sleep(0.0005)
        finally:
            os.close(proc)

    def _end_machine(self):
        self._init.unlink(missing_ok=True)
        if self._machine:
            self._machine.stdin.close()
            self._machine.wait(60)
            self._machine.stdout.close()
            self._machine = None

    def _is_unmounted(self):
        try:
            os.close(os.open(self._device.name, os.O_RDONLY | os.O_EXCL))
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True


def _is_killed(folder_in_proc):
    try:
        status = Path(folder_in_proc, "status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True
    pending_signals = int(status.partition("ShdPnd:")[2].split()[0], 16)
    return bool(pending_signals & 1 << (signal.SIGKILL - 1))


def _attach_loop_device(image):
    """Return an open loop device, which the kernel frees once it is closed and unmounted.

    It is kept across boots, so that files keep their device number as they do on a real disk.
    """
    loop_config = struct.pack("I56xI240x", image.fileno(), _LO_FLAGS_AUTOCLEAR)
    with open("/dev/loop-control", "rb", buffering=0) as control:
        while True:
            with ExitStack() as stack:
                name = f"/dev/loop{fcntl.ioctl(control, _LOOP_CTL_GET_FREE)}"
                device = stack.enter_context(open(name, "rb+", buffering=0))
                try:
                    fcntl.ioctl(device, _LOOP_CONFIGURE, loop_config)
                except OSError as error:
                    if error.errno != errno.EBUSY:
                        raise
                    continue  # Another process took this device first.
                stack.pop_all()
                return device


def shared_extents(path):
    """List the parts of the disk that a file shares with reflinks, as (start, length) in bytes."""
    header, extent, most = struct.Struct("QQIII4x"), struct.Struct("QQQ16xI12x"), 4096
    request = bytearray(header.pack(0, 2**63, _FIEMAP_FLAG_SYNC, 0, most))
    request += bytes(extent.size * most)
    with open(path, "rb") as file:
        fcntl.ioctl(file, _FS_IOC_FIEMAP, request)
    count = header.unpack_from(request)[3]
    extents = extent.iter_unpack(request[header.size : header.size + count * extent.size])
    return [(start, length) for _, start, length, flags in extents if flags & _FIEMAP_EXTENT_SHARED]


class SurefootOnDisk(Surefoot):
    """The `sf` fixture, with its home and its project on a disk, and its commands run there."""

    def __init__(self, disk):
        super().__init__(disk.path)
        self.disk = disk
        self.prefix = disk.prefix
        disk.sync()

    def server_pid(self):
        return self.disk.processes()[super().server_pid()].pid

    def close(self):
        """Audit, and read the server's log. Closing the disk then ends every process."""
        try:
            if self.client.server().running:
                for batch in self.client.batches(0):
                    self.client.control(Action.CANCEL, batch.address)
                    self.client.wait(batch.address, 15)
                assert not self.audit_at_end or self.client.audit().problems == []
            log = self.home / "server.log"
            assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()
        finally:
            for process in self._spawned:
                with process:
                    process.kill()
