"""Plain commands on one computer."""

import shutil
import sys
import time
from collections.abc import Iterator

from benchmarks.rig import Figure, in_turn, new_home, ratio, seconds

JOBS = 20_000


def throughput(rounds: int) -> Iterator[Figure]:
    def surefoot() -> float:
        with new_home() as home:
            elapsed = home.seconds("run", "--range", f"1-{JOBS}", "--", "/bin/true", "{i}")
            assert home.json("audit")["attempts"] == JOBS
            return elapsed

    def xargs() -> float:
        return seconds("sh", "-c", f"seq {JOBS} | xargs -P2 -n1 /bin/true")

    times = in_turn(rounds, xargs=xargs, surefoot=surefoot)
    yield ratio(f"{JOBS:,} x /bin/true, against xargs", times["surefoot"], times["xargs"], 1.5)
    if shutil.which("parallel"):  # Only once: it takes as long as all the rest.
        parallel = seconds("sh", "-c", f"seq {JOBS} | parallel -j2 /bin/true")
        yield ratio("  GNU parallel, against xargs", [parallel], times["xargs"][-1:], None)


def submission(rounds: int) -> Iterator[Figure]:
    peaks = []

    def submit(jobs: int) -> float:
        with new_home() as home:
            home.seconds("server", "start")
            elapsed = home.seconds(
                "run", "--detach", "--range", f"1-{jobs}", "--", "/bin/true", "{i}"
            )
            while home.json("status", "last")["counts"]["succeeded"] < min(jobs, 1000):
                time.sleep(0.2)
            peaks.append(home.server_peak_megabytes())
            home.seconds("cancel", "last")
            return elapsed

    times = in_turn(3 * rounds, small=lambda: submit(10), large=lambda: submit(1_000_000))
    yield ratio("--detach of 1,000,000 jobs, against 10", times["large"], times["small"], 1.5)
    yield Figure("  the server's peak memory", max(peaks), " MB", "once 1,000 jobs have run", 100)


def status(rounds: int) -> Iterator[Figure]:
    with new_home() as home:
        home.seconds("run", "--range", "1-100", "--", "/bin/true", "{i}")
        times = in_turn(
            10 * rounds,
            python=lambda: seconds(sys.executable, "-c", "pass"),
            status=lambda: home.seconds("status"),
        )
    yield ratio("status, against python -c pass", times["status"], times["python"], 8)
