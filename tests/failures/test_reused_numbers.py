"""After a restore, a client never takes another batch with the same number for its own."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

import surefoot
from surefoot.bridges.snakemake import SnakemakeRun
from tests.support.harness import gate, is_alive, until

pytestmark = pytest.mark.sqlite_only
GONE = "the batch 1 that was being followed is gone"
FUTURE = """
import time, surefoot

def call():
    time.sleep(300)

with surefoot.Executor() as executor:
    future = executor.submit(call)
    while not future.running():
        time.sleep(0.02)
    print("running", flush=True)
    print(future.exception())
"""


@pytest.fixture(autouse=True)
def backup(sf, monkeypatch):
    monkeypatch.setenv("SUREFOOT_HOME", str(sf.home))
    monkeypatch.chdir(sf.work)
    sf("backup", "empty.db")


def restore_and_submit(sf, *other):
    keeper = sf.keeper_pid()
    sf("server", "stop")
    os.kill(keeper, signal.SIGTERM)
    until(lambda: not is_alive(keeper))
    for path in sf.home.glob("ledger.db*"):
        path.unlink()
    sf("restore", "empty.db")
    assert sf.detach(*other) == "1"


def test_run_and_logs_do_not_follow_or_cancel_the_other_batch(sf):
    script = f"[ {{i}} = 1 ] && echo mine || {{ echo mine; {gate('never')}; }}"
    attached = sf.spawn("run", "--range", "1-2", "--shell", script)
    assert attached.stdout.readline() == b"mine\n"
    followers = [sf.spawn("logs", "-f", address) for address in ("1", "1/main/2")]
    for follower in followers:
        assert follower.stdout.readline() == b"mine\n"
    for client in (attached, *followers):
        client.send_signal(signal.SIGSTOP)
    restore_and_submit(sf, "--range", "1-2", "--shell", f"echo the other one; {gate()}")

    attached.send_signal(signal.SIGINT)
    for client in (attached, *followers):
        client.send_signal(signal.SIGCONT)
        result = sf.finish(client, code=2)
        assert (result.out, GONE in result.err) == ("", True)
    sf.touch()
    sf("wait", 1)


def test_wait_does_not_report_the_other_batchs_success(sf):
    sf.detach("--shell", gate("never"))
    terminal, its_stderr = os.openpty()
    waiting = sf.spawn("wait", 1, stderr=its_stderr, env=sf.env | {"TERM": "xterm"})
    os.close(its_stderr)
    with open(terminal, "rb", buffering=0) as screen:
        assert screen.read(1), "it draws its progress once it has found the batch"
        waiting.send_signal(signal.SIGSTOP)
        restore_and_submit(sf, "--", "true")
        sf("wait", 1)
        waiting.send_signal(signal.SIGCONT)
        sf.finish(waiting, code=2)
        assert GONE.encode() in screen.read(1 << 16)


def test_a_handle_and_the_snakemake_bridge_keep_to_their_own_batch(sf):
    run = SnakemakeRun(str(sf.work), None, None, {})
    rule = SimpleNamespace(
        name="a", threads=1, resources={}, wildcards_dict={}, is_group=lambda: False
    )
    (address,) = run.submit([(rule, "sleep 300")])
    handle = surefoot.Handle(1)
    assert handle.status().is_live
    restore_and_submit(sf, "--shell", gate())

    batch = surefoot.Batch("later")
    batch.step("a", run="true")
    for call in (handle.status, handle.wait, handle.jobs, handle.why, handle.cancel):
        with pytest.raises(surefoot.BadInput, match=GONE):
            call()
    for relation in ("after", "into"):
        with pytest.raises(surefoot.BadInput, match=GONE):
            batch.submit(**{relation: handle})
    run.catch_up()
    assert GONE in run.ended[address]
    run.cancel()
    sf.touch()
    assert surefoot.Handle(1).wait().state == "succeeded"


def test_a_future_fails_and_does_not_wait_for_ever(sf):
    command = [sys.executable, "-c", FUTURE]
    with subprocess.Popen(command, cwd=sf.work, env=sf.env, stdout=subprocess.PIPE) as program:
        try:
            assert program.stdout.readline() == b"running\n"
            program.send_signal(signal.SIGSTOP)
            restore_and_submit(sf, "--", "true")
            program.send_signal(signal.SIGCONT)
            assert GONE.encode() in program.communicate(timeout=60)[0]
        finally:
            program.kill()
