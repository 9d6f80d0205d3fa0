"""Copies of Surefoot with a fault written in, since the product has no switches for tests."""

import shutil
from pathlib import Path

import surefoot

BROKEN_METRICS = """
def _broken(*_):
    open({witness!r}, "a").close()
    raise RuntimeError("no metrics")

resident_bytes = own_peak_bytes = _broken
"""


def faulty(folder, module, code):
    """Append code to a module of a copy. Return the variables that make a process use the copy."""
    if not (copy := folder / "surefoot").exists():
        shutil.copytree(Path(surefoot.__file__).parent, copy)
    with (copy / module).open("a") as file:
        file.write(code)
    return {"PYTHONPATH": str(folder)}


def broken_metrics(folder, witness):
    return faulty(folder, "node/keeper/linux.py", BROKEN_METRICS.format(witness=str(witness)))
