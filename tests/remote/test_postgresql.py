import os
import signal

import pytest

from surefoot.ledger.errors import Disconnected, LedgerError
from surefoot.ledger.leader_lease import Lease
from tests.support.harness import NOTE, gate, kill, until
from tests.support.services import Postgres, free_port

pytestmark = pytest.mark.own_ledger
JOBS = (
    "--range",
    "1-6",
    "--output",
    "{i}",
    "--shell",
    f"{NOTE}; [ {{i}} -lt 3 ] || {gate()}; echo {{i}} | tee {{i}}",
)
EACH_ONCE = [f"main/{n}" for n in range(1, 7)]


@pytest.fixture
def pair(sf, cluster, postgres):
    """A leader and a standby, and an agent and a user that know both."""
    cluster.serve(
        db=postgres.new_database(),
        store=sf.root / "store",
        leader_lease="2s",
        node_lost_after="16s",
    )
    port = free_port()
    standby = cluster.standby("standby", "--listen", f"127.0.0.1:{port}")
    assert standby.client.server().standby
    urls = f"http://127.0.0.1:{port},{cluster.url}"
    cluster.agent("ash", url=urls, cpus=2)
    return standby, cluster.user(urls)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_a_standby_takes_over_and_no_job_runs_twice(sf, cluster, pair, blow):
    standby, user = pair
    assert "standby" in standby("status", code=3).err
    run = user.spawn("run", *JOBS)
    until(lambda: sf.client.batches(1))
    sf.until_counts("1", succeeded=2, running=2)
    cluster.server.send_signal(blow)
    sf.touch()
    assert sorted(user.finish(run).lines) == [sf.read(str(n)).strip() for n in range(1, 7)]
    assert (sorted(sf.ran()), standby.client.audit().problems) == (EACH_ONCE, [])
    if blow == signal.SIGSTOP:
        cluster.server.send_signal(signal.SIGCONT)
        until(lambda: "waiting as a standby" in (sf.root / "server.log").read_text())
        kill(standby.process.pid)
        until(lambda: not sf.client.server().standby)
        assert user("run", "--", "echo", "again").out == "again\n"


def test_a_deposed_leader_cannot_commit_even_from_inside_a_transaction(postgres):
    url = postgres.new_database()
    old_lease, new_lease = Lease(url, "old", 600), Lease(url, "new", 0.001)
    old = old_lease.connect_as_leader()
    assert (new_lease.try_to_lead(), new_lease.leader) == (None, "old")
    with pytest.raises(Disconnected), old.transaction():
        old.run("count_batch")
        postgres.execute("UPDATE surefoot.leader SET expires_at = now()", url)
        new = until(new_lease.connect_as_leader)
    old.reconnect()
    with pytest.raises(Disconnected, match="become the leader"), old.transaction():
        old.run("count_batch")
    with new.transaction():
        assert (new.one_value(int, "last_batch_number"), new.epoch > old.epoch) == (0, True)
    for each in (old, new, old_lease, new_lease):
        each.close()


def test_a_node_refuses_an_older_epoch(sf, cluster, postgres):
    cluster.serve(db=postgres.new_database())
    agent = cluster.agent("ash")
    kill(agent.pid)
    epoch = next((sf.root / "ash/nodes").iterdir()) / "epoch"
    newer = str(int(os.readlink(epoch)) + 1000)
    epoch.unlink()
    epoch.symlink_to(newer)
    sf.detach("--shell", NOTE)
    cluster.agent("ash", wait=False)
    until(lambda: sf("node", "logs", "ash").out.count("reconnected") >= 2)
    assert sf.ran() == []


