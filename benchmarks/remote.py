"""An agent over TCP, with the ledger on PostgreSQL, and a large file on its way through."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import psutil

from benchmarks.commands import JOBS
from benchmarks.machines import Machines, listening
from benchmarks.rig import SUREFOOT, Figure, in_turn, new_home, ratio, seconds
from tests.support.network import HUB, private_network
from tests.support.services import Minio, Postgres

TRIVIAL = ("run", "--range", f"1-{JOBS}", "--", "/bin/true", "{i}")
LARGE_BYTES = 2_000_000_000


def over_tcp(rounds: int) -> Iterator[Figure]:
    def embedded() -> float:
        with new_home() as home:
            home.seconds("server", "start")
            return home.seconds(*TRIVIAL)

    def remote() -> float:
        with listening("--db", postgres.new_database()) as machines:
            machines.add_agent()
            elapsed = seconds(SUREFOOT, *TRIVIAL, env=machines.elsewhere("user"))
            assert machines.home.json("audit")["attempts"] == JOBS
            return elapsed

    with closing(Postgres(is_durable=True)) as postgres:
        times = in_turn(rounds, embedded=embedded, remote=remote)
    name = f"{JOBS:,} over TCP and PostgreSQL, against embedded"
    yield ratio(name, times["remote"], times["embedded"], 1.3)


def large_file(_rounds: int) -> Iterator[Figure]:
    with listening() as machines:
        yield _there_and_back("a 2 GB file there and back: the largest process", machines)
    with (
        private_network() as new_machine,
        new_home() as scratch,
        closing(Minio(scratch.path, HUB)) as minio,
    ):
        store, server = f"s3://{minio.new_bucket()}/store", new_machine()
        with listening("--store", store, keys=minio.keys, on=server) as machines:
            yield _there_and_back("  the same with the store on S3", machines)
            traffic = _network_bytes(machines.processes["server"].pid)
    percent = 100 * traffic / (2 * LARGE_BYTES)
    detail = f"{traffic / 1e6:.2f} MB received and sent, to the bucket too"
    yield Figure("  the server's traffic, against the two files", percent, "%", detail, 1)


def _there_and_back(name: str, machines: Machines) -> Figure:
    machines.add_agent()
    user = machines.elsewhere("user")
    (work := machines.home.path / "project").mkdir()
    with (work / "in").open("wb") as file:
        for _ in range(LARGE_BYTES // 1_000_000):
            file.write(os.urandom(1_000_000))
    job = ("--input", "in", "--output", "out", "--shell", "{ echo; cat in; } > out")
    started = time.perf_counter()
    client = subprocess.Popen(
        [SUREFOOT, "run", *job], env=user, cwd=work, stderr=subprocess.DEVNULL
    )
    peaks = dict.fromkeys((*machines.processes, "client"), 0.0)
    while client.poll() is None:
        for role, process in (machines.processes | {"client": client}).items():
            peaks[role] = max(peaks[role], _peak_megabytes(process.pid))
        time.sleep(0.05)
    elapsed = time.perf_counter() - started
    assert client.returncode == 0
    subprocess.run(["cmp", "--ignore-initial=0:1", "in", "out"], cwd=work, check=True)
    detail = ", ".join(f"{role} {peak:.0f}" for role, peak in peaks.items())
    return Figure(name, max(peaks.values()), " MB", f"{detail}; {elapsed:.0f}s", 200)


def _network_bytes(pid: int) -> int:
    """Give the kernel's count of the bytes that have entered or left a process's machine."""
    counts = Path(f"/proc/{pid}/net/dev").read_text().partition("eth0:")[2].split()
    return int(counts[0]) + int(counts[8])


def _peak_megabytes(pid: int) -> float:
    """Give the highest mark that the kernel has for a process or for one that it started."""
    peak = 0
    with suppress(psutil.Error, OSError, IndexError):  # It may end at any point.
        for each in (root := psutil.Process(pid), *root.children(recursive=True)):
            status = Path(f"/proc/{each.pid}/status").read_text()
            peak = max(peak, int(status.partition("VmHWM:")[2].split()[0]))
    return peak * 1024 / 1e6
