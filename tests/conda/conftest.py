import pytest

from tests.support.conda_channel import CondaChannel


@pytest.fixture
def channel(tmp_path, monkeypatch):
    made = CondaChannel(tmp_path / "mirror")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", made.variables["CONDA_CHANNEL_ALIAS"])
    return made


@pytest.fixture
def sf(sf, channel):
    sf.env |= channel.variables
    return sf
