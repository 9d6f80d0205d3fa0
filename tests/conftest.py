import pytest
from hypothesis import settings

from tests.support.harness import Surefoot
from tests.support.simulation import Simulation

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def sf(tmp_path):
    surefoot = Surefoot(tmp_path)
    yield surefoot
    surefoot.close()


@pytest.fixture
def sim():
    simulation = Simulation()
    yield simulation
    simulation.database.close()
