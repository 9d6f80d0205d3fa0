"""The workflow that runs during power cuts, and the same commands run by hand.

Nothing here uses Surefoot, so its results can be held against these.
"""

import hashlib
import shutil
import subprocess
from itertools import product

KIB, MIB = 1 << 10, 1 << 20
# Surefoot remembers digests from 64 KiB, and copies and syncs files differently from 1 MiB.
SIZES_BYTES = (900, 64 * KIB - 1, 64 * KIB + 1, MIB - 1, MIB + 1)
LARGE_BYTES = 24 * MIB
OUTPUT_FOLDER = "parts"
DIRECTORY = "directory"

# The seed changes the bytes of every output but one, and the names of some.
_STEPS = {
    "stamp": {
        "inputs": ["in/{size}"],
        "outputs": ["stamped/{size}"],
        "run": "(printf %08d {seed}; tail -c +9 in/{size}) > stamped/{size}",
    },
    "split": {
        "inputs": ["in/900", f"stamped/{MIB + 1}"],
        "outputs": ["parts/"],
        "run": f"mkdir parts/deep; split -b 500000 stamped/{MIB + 1} parts/deep/{{seed}}-; "
        f"cat stamped/{MIB + 1} in/900 > parts/large; cp in/900 parts/constant",
    },
    "join": {
        "inputs": ["stamped/*", "parts/"],
        "outputs": ["joined", "sizes"],
        "run": "cat stamped/* parts/deep/* > joined; wc -c parts/deep/* parts/large > sizes",
    },
}


def document(sizes_bytes, has_agent):
    """Give the contents of the workflow file. Each job logs the id of its attempt."""
    steps = {
        name: step | {"run": f"echo $SUREFOOT_ATTEMPT_ID; {step['run']}"}
        for name, step in _STEPS.items()
    }
    steps["stamp"]["each"] = {"values": {"size": list(sizes_bytes)}}
    if has_agent:
        steps["split"]["pool"] = "default"
    return {"params": {"seed": {"type": "int"}}, "steps": steps}


def outputs_of(step, values):
    return [output.format(**values).rstrip("/") for output in _STEPS[step]["outputs"]]


def _jobs(sizes_bytes):
    yield from product(["stamp"], ({"size": size} for size in sizes_bytes))
    yield from (("split", {}), ("join", {}))


def all_outputs(sizes_bytes):
    return [output for job in _jobs(sizes_bytes) for output in outputs_of(*job)]


def run_by_hand(folder, sizes_bytes, seed):
    """Run the commands in a plain directory that has the inputs. Return each output's contents."""
    for name in ("stamped", OUTPUT_FOLDER):
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
    lines = [_STEPS[step]["run"].format(seed=seed, **values) for step, values in _jobs(sizes_bytes)]
    subprocess.run(["bash", "-ec", "\n".join(lines)], cwd=folder, check=True)
    return {output: contents(folder, output) for output in all_outputs(sizes_bytes)}


def contents(folder, name):
    """Map the file or the tree `name` to the SHA-256 of each file. What is absent gives nothing."""
    top = folder / name
    paths = [top, *top.rglob("*")] if top.exists() else []
    return {str(p.relative_to(folder)): DIRECTORY if p.is_dir() else digest_of(p) for p in paths}


def digest_of(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
