"""This version beside release 0.1, which is installed from the repository's history."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.commands import JOBS
from benchmarks.rig import SCRATCH, SUREFOOT, Figure, in_turn, new_home, ratio
from benchmarks.workflows import CHAIN, FAN_OUT, HOP, project
from benchmarks.workflows import JOBS as FILE_JOBS
from tests.support import old_release

AT_MOST = 1.05


def against_release(rounds: int) -> Iterator[Figure]:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        release = str(old_release.install(Path(folder)))
        _one_job(release)  # Compile its bytecode.

        def compare(name: str, work: Callable[[str], float], times: int) -> Figure:
            found = in_turn(times, now=partial(work, SUREFOOT), then=partial(work, release))
            return ratio(f"{name}, against 0.1", found["now"], found["then"], AT_MOST)

        yield compare(f"{JOBS:,} x /bin/true", _trivial_jobs, rounds)
        yield compare("one job from cold", _one_job, 7 * rounds)
        yield compare(f"{FILE_JOBS:,} files and a merge", partial(_fan_out, False), 2 * rounds)
        yield compare("  the rerun", partial(_fan_out, True), 2 * rounds)
        yield compare(f"a chain of {CHAIN}", _chain, 3 * rounds)
        with new_home() as now, new_home(release) as then:
            homes = {SUREFOOT: now, release: then}
            for home in homes.values():
                home.seconds("run", "--range", "1-5000", "--", "/bin/true", "{i}")
            for name, arguments, times in (
                ("status", ("status",), 10 * rounds),
                ("listing 5,000 jobs", ("jobs", "1", "--json"), 3 * rounds),
                ("the history of 5,000 jobs", ("history", "1"), 3 * rounds),
                ("an audit of 5,000 jobs", ("audit",), 3 * rounds),
                ("one job on a running server", ("run", "--", "/bin/true"), 10 * rounds),
            ):
                yield compare(name, lambda c, a=arguments: homes[c].seconds(*a), times)


def _trivial_jobs(command: str) -> float:
    with new_home(command) as home:
        elapsed = home.seconds("run", "--range", f"1-{JOBS}", "--", "/bin/true", "{i}")
        assert home.json("status", "1")["counts"]["succeeded"] == JOBS
        return elapsed


def _one_job(command: str) -> float:
    with new_home(command) as home:
        return home.seconds("run", "--", "/bin/true")


def _fan_out(is_rerun: bool, command: str) -> float:
    text = FAN_OUT.replace("JOBS", str(FILE_JOBS))
    with new_home(command) as home, project("w.yaml", text) as folder:
        elapsed = home.seconds("run", str(folder / "w.yaml"))
        assert len((folder / "all.txt").read_text().split()) == FILE_JOBS
        if is_rerun:
            home.seconds("server", "stop")
            elapsed = home.seconds("run", str(folder / "w.yaml"))
            assert home.json("status", "2")["cached"] == FILE_JOBS + 1
        return elapsed


def _chain(command: str) -> float:
    text = "steps:" + "".join(HOP.format(n=n, before=n - 1) for n in range(1, CHAIN + 1))
    with new_home(command) as home, project("w.yaml", text) as folder:
        elapsed = home.seconds("run", str(folder / "w.yaml"))
        assert int((folder / f"c/{CHAIN}").read_text()) == CHAIN
        return elapsed
