"""An agent over TCP, with the ledger on PostgreSQL, and a large file on its way through."""

import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.commands import JOBS
from benchmarks.rig import SUREFOOT, Figure, Home, in_turn, new_home, ratio, seconds
from tests.support.harness import until
from tests.support.services import Minio, Postgres, free_port

TRIVIAL = ("run", "--range", f"1-{JOBS}", "--", "/bin/true", "{i}")
LARGE_BYTES = 2_000_000_000


class Machines(NamedTuple):
    home: Home
    user: dict[str, str]
    processes: dict[str, subprocess.Popen]


@contextmanager
def _machines(*flags: str, keys: Mapping[str, str]) -> Iterator[Machines]:
    """A server that runs no jobs, one agent, and a user who reaches the server over TCP."""
    with new_home() as home, ExitStack() as stack:
        (home.path / "config.yaml").write_text("local: {cpus: 0}")
        listen = f"127.0.0.1:{free_port()}"

        def start(*arguments: str, env: Mapping[str, str]) -> subprocess.Popen:
            process = subprocess.Popen([SUREFOOT, *arguments], env=env, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        def elsewhere(role: str) -> dict[str, str]:
            token = subprocess.check_output(
                [SUREFOOT, "token", "create", "--role", role],
                env=home.env,
                text=True,
                stderr=subprocess.DEVNULL,
            )
            return home.env | {
                "SUREFOOT_HOME": str(home.path / role),
                "SUREFOOT_SERVER": f"http://{listen}",
                "SUREFOOT_TOKEN": token.strip(),
            }

        def says(word: bytes, *arguments: str) -> bool:
            done = subprocess.run([SUREFOOT, *arguments], env=home.env, capture_output=True)
            return word in done.stdout

        server = start("server", "run", "--listen", listen, *flags, env={**home.env, **keys})
        until(lambda: says(listen.encode(), "server", "status", "--json"))
        agent = start("agent", "--dir", str(home.path / "agent"), env=elsewhere("node"))
        until(lambda: says(b"ready", "nodes"))
        yield Machines(home, elsewhere("user"), {"server": server, "agent": agent})


def over_tcp(rounds: int) -> Iterator[Figure]:
    def embedded() -> float:
        with new_home() as home:
            home.seconds("server", "start")
            return home.seconds(*TRIVIAL)

    def remote() -> float:
        with _machines("--db", postgres.new_database(), keys={}) as machines:
            elapsed = seconds(SUREFOOT, *TRIVIAL, env=machines.user)
            assert machines.home.json("audit")["attempts"] == JOBS
            return elapsed

    with closing(Postgres(is_durable=True)) as postgres:
        times = in_turn(rounds, embedded=embedded, remote=remote)
    name = f"{JOBS:,} over TCP and PostgreSQL, against embedded"
    yield ratio(name, times["remote"], times["embedded"], 1.3)


def large_file(_rounds: int) -> Iterator[Figure]:
    yield _through("a 2 GB file there and back: the largest process", keys={})
    with new_home() as scratch, closing(Minio(scratch.path)) as minio:
        store = f"s3://{minio.new_bucket()}/store"
        yield _through("  the same with the store on S3", "--store", store, keys=minio.keys)


def _through(name: str, *flags: str, keys: Mapping[str, str]) -> Figure:
    with _machines(*flags, keys=keys) as machines:
        (work := machines.home.path / "project").mkdir()
        with (work / "in").open("wb") as file:
            for _ in range(LARGE_BYTES // 1_000_000):
                file.write(os.urandom(1_000_000))
        job = ("--input", "in", "--output", "out", "--shell", "{ echo; cat in; } > out")
        client = subprocess.Popen(
            [SUREFOOT, "run", *job], env=machines.user, cwd=work, stderr=subprocess.DEVNULL
        )
        peaks = dict.fromkeys((*machines.processes, "client"), 0.0)
        while client.poll() is None:
            for role, process in (machines.processes | {"client": client}).items():
                peaks[role] = max(peaks[role], _peak_megabytes(process.pid))
            time.sleep(0.05)
        assert client.returncode == 0
        subprocess.run(["cmp", "--ignore-initial=0:1", "in", "out"], cwd=work, check=True)
    detail = ", ".join(f"{role} {peak:.0f}" for role, peak in peaks.items())
    return Figure(name, max(peaks.values()), " MB", detail, 200)


def _peak_megabytes(pid: int) -> float:
    """Give the highest mark that the kernel has for a process or for one that it started."""
    peak = 0
    with suppress(psutil.Error, OSError, IndexError):  # It may end at any point.
        for each in (root := psutil.Process(pid), *root.children(recursive=True)):
            status = Path(f"/proc/{each.pid}/status").read_text()
            peak = max(peak, int(status.partition("VmHWM:")[2].split()[0]))
    return peak * 1024 / 1e6
