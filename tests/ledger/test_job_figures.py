"""The queries behind tables of jobs use their indexes, because `status` runs some of them."""

import sqlite3
from contextlib import closing

import pytest

from surefoot.ledger.drivers.base import PARAMETER, migrations, queries


@pytest.mark.parametrize(
    ("query", "index"),
    [
        ("steps_with_returns", "attempt_with_returns"),
        ("first_returns_of_attempts", "attempt_with_returns"),
        ("returns_of_running_jobs", "job_not_succeeded"),
        ("count_omitted", "job_not_succeeded"),
    ],
)
def test_a_query_does_not_read_every_job_of_a_step(query, index):
    sql = queries()[query]
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("".join(migrations()))
        plan = database.execute(
            f"EXPLAIN QUERY PLAN {sql}", dict.fromkeys(PARAMETER.findall(sql), 1)
        )
        details = [row[-1] for row in plan]
    assert any(each.startswith("SEARCH") and index in each for each in details), details
