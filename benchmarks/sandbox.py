"""What a sandbox adds to each job."""

import statistics
from collections.abc import Iterator

from benchmarks.machines import listening
from benchmarks.rig import Figure, in_turn

JOBS = 300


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
