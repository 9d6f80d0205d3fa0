"""What a node stores, or refuses to store, when an attempt has ended."""

import subprocess

import pytest

from surefoot.node.files.attempt_tracker import Manifest, StagedAttempt
from surefoot.node.files.stage_out import collect
from surefoot.protocol.link import Ended
from surefoot.protocol.states import Reason
from surefoot.spec.files import OutputPath
from surefoot.storage.directory_objects import Objects
from surefoot.storage.local.digests import Digests


@pytest.fixture
def store(tmp_path):
    return Objects(str(tmp_path / "store"), Digests(str(tmp_path / "digests")))


def attempt_that_ran(script, output, root):
    (directory := root / "1").mkdir()
    if parent := output.rpartition("/")[0]:
        (directory / parent).mkdir()  # Staging makes the directories of the outputs.
    subprocess.run(["sh", "-ec", script], cwd=directory, check=True)
    manifest = Manifest(1, "/", str(directory), True, [], [OutputPath(output)], [])
    return StagedAttempt(manifest, ended=Ended(1, Reason.SUCCEEDED))


@pytest.mark.parametrize(
    ("output", "script", "reason", "evidence"),
    [
        ("o", "touch other", "output_missing", 'undeclared files: "other"'),
        ("o", "mkdir o", "output_invalid", "declare it as o/"),
        ("o", "mkfifo o", "output_invalid", "neither a regular file"),
        ("o", "ln -s OUTSIDE/secret o", "output_invalid", "outside the job's directory"),
        ("o/", "ln -s OUTSIDE/secret o/x", "output_invalid", "outside the job's directory"),
        ("o/secret", "rmdir o; ln -s OUTSIDE o", "output_invalid", "outside the job's directory"),
        ("o/", "ln -s . o/loop", "output_invalid", "loop"),
    ],
)
def test_an_output_that_is_not_as_declared_fails_its_attempt(
    tmp_path, store, output, script, reason, evidence
):
    (tmp_path / "secret").write_text("secret")
    attempt = attempt_that_ran(script.replace("OUTSIDE", str(tmp_path)), output, tmp_path)
    finished = collect(attempt, store)
    assert finished.ended.reason == reason
    assert evidence in finished.ended.evidence
    assert not finished.files
    assert not list(tmp_path.glob("store/objects/*/*"))


def test_modes_survive_an_agent_that_dies_after_storing_and_before_reporting(tmp_path, store):
    attempt = attempt_that_ran("echo x > o; chmod 664 o", "o", tmp_path)
    first, second = collect(attempt, store), collect(attempt, store)
    assert first.files == second.files
    assert first.files[0].mode == 0o664
