"""A copy of a home, or of an agent's directory, never touches the original's jobs."""

import copy
import json
import os
import shutil
import subprocess

import pytest

from surefoot.storage.local.home_identity import Location
from tests.support.harness import gate, is_alive, kill, until

JOB = ("--on-lost", "fail", "--output", "o", "--shell")
SCRIPT = f"echo $$ >> $WORK/pids; {gate()}; echo made > o"
# A cloud whose machines are processes, and which any home can list and stop.
CLOUD = {
    "launch": """
        cd $WORK; cat > $SUREFOOT_NODE.boot
        setsid sh $SUREFOOT_NODE.boot > $SUREFOOT_NODE.out 2>&1 &
        echo $! > $SUREFOOT_NODE.vm
    """,
    "list": """
        cd $WORK
        for vm in $(ls | grep '.vm$'); do
          grep -qs '^State:.[^Z]' /proc/$(cat $vm)/status && echo ${vm%.vm}
        done
        echo listed >> $SUREFOOT_HOME.listings
    """,
    "stop": "cd $WORK; kill $(cat $SUREFOOT_NODE.vm) || true",
}


def copy_files(source, target, *flags):
    """Files of a live home may vanish while they are copied, which is not the test's concern."""
    subprocess.run(["cp", "-a", *flags, source, target], check=False)


@pytest.fixture
def other(sf):
    """A user of a second home, which the test makes."""
    user = copy.copy(sf)
    user.env, user._spawned = dict(sf.env), []
    user.use_home(sf.root / "copy")
    yield user
    user.close()


def start_job(sf, *flags):
    sf.detach(*flags, *JOB, SCRIPT)
    sf.until_words("pids", 1)
    sf.until_counts("1", running=1)


def assert_job_ran_once(sf):
    sf.touch()
    sf("wait", 1)
    assert (len(sf.words("pids")), len(sf.job("1").attempts), sf.read("o")) == (1, 1, "made\n")


@pytest.mark.sqlite_only
def test_a_copy_is_refused_until_it_is_restored_and_then_lives_apart(sf, other):
    start_job(sf)
    sf.detach("--pool", "absent", "--", "true")
    sf("schedule", "set", "leap", "--cron", "0 0 29 2 *", "--", "true")
    copy_files(sf.home, other.home)
    refusal = other("status", code=3).err
    assert f"is a copy of {sf.home}" in refusal
    assert f"surefoot restore {other.home}/ledger.db" in refusal

    said = other("restore", other.home / "ledger.db").out
    assert (
        "Batch 2 had not ended, so it is now paused" in said and "Schedule leap is paused" in said
    )
    assert other.json("schedule", "list")["progress"]["next_at"] is None
    assert other("run", "--", "echo", "its own").out == "its own\n"
    assert "another ledger" in other.json("gc", "--older-than", "0s")["warnings"][0]
    assert_job_ran_once(sf)


def test_a_copy_that_is_declared_the_original_still_leaves_the_keeper_alone(sf, other):
    """On PostgreSQL, this is a standby that was made by copying, and that then takes the lead."""
    start_job(sf)
    copy_files(sf.home, other.home)
    assert f"delete {other.home}/location" in other("status", code=3).err
    (other.home / "location").unlink()
    sf("server", "stop")
    other("run", "--", "true")
    other("server", "stop")
    assert_job_ran_once(sf)


@pytest.mark.sqlite_only
@pytest.mark.slow
def test_a_copy_of_an_earlier_releases_home_leaves_the_keeper_alone(sf, other):
    start_job(sf)
    copy_files(sf.home, other.home)
    (other.home / "location").unlink()
    (path,) = other.home.glob("nodes/*/node.json")
    identity = json.loads(path.read_text())
    del identity["location"], identity["host"]
    path.write_text(json.dumps(identity))
    other("status")
    assert not path.exists()
    other("server", "stop")
    assert_job_ran_once(sf)


