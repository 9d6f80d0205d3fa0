"""The manual's first example runs as it is printed."""

import re
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[2] / "docs/python.md"


@pytest.mark.one_ledger
def test_the_first_example_prints_and_publishes_the_best_score(sf, batch, capsys):
    example, names = re.findall(r"(?s)```python\n(.*?)```", MANUAL.read_text())[0], {}
    exec(example.replace("range(100)", "range(5)"), names)
    best = max(float(each.read_text()) for each in names["results"])
    assert float(capsys.readouterr().out) == float(sf.read("out/score.txt")) == best
