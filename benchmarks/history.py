"""What finished work costs: in bytes, in start-up time, and in other users' waits."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from benchmarks.rig import SUREFOOT, Figure, Home, in_turn, new_home, ratio
from surefoot import home as homes
from surefoot.client.api import Client
from surefoot.core.model.entities import Attempt
from surefoot.ledger.connection import open_sqlite
from surefoot.protocol import link
from surefoot.protocol.states import Reason
from tests.support.simulation import Simulation

JOBS, MILLION = 20_000, 1_000_000


def _bytes_in(home: Home) -> int:
    """With the server stopped, so that nothing is left in the write-ahead log."""
    home.seconds("server", "stop")
    return sum(path.lstat().st_blocks * 512 for path in home.path.rglob("*"))


def history_size(_rounds: int) -> Iterator[Figure]:
    with new_home() as home:
        home.seconds("status")
        empty, sizes = _bytes_in(home), []
        for _ in range(10):
            home.seconds("run", "--range", f"1-{JOBS}", "--", "/bin/echo", "{i}")
            if not sizes:
                each = (_bytes_in(home) - empty) / JOBS
                yield Figure("history for each job that prints a line", each, " B", "", 300)
            home.seconds("gc", "--older-than", "0")
            sizes.append(_bytes_in(home))
        detail = f"{sizes[-1]:,} B / {sizes[1]:,} B"
        yield Figure(
            "the home after round 10, against round 2", sizes[-1] / sizes[1], "x", detail, 1.1
        )
    # Use a new home, because in the first home new rows would reuse the pages that `gc` has freed.
    with new_home() as home:
        home.seconds("status")
        home.seconds("server", "stop")
        empty = (home.path / "ledger.db").stat().st_size
        work = "--range 1-2000 --output o/{i} --shell 'echo {i} > o/{i}'"
        subprocess.run(
            f"{SUREFOOT} run {work}",
            shell=True,
            cwd=home.path,
            env=home.env,
            capture_output=True,
            check=True,
        )
        home.seconds("server", "stop")
        each = ((home.path / "ledger.db").stat().st_size - empty) / 2000
        yield Figure(
            "  the ledger, for each job with an output", each, " B", "with its cache entry"
        )


@contextmanager
def simulated(home: Home) -> Iterator[Simulation]:
    """The real core on the home's ledger, but with a stand-in node."""
    with closing(open_sqlite(str(home.path / "ledger.db"))) as ledger:
        sim = Simulation(ledger)
        sim.checking, sim.wall = False, time.time()
        sim.restart()
        sim.connect(cpus=2000)
        yield sim
        sim.keeper_dies()


def run_queued(sim: Simulation, fails_every: int | None = None) -> None:
    """Have the stand-in node report at once that each job has ended."""

    def ending(attempt: Attempt) -> link.Ended:
        code = int(bool(fails_every) and attempt.job.position % fails_every == 0)
        reason = Reason.EXIT_CODE if code else Reason.SUCCEEDED
        return link.Ended(attempt.id, reason, code, None, 2.0, 1.5, 10**7)

    while attempts := sim.assigned():
        started = (link.Started(each.id, sim.wall) for each in attempts)
        sim.report("ash", *started, *map(ending, attempts))


def finish(home: Home, jobs: int, batches: int = 1, fails_every: int | None = None) -> None:
    with simulated(home) as sim:
        for _ in range(batches):
            sim.submit(jobs // batches)
            run_queued(sim, fails_every)


def long_history(rounds: int) -> Iterator[Figure]:
    def start(home: Home) -> float:
        home.seconds("server", "stop")
        return home.seconds("server", "start")

    with new_home() as empty, new_home() as full:
        finish(full, MILLION, batches=50)
        start(empty)
        times = in_turn(5 * rounds, empty=lambda: start(empty), full=lambda: start(full))
        yield ratio(
            "start-up with a million finished, against none", times["full"], times["empty"], 1.3
        )
        times = in_turn(
            10 * rounds, empty=lambda: empty.seconds("status"), full=lambda: full.seconds("status")
        )
        yield ratio(
            "status with a million finished, against none", times["full"], times["empty"], 1.3
        )


def neighbours(_rounds: int) -> Iterator[Figure]:
    """The longest that one batch's status waits while something is done to a million other jobs."""
    with new_home() as home:
        finish(home, MILLION, fails_every=1)
        home.seconds("run", "--", "true")
        client = Client(homes.Home(str(home.path)))
        (home.path / "rows").write_text("".join(f"sample{n}\n" for n in range(MILLION)))
        rows = "run --detach --cpus 99 --lines rows"
        for what, command in (
            ("a million-row list is submitted", f"{rows} -- echo {{}}"),
            ("a million outputs are declared", f"{rows} --output o/{{}} -- touch o/{{}}"),
            ("those are cancelled", "cancel 4"),
            ("a million failures are summed up", "status 1"),
            ("a million attempts are audited", "audit"),
            ("a million failures are skipped", "skip 1"),
            ("a million jobs with rows are retried", "retry 1"),
            ("those are cancelled", "cancel 1"),
            ("a million finished jobs are removed", "gc --older-than 0"),
        ):
            waits, began = [], time.perf_counter()
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(
                [SUREFOOT, *command.split()], cwd=home.path, env=home.env, **quiet
            ) as other:
                while other.poll() is None:
                    asked = time.perf_counter()
                    client.batches(0)
                    waits.append(time.perf_counter() - asked)
                    time.sleep(0.02)
            assert other.returncode == 0, command
            detail = f"the longest of {len(waits)}, in {time.perf_counter() - began:.1f}s"
            yield Figure(f"status while {what}", 1000 * max(waits), " ms", detail)