def test_a_restart_of_the_database_loses_nothing_and_kills_nothing(sf, cluster):
    postgres = Postgres(is_durable=True)
    try:
        cluster.serve(db=postgres.new_database(), node_lost_after="3s", local="cpus: 1")
        cluster.agent("ash")
        run = cluster.user().spawn("run", *JOBS)
        until(lambda: sf.client.batches(1))
        sf.until_counts("1", succeeded=2, running=2)
        postgres.crash()
        assert (
            "postgresql://" in sf("run", "--shell", NOTE, code=3).err
        )  # It takes over 3 s to say.
        sf.touch()
        postgres.start()
        assert len(sf.finish(run).lines) == 6
        assert (sorted(sf.ran()), {len(job.attempts) for job in sf.jobs("1")}) == (EACH_ONCE, {1})
        sf("audit")
        sf("server", "stop")
    finally:
        postgres.close()


def test_one_command_moves_a_live_ledger(sf, postgres):
    url = postgres.new_database()
    sf("run", "--values", "v=a,\udcff", "--shell", "echo {v}; false", code=1)
    token = sf("token", "create", "--role", "user").out
    sf.detach(*JOBS)
    sf.until_counts("2", succeeded=2, running=2)
    questions = [
        ("jobs", 1, "--json"),
        ("history", 1),
        ("logs", 1),
        ("token", "list"),
        ("why", "--file", "1"),
    ]
    before = [sf(*each).raw for each in questions]

    assert "Moved 8 jobs and 6 attempts" in sf("server", "move", "--db", url).out
    assert [sf(*each).raw for each in questions] == before
    assert (sf.client.server().ledger, token.split("_")[1].encode() in before[3]) == (
        url.replace("test@", ""),
        True,
    )
    sf.touch()
    sf("wait", 2)
    assert (sf.json("run", *JOBS)["cached"], sorted(sf.ran()), sf.status().id) == (6, EACH_ONCE, 3)

    sf("server", "stop")
    sf.use_home(sf.root / "another")
    sf("run", "--", "true")
    assert "already holds a ledger" in sf("server", "move", "--db", url, code=2).err
    sf("status", 1)


def test_a_database_that_is_absent_or_newer_is_refused_without_its_password(sf, postgres):
    said = sf(
        "server", "run", "--db", f"postgresql://a:hunter2@127.0.0.1:{free_port()}/x", code=3
    ).err
    assert ("refused" in said, "hunter2" in said) == (True, False)
    Lease(url := postgres.new_database(), "a test", 1).close()
    postgres.execute("UPDATE surefoot.format SET version = 999", url)
    with pytest.raises(LedgerError, match="format 999"):
        Lease(url, "a test", 1)
    sf("run", "--", "true")


def test_a_move_to_an_absent_database_leaves_the_server_running(sf, postgres):
    sf("server", "start")
    sf("server", "move", "--db", postgres.url("absent"), code=3)
    assert sf.client.server().running


def test_a_leader_or_standby_that_cannot_remember_its_flags_refuses_to_start(sf, cluster, postgres):
    def refusal(home):
        home.mkdir(exist_ok=True)
        (home / "server-flags.json.new").symlink_to("/dev/full")
        env = sf.env | {"SUREFOOT_HOME": str(home)}
        return sf("server", "run", "--db", url, env=env, code=3).err

    url = postgres.new_database()
    assert "one/server-flags.json: No space left" in refusal(sf.root / "one")
    cluster.serve(db=url)
    assert "two/server-flags.json: No space left" in refusal(sf.root / "two")


def test_the_server_carries_on_when_its_connection_is_cut_again_and_again(sf, cluster, postgres):
    url = postgres.new_database()
    server = cluster.serve(db=url, local="cpus: 2")
    run = sf.spawn(
        "run", "--range", "1-600", "--output", "n/{i}", "--shell", f"{NOTE}; echo {{i}} > n/{{i}}"
    )
    cut = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
              WHERE datname = current_database() AND pid <> pg_backend_pid()"""
    for done in range(30, 600, 30):
        until(lambda done=done: len(sf.words("record")) >= done or server.poll() is not None)
        postgres.execute(cut, url)
    sf.finish(run)
    assert server.poll() is None, cluster.logs()
    assert sorted(sf.ran()) == sorted(f"main/{n}" for n in range(1, 601))
    assert [sf.words(f"n/{n}") for n in range(1, 601)] == [[str(n)] for n in range(1, 601)]
