"""What a sandbox adds to each job."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.machines import listening
from benchmarks.rig import Figure, in_turn

JOBS, CALLS = 300, 3000
_CALLING = str(Path(__file__).with_name("calling.py"))


def sandbox_overhead(rounds: int) -> Iterator[Figure]:
    """Each agent has one slot, so the jobs run in turn and no cost hides behind another job."""

    def per_job(name: str) -> float:
        run = ("run", "--label", f"kind={name}", "--range", f"1-{JOBS}", "--", "/bin/true", "{i}")
        return 1000 * machines.home.seconds(*run) / JOBS

    with listening() as machines:
        for name, flags in {"plain": (), "sandbox": ("--sandbox",)}.items():
            own = ("--dir", str(machines.home.path / name), "--label", f"kind={name}", *flags)
            machines.start("agent", "--cpus", "1", *own, env=machines.elsewhere("node"))
        machines.wait_for_nodes(2)
        times = in_turn(rounds, plain=lambda: per_job("plain"), sandbox=lambda: per_job("sandbox"))
    added = [inside - plain for inside, plain in zip(times["sandbox"], times["plain"], strict=True)]
    medians = (f"{statistics.median(times[name]):.1f}ms" for name in ("sandbox", "plain"))
    detail = f"{' - '.join(medians)}; {min(added):.1f} to {max(added):.1f} over {rounds} rounds"
    yield Figure("what the sandbox adds to a job", statistics.median(added), " ms", detail, 15)


def _calls_per_second(mode: str, hides_home: bool) -> float:
    with listening(local=f"cpus: 2, hide_home: {str(hides_home).lower()}") as machines:
        command = [sys.executable, _CALLING, mode, "many", str(CALLS)]
        return CALLS / float(subprocess.check_output(command, env=machines.elsewhere("user")))


def calls_in_a_sandbox(rounds: int) -> Iterator[Figure]:
    """An `Executor` with a token uses the server's own node, with the home hidden and not."""
    for mode, name in {"default": "a process each", "reused": "reused workers"}.items():
        measure = partial(_calls_per_second, mode)
        rates = in_turn(rounds, hidden=partial(measure, True), plain=partial(measure, False))
        hidden, plain = (statistics.median(rates[each]) for each in ("hidden", "plain"))
        detail = f"{hidden:.0f} and {plain:.0f} calls a second over {rounds} rounds"
        yield Figure(f"calls a second, {name}: sandbox / plain", hidden / plain, "x", detail)
