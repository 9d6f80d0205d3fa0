"""What it costs to give a job its own copy of a large input, beside `cp` on the same disk."""

import os
import tempfile
import time
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

from benchmarks.rig import Figure, Home, in_turn, new_home, ratio, seconds
from benchmarks.workflows import project

SIZES = {"large": 500_000_000, "tiny": 1}
# The job prints the size of what it got, and fails unless that is a file of its own.
FLOW = """
steps:
  make:
    inputs: [NAME]
    outputs: [NAME.made]
    run: cp NAME NAME.made
  from_project:
    cache: false
    inputs: [NAME]
    outputs: [seen]
    run: test $(stat -c %h NAME) = 1; stat -c %s NAME > seen
  from_store:
    cache: false
    inputs: [NAME.made]
    outputs: [seen.made]
    run: test $(stat -c %h NAME.made) = 1; stat -c %s NAME.made > seen.made
"""


def large_input(rounds: int) -> Iterator[Figure]:
    """Staging is what a whole `run` takes beyond the same run with an input of one byte."""
    with new_home() as home, project("unused", "") as folder:
        for name, size in SIZES.items():
            with (folder / name).open("wb") as file:
                for start in range(0, size, 1 << 20):
                    file.write(os.urandom(min(1 << 20, size - start)))
            (folder / f"{name}.yaml").write_text(FLOW.replace("NAME", name))
            _run(home, folder, name, "make")

        def staging(step: str) -> float:
            return _run(home, folder, "large", step) - _run(home, folder, "tiny", step)

        def after_a_change() -> float:
            (folder / "large").touch()
            os.sync()
            elapsed = staging("from_project")
            # The first of these runs gives the published output a new date, so the second hashes
            # that output. Otherwise the next timed run would pay for the hashing.
            for _ in range(2):
                home.seconds("run", str(folder / "large.yaml"), "make")
            return elapsed

        def cp() -> float:
            _settle(home, folder)
            home.seconds("status")  # Staging, too, begins only after a command has started up.
            elapsed = seconds("cp", str(folder / "large"), str(folder / "copy"))
            (folder / "copy").unlink()
            return elapsed

        times = in_turn(
            5 * rounds,  # A round is short, and the time of one copy varies widely.
            cp=cp,
            project=lambda: staging("from_project"),
            store=lambda: staging("from_store"),
            hashed=after_a_change,
        )
    yield ratio("staging a 500 MB input, against cp", times["project"], times["cp"], 1.3)
    yield ratio("  an earlier job's output", times["store"], times["cp"], 1.3)
    yield ratio("  a new input, which is hashed first", times["hashed"], times["cp"], None)


def _settle(home: Home, folder: Path) -> None:
    """Give every timed command a clean disk, cached sources, and memory that has just been used.

    A virtual machine returns idle memory to its host within seconds, cached files included. A copy
    then takes several times as long, so the order of the contenders would decide the ratio.
    """
    for source in (folder / "large", *home.path.glob("store/objects/*/*")):
        with source.open("rb") as file:
            while file.read(1 << 20):
                pass
    os.sync()
    with tempfile.TemporaryFile(dir=folder) as scratch:
        scratch.writelines(repeat(bytes(1 << 20), 2 * SIZES["large"] >> 20))


def _run(home: Home, folder: Path, name: str, step: str) -> float:
    _settle(home, folder)
    elapsed = home.seconds("run", str(folder / f"{name}.yaml"), step)
    if step != "make":
        seen = folder / ("seen" if step == "from_project" else "seen.made")
        assert int(seen.read_text()) == SIZES[name]
    while any((home.path / "store/work").iterdir()):  # Deleting the copy must not slow the next.
        time.sleep(0.02)
    return elapsed
