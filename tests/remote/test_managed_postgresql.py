"""PostgreSQL as a DBA offers it: behind PgBouncer, and with few rights."""

from contextlib import ExitStack, closing

import psycopg
import pytest

from surefoot.ledger.errors import Disconnected
from surefoot.ledger.leader_lease import Lease
from tests.support.doctor import findings
from tests.support.harness import NOTE, gate, kill, until
from tests.support.pgbouncer import PgBouncer

pytestmark = pytest.mark.own_ledger
JOBS = "--range", "1-20", "--output", "n/{i}", "--shell", f"{NOTE}; echo {{i}} | tee n/{{i}}"
STATE = """SELECT current_setting('search_path'), current_setting('enable_seqscan'),
                  current_setting('lock_timeout'), (SELECT count(*) FROM pg_prepared_statements),
                  (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"""


@pytest.fixture
def pooled(postgres):
    """Give a function from a mode to a new database's URLs, through PgBouncer and direct."""
    with ExitStack() as started:

        def start(mode):
            direct = postgres.new_database()
            url = started.enter_context(closing(PgBouncer(postgres, mode))).url(direct)
            if mode == "transaction":
                in_sessions(url, 4, "SELECT 1")
            return url, direct

        yield start


def in_sessions(url, count, query):
    """Run a query in several of the pool's sessions, as other programs would."""
    with ExitStack() as held:
        others = [held.enter_context(psycopg.connect(url)) for _ in range(count)]
        return {other.execute(query).fetchone() for other in others}


def use_everything(sf):
    assert sorted(map(int, sf("run", *JOBS).lines)) == list(range(1, 21))
    assert (sf.json("run", *JOBS)["cached"], len(sf.ran())) == (20, 20)
    sf("audit", "--repair")
    sf("backup", "saved.db")
    assert sf.json("gc", "--older-than", 0)["batches"] == 2


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_a_server_works_through_pgbouncer_and_leaves_nothing_in_its_sessions(pooled, sf, mode):
    url, direct = pooled(mode)
    sf.configure(db=url)
    use_everything(sf)
    assert "through a connection pooler" in findings(sf)["ledger"]["message"]
    assert in_sessions(url, 6, STATE) == in_sessions(direct, 1, STATE)


def test_statement_mode_is_refused_with_the_remedy(pooled, sf):
    sf.configure(db=pooled("statement")[0])
    assert "set PgBouncer's pool_mode to transaction" in sf("status", code=3).err
    assert "pool_mode" in findings(sf, code=1)["ledger"]["remedy"]


def test_a_ledger_is_moved_through_pgbouncer(pooled, sf):
    sf("run", *JOBS)
    assert "Moved 20 jobs" in sf("server", "move", "--db", pooled("transaction")[0]).out
    assert sf.json("run", *JOBS)["cached"] == 20


@pytest.mark.parametrize("standby_is_direct", [False, True])
def test_a_pooled_leader_keeps_its_lease_while_idle_and_cannot_commit_once_it_is_deposed(
    postgres, pooled, standby_is_direct
):
    url, direct = pooled("transaction")
    old_lease = Lease(url, "old", 600)
    new_lease = Lease(direct if standby_is_direct else url, "new", 0.001)
    old = old_lease.connect_as_leader()
    in_sessions(url, 6, "SELECT 1")  # No session bears the leader's name now.
    assert new_lease.try_to_lead() is None

    with pytest.raises(Disconnected), old.transaction():
        old.run("count_batch")
        postgres.execute("UPDATE surefoot.leader SET expires_at = now()", direct)
        new = until(new_lease.connect_as_leader)
    old.reconnect()
    with pytest.raises(Disconnected, match="become the leader"), old.transaction():
        old.run("count_batch")
    assert new.one_value(int, "last_batch_number") == 0
    for each in (old, new, old_lease, new_lease):
        each.close()


@pytest.mark.slow
def test_a_standby_takes_over_through_pgbouncer_and_no_job_runs_twice(pooled, sf, cluster):
    cluster.serve(db=pooled("transaction")[0], store=sf.root / "store", leader_lease="3s")
    standby = cluster.standby("standby", "--listen", f"127.0.0.1:{cluster.port}")
    cluster.agent("ash", cpus=2)
    sf.detach("--range", "1-4", "--shell", f"{NOTE}; {gate()}")
    sf.until_counts("1", running=2)
    assert standby.client.server().standby
    kill(cluster.server.pid)
    sf.touch()
    until(lambda: not standby.client.server().standby)
    standby("wait", 1)
    assert (len(sf.ran()), standby.client.audit().problems) == (4, [])


@pytest.mark.parametrize("has_schema", [False, True])
def test_a_role_with_no_rights_is_told_what_to_ask_for_and_that_is_enough(sf, postgres, has_schema):
    as_dba, role = postgres.new_database(), f"Lab-{has_schema}"
    postgres.execute(f'CREATE ROLE "{role}" LOGIN')
    if has_schema:
        postgres.execute("CREATE SCHEMA surefoot", as_dba)
    sf.configure(db=as_dba.replace("test@", f"{role}@"))
    refusal = sf("status", code=3).err
    assert f'the role "{role}" may not create' in refusal
    assert refusal.strip().endswith(findings(sf, code=1)["ledger"]["remedy"])

    postgres.execute(refusal.rpartition(": ")[2], as_dba)
    use_everything(sf)
