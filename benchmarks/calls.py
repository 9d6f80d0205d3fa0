"""Python function calls, beside Dask and the standard library's process pool."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.rig import Figure, in_turn, new_home, ratio

_SCRIPT = str(Path(__file__).with_name("calling.py"))
_DASK_PYTHON = str(Path(__file__).parents[1] / ".venv" / "contenders" / "bin" / "python")
_CONTENDERS = ("default", "reused", "dask", "stdlib")


def _seconds(contender: str, *arguments: str) -> float:
    python = _DASK_PYTHON if contender == "dask" else sys.executable
    with new_home() as home:
        command = [python, _SCRIPT, contender, *arguments]
        return float(subprocess.check_output(command, env=home.env, cwd=home.path))


def _times(rounds: int, *arguments: str) -> dict[str, list[float]]:
    return in_turn(rounds, **{name: partial(_seconds, name, *arguments) for name in _CONTENDERS})


def short_calls(rounds: int) -> Iterator[Figure]:
    times = _times(rounds, "many", "5000")
    yield ratio("5,000 calls, a process each / Dask", times["default"], times["dask"], 1)
    yield ratio("5,000 calls, reused workers / Dask", times["reused"], times["dask"], 0.33)
    yield ratio(
        "5,000 calls, reused workers / process pool", times["reused"], times["stdlib"], None
    )


def round_trip(rounds: int) -> Iterator[Figure]:
    times = _times(rounds, "round_trip", "200")
    yield ratio("one call, in its own process / Dask", times["default"], times["dask"], 1)
    yield ratio("one call, in a reused worker / Dask", times["reused"], times["dask"], 1)
    yield ratio("one call, reused worker / process pool", times["reused"], times["stdlib"], None)


def initializer(rounds: int) -> Iterator[Figure]:
    imports, times = [], []
    for _ in range(rounds):
        with new_home() as scratch:
            record = scratch.path / "imports"
            times.append(_seconds("default", "initializer", "200", str(record)))
            imports.append(len(record.read_text().splitlines()))
    detail = f"{statistics.median(times):.3g}s in all, with the server's start"
    yield Figure("200 calls on two slots: imports of 2 s", max(imports), "", detail, at_most=2)
