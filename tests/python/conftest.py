import subprocess
import sys
import textwrap

import pytest

import surefoot


@pytest.fixture
def batch(sf, monkeypatch):
    """A new batch in the test's project. Other batches made in the test use the same server."""
    monkeypatch.chdir(sf.work)
    for name in ("SUREFOOT_HOME", "WORK"):
        monkeypatch.setenv(name, sf.env[name])
    return surefoot.Batch("test")


@pytest.fixture
def here(sf, monkeypatch):
    """Make the executors of this process use the test's server and project."""
    monkeypatch.chdir(sf.work)
    for name in ("SUREFOOT_HOME", "WORK", "SUREFOOT_CONTAINER_RUNTIME"):
        monkeypatch.setenv(name, sf.env[name])


@pytest.fixture
def script(sf):
    """Run a Python program in the test's project, and return the lines that it prints."""

    def run(text, *arguments, name="script.py"):
        sf.write(name, textwrap.dedent(text))
        command = [sys.executable, name, *arguments]
        done = subprocess.run(command, cwd=sf.work, env=sf.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run
