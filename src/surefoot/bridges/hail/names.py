"""Choose the steps' names. Hail jobs are often named after their samples, but share a step here."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from surefoot.spec.text import quoted

_UNNAMED = "job"
_MOST_NAMES_WITH_ONE_FIRST_WORD = 10
_MOST_NAMES = 100
_LONGEST_CHARACTERS = 60


def step_names(names: Iterable[str | None]) -> dict[str | None, str]:
    """Keep as much of each name as still leaves few different names."""
    words = {name: re.findall("[A-Za-z]+", name or "") or [_UNNAMED] for name in set(names)}
    families: defaultdict[str, set[str]] = defaultdict(set)
    for each in words.values():
        families[each[0]].add("_".join(each))
    chosen = {
        name: each[0]
        if len(families[each[0]]) > _MOST_NAMES_WITH_ONE_FIRST_WORD
        else "_".join(each)
        for name, each in words.items()
    }
    if len(set(chosen.values())) > _MOST_NAMES:
        chosen = {name: each[-1] for name, each in words.items()}
    if len(set(chosen.values())) > _MOST_NAMES:
        chosen = dict.fromkeys(words, _UNNAMED)
    return {name: step[:_LONGEST_CHARACTERS] for name, step in chosen.items()}


def described(job: Any) -> str:
    return f"Hail job {quoted(job.name)}" if job.name else f"Hail job {job._job_id}"
