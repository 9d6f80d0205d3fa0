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
    except OSError:
        return 0


def variable_of(pid: int, name: bytes) -> bytes | None:
    _, found, rest = (b"\0" + read_proc(f"{pid}/environ")).partition(b"\0" + name + b"=")
    return rest.partition(b"\0")[0] if found else None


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
        total += sizes.get(b"Pss_Anon", sizes.get(b"Pss", 0)) + sizes.get(b"Pss_Shmem", 0)
    return total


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
