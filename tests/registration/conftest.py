import pytest

from birdsight.registration import calibrate
from birdsight.simulation import simulate


@pytest.fixture(scope="session")
def yard():
    return simulate("demo", 3, duration_s=45, detector="confident")


@pytest.fixture(scope="session")
def yard_rig(yard):
    return calibrate(yard.sightings)
