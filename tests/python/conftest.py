import pytest

import surefoot


@pytest.fixture
def batch(sf, monkeypatch):
    """A new batch in the test's project. Other batches made in the test use the same server."""
    monkeypatch.chdir(sf.work)
    for name in ("SUREFOOT_HOME", "WORK"):
        monkeypatch.setenv(name, sf.env[name])
    return surefoot.Batch("test")
