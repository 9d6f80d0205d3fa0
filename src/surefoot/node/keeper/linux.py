"""Find, mark and measure processes on Linux.

A job's processes carry two labels. One is a tag in the environment. The other is a *mark*: a unique
value of the soft RLIMIT_LOCKS, which the kernel has not enforced since 2.4.25. The mark is
inherited through fork, exec, setsid and `env -i`, and costs one system call to set or to read.
"""

import os
import resource
import time
import zlib
from contextlib import suppress

_RLIMIT_LOCKS = 10
_PR_SET_CHILD_SUBREAPER = 36
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT
# Within these limits the pid counter cannot have wrapped around, and probing each new pid is faster
# than listing all processes.
_MAX_PIDS_TO_PROBE = 256
_MAX_SECONDS_TO_PROBE = 0.25
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def become_subreaper() -> None:
    import ctypes

    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(
            ctypes.get_errno(),
            "cannot adopt the processes that jobs leave behind (PR_SET_CHILD_SUBREAPER)",
        )


def elapsed_clock() -> float:
    """Return a monotonic time in seconds that includes time when the machine was suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def boot_id() -> str:
    return read_proc("sys/kernel/random/boot_id").decode().strip()


def read_proc(path: str) -> bytes:
    """Read a file under /proc. Return no bytes if the process has gone or access is denied."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def can_mark() -> bool:
    return resource.getrlimit(_RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY


def node_mark(node: str) -> int:
    """Return the high half of the mark, which is the same for every process of a node."""
    return zlib.crc32(node.encode()) >> 2 | 1 << 30


def set_mark(mark: int) -> None:
    """Set the mark that this process's future children will inherit."""
    resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))


def mark_of(pid: int) -> int:
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except PermissionError:
        # In a container, root may lack CAP_SYS_RESOURCE, which it needs for another user's job.
        return _mark_in_proc(pid) if os.getuid() == 0 else 0
    except OSError:
        return 0


def _mark_in_proc(pid: int) -> int:
    words = read_proc(f"{pid}/limits").partition(b"Max file locks")[2].split(maxsplit=1)
    return int(words[0]) if words and words[0].isdigit() else 0


def variable_of(pid: int, name: bytes) -> bytes | None:
    _, found, rest = (b"\0" + read_proc(f"{pid}/environ")).partition(b"\0" + name + b"=")
    return rest.partition(b"\0")[0] if found else None


def real_user_of(pid: int) -> int | None:
    words = read_proc(f"{pid}/status").partition(b"\nUid:")[2].split(maxsplit=1)
    return int(words[0]) if words else None


def is_child(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, _PEEK)
    except ChildProcessError:
        return False
    return True


def is_alive(pid: int) -> bool:
    """Return whether a process is running. A zombie counts only if it still has live threads."""
    fields = read_proc(f"{pid}/stat").rpartition(b")")[2].split()
    return bool(fields) and (fields[0] not in b"ZX" or int(fields[17]) > 1)


def name_of(pid: int) -> str:
    return read_proc(f"{pid}/comm").decode(errors="replace").strip()


def send(pid: int, signal_number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal_number)


class NewPids:
    """Lists the pids that may have been assigned since a given recent pid."""

    def __init__(self) -> None:
        self._loadavg = os.open("/proc/loadavg", os.O_RDONLY)

    def since(self, pid: int, age_seconds: float, newest_known: int) -> range | list[int]:
        if age_seconds < _MAX_SECONDS_TO_PROBE:
            newest = int(os.pread(self._loadavg, 128, 0).rpartition(b" ")[2])
            # Check that the number is plausible, because some sandboxes report a fake one.
            if pid <= newest_known <= newest < pid + _MAX_PIDS_TO_PROBE:
                return range(pid + 1, newest + 1)
        return all_pids()


def resident_bytes(pids: list[int]) -> int:
    """Add up resident memory, counting file-backed pages such as libraries only once."""
    private = shared = 0
    for pid in pids:
        if fields := read_proc(f"{pid}/statm").split():
            private += int(fields[1]) - int(fields[2])
            shared = max(shared, int(fields[2]))
    return (private + shared) * _PAGE_BYTES


def cpu_ticks(pids: list[int]) -> int:
    """Add up the CPU ticks of these processes and of the children that they have waited for."""
    stats = (read_proc(f"{pid}/stat").rpartition(b")")[2].split() for pid in pids)
    return sum(int(ticks) for fields in stats for ticks in fields[11:15])


def unreclaimable_bytes(pids: list[int]) -> int:
    """Add up the memory that the kernel cannot reclaim, counting each shared page once.

    This is exact, but slower than `resident_bytes`.
    """
    total = 0
    for pid in pids:
        sizes = _sizes(f"{pid}/smaps_rollup")
        if b"Pss_Anon" in sizes:
            total += sizes[b"Pss_Anon"] + sizes.get(b"Pss_Shmem", 0)
        else:  # Kernels before 5.3, such as RHEL 8's, give only a total that includes files.
            total += _unreclaimable_in_mappings(pid)
    return total


def _unreclaimable_in_mappings(pid: int) -> int:
    in_memory = _memory_devices(pid)
    total = resident = proportional = 0
    is_in_memory = False
    for line in read_proc(f"{pid}/smaps").splitlines():
        name, *words = line.split()
        if not name.endswith(b":"):  # A mapping starts: addresses, mode, offset, device, inode.
            major, minor = (int(number, 16) for number in words[2].split(b":"))
            is_in_memory = os.makedev(major, minor) in in_memory
        elif name == b"Rss:":
            resident = int(words[0])
        elif name == b"Pss:":
            proportional = int(words[0])
        elif name == b"Anonymous:" and resident:
            # Of a file on a disk, only the pages that the process has privately changed count.
            total += proportional if is_in_memory else proportional * int(words[0]) // resident
    return total << 10


def _memory_devices(pid: int) -> set[int]:
    """Return the devices whose files exist only in memory: each tmpfs, and shared memory."""
    devices = set()
    for line in read_proc(f"{pid}/mountinfo").splitlines():
        if line.partition(b" - ")[2].startswith(b"tmpfs "):
            devices.add(os.makedev(*map(int, line.split()[2].split(b":"))))
    # Not every build of Python has this function. Shared memory is then not counted.
    with suppress(AttributeError, OSError), open(os.memfd_create("probe"), "rb") as probe:
        devices.add(os.fstat(probe.fileno()).st_dev)
    return devices


def own_peak_bytes() -> int:
    return _sizes("self/status").get(b"VmHWM", 0)


def _sizes(path: str) -> dict[bytes, int]:
    lines = (line.split() for line in read_proc(path).splitlines() if line.endswith(b" kB"))
    return {words[0].rstrip(b":"): int(words[1]) << 10 for words in lines}


def is_in_other_pid_namespace(pid: int) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/ns/pid") != os.readlink("/proc/self/ns/pid")
    except OSError:
        return False
