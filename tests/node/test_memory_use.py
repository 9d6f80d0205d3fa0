"""What counts against a job's memory limit when no cgroup enforces it."""

import subprocess
import sys

import pytest

from surefoot.node.keeper import linux

MIB = 1 << 20
HOLDER = """
import mmap, os, sys, tempfile
def mapped(file, megabytes, flags):
    file.truncate(megabytes << 20)
    return mmap.mmap(file.fileno(), 0, flags)
index = mapped(open(sys.argv[1], "w+b"), 200, mmap.MAP_SHARED)
changed = mapped(open(sys.argv[1] + ".2", "w+b"), 10, mmap.MAP_PRIVATE)
in_tmpfs = mapped(tempfile.TemporaryFile(dir="/dev/shm"), 20, mmap.MAP_SHARED)
shared, heap = mmap.mmap(-1, 30 << 20), b"x" * (40 << 20)
index[::4096]
for written in (changed, in_tmpfs, shared):
    written[::4096] = b"x" * (len(written) // 4096)
os.fork()
os.write(1, b"%d\\n" % os.getpid())
sys.stdin.read()
"""


@pytest.mark.parametrize("kernel", ["current", "without Pss_Anon", "without smaps_rollup"])
def test_mapped_files_never_count_and_other_memory_counts_once(tmp_path, monkeypatch, kernel):
    if "tmpfs" in subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path], text=True):
        pytest.skip("needs a temporary directory on a disk")
    read_proc = linux.read_proc

    def as_that_kernel(path):
        lines = read_proc(path).splitlines(keepends=True)
        if kernel == "current" or not path.endswith("smaps_rollup"):
            return b"".join(lines)
        kept = (line for line in lines if not line.startswith(b"Pss_"))
        return b"".join(kept) if kernel == "without Pss_Anon" else b""

    monkeypatch.setattr(linux, "read_proc", as_that_kernel)
    command = [sys.executable, "-c", HOLDER, tmp_path / "index"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        pids = [int(holder.stdout.readline()) for _ in range(2)]
        assert linux.resident_bytes(pids) > 300 * MIB
        # The processes hold 100 MiB between them, and Python itself needs a few more.
        assert 100 * MIB <= linux.unreclaimable_bytes(pids) < 115 * MIB
