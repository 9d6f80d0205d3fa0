"""Timing whole commands, and homes to run them in."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SUREFOOT = str(Path(sys.executable).with_name("surefoot"))
# Not /tmp, which may be in memory: the ledger's syncs must reach a real disk.
SCRATCH = Path(__file__).parents[1] / "build" / "bench"
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("SUREFOOT_", "PYTHONDONTWRITEBYTECODE"))
}


@dataclass
class Figure:
    name: str
    value: float
    unit: str
    detail: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def holds(self) -> bool:
        is_over = self.at_most is not None and self.value > self.at_most
        return self.value >= (self.at_least or 0) and not is_over

    @property
    def target(self) -> str:
        if self.at_least:
            return f">= {self.at_least:g}"
        return "" if self.at_most is None else f"<= {self.at_most:g}"


def seconds(*command: str, env: Mapping[str, str] = ENVIRONMENT) -> float:
    started = time.perf_counter()
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    elapsed = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{command} failed: {done.stderr.decode()}")
    return elapsed


def in_turn(rounds: int, **contenders: Callable[[], float]) -> dict[str, list[float]]:
    """Run every contender once in each round, starting each round with the next one."""
    names = list(contenders)
    times: dict[str, list[float]] = {name: [] for name in names}
    for round_ in range(rounds):
        first = round_ % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(contenders[name]())
    return times


def ratio(
    name: str,
    ours: list[float],
    theirs: list[float],
    at_most: float | None,
    at_least: float | None = None,
) -> Figure:
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    medians = f"{statistics.median(ours):.3g}s / {statistics.median(theirs):.3g}s"
    spread = f"{min(ratios):.2f} to {max(ratios):.2f} over {len(ratios)} rounds"
    return Figure(name, statistics.median(ratios), "x", f"{medians}; {spread}", at_most, at_least)


class Home:
    def __init__(self, path: Path, command: str = SUREFOOT) -> None:
        self.path = path
        self.command = command
        self.env = ENVIRONMENT | {"SUREFOOT_HOME": str(path)}

    def seconds(self, *arguments: str) -> float:
        return seconds(self.command, *arguments, env=self.env)

    def json(self, *arguments: str) -> dict:
        return self.json_lines(*arguments)[0]

    def json_lines(self, *arguments: str) -> list[dict]:
        printed = subprocess.check_output([self.command, *arguments, "--json"], env=self.env)
        return [*map(json.loads, printed.splitlines())]

    def server_peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.json('server', 'status')['pid']}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def new_home(command: str = SUREFOOT) -> Iterator[Home]:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    home = Home(Path(tempfile.mkdtemp(dir=SCRATCH)), command)
    try:
        yield home
    finally:
        home.seconds("server", "stop")
        shutil.rmtree(home.path)
