"""The replay of the promise that the books balance and stay small."""

import sqlite3
from collections import Counter
from contextlib import closing

import psycopg
import pytest

from surefoot.ledger.drivers.sqlite import SqliteDatabase
from tests.support.harness import files_under, gate, kill

ROUNDS = 4
FOR_GOOD = {"counter", "setting", "price", "usage", "admin_event"}
OF_THE_LIVE_NODE = {"node", "node_event"}


def rows_by_table(sf):
    with closing(SqliteDatabase(":memory:")) as empty:
        tables = [name for name, _ in empty.tables()]
    connect = (
        psycopg.connect(sf.db, options="-c search_path=surefoot")
        if sf.db
        else sqlite3.connect(sf.home / "ledger.db")
    )
    with closing(connect) as connection:
        counts = (
            (t, connection.execute(f"SELECT count(*) FROM {t}").fetchone()[0]) for t in tables
        )
        return {table: count for table, count in counts if count}


def a_round_of_everything(sf, number):
    """Jobs succeed, fail and are cancelled, while the server and then the keeper are killed."""
    sf.write("in", str(number))
    files = "--input", "in", "--output", f"{number}/{{i}}"
    script = f"echo {{i}} $(cat in) | tee {number}/{{i}}; [ {{i}} != 3 ]"
    batches = [
        sf.detach("--cpus", 0.5, "--shell", f"echo up >> $WORK/up{number}; {gate('never')}"),
        sf.detach("--range", "1-6", "--retries", 1, *files, "--shell", script),
        sf.detach("--range", "1-300", "--cpus", 0.5, "--", "echo", "{i}"),
    ]
    sf.until_words(f"up{number}", 1)
    kill(sf.server_pid())
    sf("status")
    kill(sf.keeper_pid())
    sf.until_words(f"up{number}", 2)
    sf("cancel", batches[0])
    assert [sf("wait", each, code=None).code for each in batches] == [1, 1, 0]
    return [attempt for each in batches for job in sf.jobs(each) for attempt in job.attempts]


def usage(sf):
    rows = [row for row in sf.json("usage", "--by", "day,project,user")["rows"] if row["project"]]
    names = "count", "milliseconds", "used_cpu_milliseconds", "cost_millionths"
    return {name: sum(row[name] for row in rows) for name in names}, rows


@pytest.mark.timeout(240)
@pytest.mark.slow
def test_the_books_balance_and_stay_small(sf):
    sf("price", "set", "local", "3600")
    expected, sizes = Counter(), []
    for number in range(ROUNDS):
        for attempt in a_round_of_everything(sf, number):
            start, stop = attempt.started_at or attempt.ended_at, attempt.ended_at
            expected["count"] += 1
            expected["milliseconds"] += round(stop * 1000) - round(start * 1000)
            expected["used_cpu_milliseconds"] += round((attempt.cpu_seconds or 0) * 1000)
        (node,), server = sf.client.nodes(False), sf.client.server()
        assert (server.live_batches, server.running_jobs, node.in_use.millicpus) == (0, 0, 0)
        assert sf.client.audit().problems == []

        totals, before = usage(sf)
        assert expected.items() <= totals.items() and totals["cost_millionths"] > 0
        assert {row["kind"] for row in before} == {"succeeded", "failed", "lost"}
        sf("gc", "--older-than", 0)
        assert (usage(sf)[1], sf.client.audit().problems) == (before, [])

        rows = rows_by_table(sf)
        assert rows.keys() <= FOR_GOOD | OF_THE_LIVE_NODE and rows["node"] == 1
        assert rows["usage"] <= 4 * len({row["day"] for row in before})
        store = [path.parent.name for path in files_under(sf.home / "store")]
        assert store == ["ledgers"]
        sizes.append(0 if sf.db else (sf.home / "ledger.db").stat().st_size)
    assert sizes[-1] <= 1.1 * sizes[0]
