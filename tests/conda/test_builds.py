"""Builders and `gc` that share a directory never give a job half of an environment."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import pytest
from msgspec.structs import replace

from surefoot.conda import builds
from surefoot.conda.builds import Build
from surefoot.conda.environments import Environments, User
from surefoot.conda.platforms import this_platform
from surefoot.conda.removal import Removal
from surefoot.conda.requests import BadEnvironment
from surefoot.protocol import codec
from surefoot.spec.conda import CondaEnvironment, CondaPackage
from tests.support.harness import is_alive, until

BUILDER = """
import os, sys
from surefoot.conda.environments import Environments, User
from surefoot.protocol import codec
from surefoot.spec.conda import CondaEnvironment
environment = codec.decode(sys.argv[2].encode(), CondaEnvironment)
Environments(sys.argv[1]).activate(environment, User(1, os.environ))
"""
# Only a builder that has HANG set is slow.
SCRIPT = 'echo $$ >> "$LOG"; [ -z "$HANG" ] || exec sleep 100; touch "$PREFIX/whole"'


@pytest.fixture
def log(tmp_path, monkeypatch):
    """The ids of the post-link scripts that have run."""
    monkeypatch.setenv("LOG", str(path := tmp_path / "log"))
    path.touch()
    return lambda: path.read_text().split()


@pytest.fixture
def environment(channel, log):
    archive = channel.add("tool", "1", {"bin/.tool-post-link.sh": SCRIPT})
    checksum = sha256(archive.read_bytes()).hexdigest()
    package = CondaPackage("tool", "1", "0", checksum, str(archive.relative_to(channel.mirror)))
    return CondaEnvironment(specs=("tool",), platform=this_platform(), packages=(package,))


@pytest.fixture
def stuck_builder(tmp_path, environment, log):
    argv = sys.executable, "-c", BUILDER, tmp_path, codec.encode(environment)
    with subprocess.Popen(argv, env=os.environ | {"HANG": "1"}) as process:
        until(log)
        yield process
        process.kill()


def now():
    return time.time_ns() // 1000


def prefixes(store):
    return sorted(store.glob("conda/envs/*/????????-*/env"))


def collect(store):
    (removal := Removal(time.time() + 60)).sweep(str(store))
    return removal.environments


def test_nodes_that_share_a_store_build_once_and_gc_waits_for_the_last_job(
    tmp_path, environment, log
):
    users = [User(now() + at, os.environ) for at in range(8)]
    with ThreadPoolExecutor(8) as nodes:
        found = list(nodes.map(lambda u: Environments(tmp_path).activate(environment, u), users))
    assert len(log()) == len(prefixes(tmp_path)) == 1
    assert all(each == found[0] for each in found)
    for user in users:
        assert collect(tmp_path) == 0
        Environments(tmp_path).release(environment.digest(), user.id)
    assert collect(tmp_path) == 1
    assert list(tmp_path.glob("conda/*/*")) == []


def test_a_killed_build_is_never_used(tmp_path, environment, log, stuck_builder):
    assert collect(tmp_path) == 0
    (half,) = prefixes(tmp_path)
    stuck_builder.kill()
    variables = Environments(tmp_path).activate(environment, User(now(), os.environ))
    until(lambda: not is_alive(log()[0]))
    assert collect(tmp_path) == 1
    (whole,) = prefixes(tmp_path)
    assert whole != half and (whole / "whole").exists()
    assert str(whole) in variables["SUREFOOT_ACTIVATE"]


def test_a_frozen_builder_holds_nobody_up_for_ever(
    tmp_path, environment, stuck_builder, monkeypatch
):
    stuck_builder.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(builds, "SILENCE_SECONDS", 0.1)
    variables = Environments(tmp_path).activate(environment, User(now(), os.environ))
    (whole,) = (each for each in prefixes(tmp_path) if (each / "whole").exists())
    assert str(whole) in variables["SUREFOOT_ACTIVATE"]


def test_a_build_that_gc_has_taken_for_abandoned_cannot_be_completed(tmp_path):
    build = Build.new_in(str(tmp_path))
    with build.in_progress():
        assert not build.add_user(1)
        Build(build.path).remove_if_incomplete()
        os.makedirs(f"{build.prefix}/rest")
        with pytest.raises(FileNotFoundError):
            build.complete()
    assert not build.add_user(1) and not Path(build.path).exists()


def test_a_user_that_a_lost_node_left_keeps_an_environment_only_for_a_week(tmp_path):
    build = Build.new_in(f"{Environments(tmp_path).envs}/name")
    with build.in_progress():
        build.complete()
    for days, removed in ((6, 0), (8, 1)):
        user = now() - days * 86400 * 10**6
        assert build.add_user(user)
        assert collect(tmp_path) == removed
        build.remove_user(user)


def test_other_bytes_or_another_platform_are_refused(tmp_path, environment, channel):
    environments, user = Environments(tmp_path), User(now(), os.environ)
    with pytest.raises(BadEnvironment, match="solved for linux-riscv64, but this machine is"):
        environments.activate(replace(environment, platform="linux-riscv64"), user)
    with pytest.raises(BadEnvironment, match="it was not solved"):
        environments.activate(replace(environment, packages=()), user)
    channel.add("tool", "1", {"bin/tool": "something else"})
    with pytest.raises(BadEnvironment, match=r"checksum mismatch for file://.*/tool-1-0"):
        environments.activate(environment, user)
    assert list(tmp_path.glob("conda/envs/*/*")) == []
