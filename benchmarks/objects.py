"""Submit a loop of like jobs that Python makes one by one, beside one step with as many items.

Each batch is submitted paused, and its outputs stay in the store. The time is the CPU time of the
script and the server together, until the server has looked up every job in the cache.
"""

import json
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing

import psutil

from benchmarks.rig import Figure, in_turn, new_home, ratio

JOBS = 100_000

SCRIPT = """
import sys, time, surefoot
began, batch, jobs = time.process_time(), surefoot.Batch("sweep"), int(sys.argv[1])
{}
assert batch.submit(paused=True).status().total == jobs
print(time.process_time() - began)
"""
LOOP = """
for seed in range(jobs):
    job = batch.job("sim")
    job.run(f"simulate --seed {seed} > {job.file('out')}")
"""
STEP = """
outputs = [{"path": "sim/{i}/out", "publish": False}]
command = "simulate --seed {i} > {outputs}"
batch.step("sim", each={"range": f"1-{jobs}"}, outputs=outputs, run=command)
"""


def cost(code: str, jobs: int) -> tuple[float, int]:
    """Return the CPU seconds of one submission, and the bytes of the ledger after it."""
    with new_home() as home, tempfile.TemporaryDirectory() as project:
        home.seconds("server", "start")
        server = psutil.Process(home.json("server", "status")["pid"])
        before = sum(server.cpu_times()[:2])
        command = (sys.executable, "-c", SCRIPT.format(code), str(jobs))
        seconds = json.loads(subprocess.check_output(command, cwd=project, env=home.env))
        while home.json("status", "1")["counts"]["waiting"]:
            time.sleep(1)
        seconds += sum(server.cpu_times()[:2]) - before
        with closing(sqlite3.connect(f"file:{home.path}/ledger.db?mode=ro", uri=True)) as ledger:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            (size,) = ledger.execute(query).fetchone()
        home.seconds("cancel", "1")
        return seconds, size


def loop_of_jobs(rounds: int, jobs: int = JOBS) -> Iterator[Figure]:
    sizes = {}

    def seconds(code: str) -> float:
        used, sizes[code] = cost(code, jobs)
        return used

    times = in_turn(rounds, loop=lambda: seconds(LOOP), step=lambda: seconds(STEP))
    yield ratio(f"a loop of {jobs:,} jobs over one step: CPU", times["loop"], times["step"], 1.5)
    megabytes = f"{sizes[LOOP] / 1e6:.1f} MB / {sizes[STEP] / 1e6:.1f} MB"
    yield Figure("  ledger size", sizes[LOOP] / sizes[STEP], "x", megabytes, 1.5)
