"""Print the settings of the trial with the lowest loss, and return them to later steps."""

import json
import math
import os
import sys
from pathlib import Path

trials = [json.loads(Path(path).read_text()) for path in sys.argv[1:]]
# A trial that diverged has the loss nan, and min() cannot order that.
converged = [trial for trial in trials if math.isfinite(trial["loss"])]
if not converged:
    sys.exit("Every trial diverged. Try lower rates.")
best = min(converged, key=lambda trial: trial["loss"])

summary = {name: best[name] for name in ("rate", "degree", "loss")}
print(json.dumps(summary))
with open(os.environ["SUREFOOT_RETURN"], "a") as returns:
    for name, value in summary.items():
        print(f"{name}={value}", file=returns)