@pytest.mark.sqlite_only
def test_a_copy_made_of_hard_links_cannot_cancel_or_restore(sf, other):
    start_job(sf)
    copy_files(sf.home, other.home, "--link")
    assert "is a copy of" in other("cancel", 1, code=3).err
    assert "is a copy of" in other("doctor", code=1).out
    assert "is a hard link" in other("restore", other.home / "ledger.db", code=2).err
    (other.home / "ledger.db").unlink()
    (other.home / "ledger.db").symlink_to(sf.home / "ledger.db")
    assert "is a symbolic link" in other("restore", other.home / "ledger.db", code=2).err
    shutil.rmtree(other.home)
    assert_job_ran_once(sf)


@pytest.mark.sqlite_only
@pytest.mark.slow
def test_a_restored_copy_does_not_listen_where_the_originals_agents_call(sf, other, cluster):
    cluster.serve()
    copy_files(sf.home, other.home)
    sf("server", "stop")
    other.configure(listen=f"127.0.0.1:{cluster.port}")
    assert "remove listen" in other("restore", other.home / "ledger.db", code=2).err
    other.configure()
    other("restore", other.home / "ledger.db")
    assert other.json("server", "start")["url"] is None


@pytest.mark.one_ledger
def test_a_copy_of_an_agents_directory_joins_as_a_new_node(sf, cluster):
    cluster.serve()
    cluster.agent("ash")
    start_job(sf)
    copy_files(sf.root / "ash", sf.root / "birch")
    cluster.agent("birch")
    assert cluster.state_of("ash") == "ready"
    assert_job_ran_once(sf)


@pytest.mark.sqlite_only
def test_a_renamed_home_keeps_its_running_job(sf):
    sf.detach("--shell", f"echo $$ >> pids; {gate()}; head -c 9000000 /dev/zero")
    sf.until_counts("1", running=1)
    sf("server", "stop")
    sf.use_home(sf.home.rename(sf.root / "renamed"))
    sf.touch()
    sf("wait", 1)
    assert (len(sf.words("pids")), len(sf("logs", 1).raw)) == (1, 9_000_000)


@pytest.mark.sqlite_only
@pytest.mark.slow
def test_a_copy_in_the_originals_place_does_not_take_the_live_keeper_for_dead(sf):
    start_job(sf)
    kill(sf.server_pid())
    aside = sf.home.rename(sf.root / "aside")
    copy_files(aside, sf.home)
    sf("status")
    sf("server", "stop")
    shutil.rmtree(sf.home)
    aside.rename(sf.home)
    assert_job_ran_once(sf)


def test_a_snapshot_with_the_same_inode_number_is_a_copy():
    # The roots of these two file systems both have inode 1, as two snapshots of a directory would.
    assert os.stat("/proc").st_ino == os.stat("/sys").st_ino
    assert Location.of("/proc").was_copied_to("/sys")
    assert not Location(b"/no/longer/there", os.stat("/sys").st_ino).was_copied_to("/sys")


@pytest.mark.one_ledger
@pytest.mark.slow
def test_a_trial_restore_does_not_stop_the_originals_pool(sf, other, pools, request):
    pools.apply(engine="command", command=CLOUD, server="127.0.0.1", scale={"max": 1})
    start_job(sf, "--pool", "here")
    (node,) = pools.nodes()
    sf("backup", "trial.db")
    sf("server", "stop")
    other.db = sf.db and request.getfixturevalue("postgres").new_database()
    other.configure()
    assert f"named {node.id.removesuffix('1')}N still belong" in other("restore", "trial.db").out
    other("server", "start")
    other.until_words(f"{other.home}.listings", 2)  # The first round has stopped all that it would.
    sf("server", "start")
    assert_job_ran_once(sf)


@pytest.mark.slow
def test_a_restore_in_the_home_of_the_backup_stops_the_pools_old_nodes(sf, pools, request):
    pools.apply(engine="command", command=CLOUD, server="127.0.0.1", scale={"max": 1})
    start_job(sf, "--pool", "here")
    sf("backup", "real.db")
    sf("server", "stop")
    for path in sf.home.glob("ledger.db*"):
        path.unlink()
    sf.db = sf.db and request.getfixturevalue("postgres").new_database()
    sf.configure()
    assert "still belong to the original" not in sf("restore", "real.db").out
    sf("server", "start")
    until(lambda: not is_alive(*sf.words("pids")))
