"""The keeper's own guards, which hold whatever its agent sends."""

import os
import signal
import subprocess

import pytest

from surefoot.node.keeper import linux, spawn
from surefoot.node.keeper.job_accounts import JobAccounts
from surefoot.storage.local.unix_accounts import BadAccount, UnixAccount
from tests.support.needs import need_root


@pytest.mark.parametrize("name", [None, "root"])
def test_a_keeper_for_accounts_never_starts_a_job_as_itself(name):
    with pytest.raises(BadAccount):
        JobAccounts(are_required=True).find(name)


def test_an_account_that_stops_a_starting_job_cannot_hang_the_keeper():
    need_root()
    reader, writer = os.pipe()
    account = UnixAccount("ada", 4242, 4242, (), "/")
    confinement = spawn.Confinement([(writer, 1), (writer, 2)], None, None, None, account)
    pid = spawn._fork(confinement, lambda: os.kill(os.getpid(), signal.SIGSTOP))
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
    os.close(reader)
    os.close(writer)


def test_root_finds_the_mark_of_another_accounts_process():
    """In a container, root may be refused the system call that reads it."""
    need_root()
    command = ["bash", "-c", "ulimit -S -x 77; echo; read"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, user=4242, cwd="/", **pipes) as process:
        process.stdout.readline()
        assert linux.mark_of(process.pid) == 77
