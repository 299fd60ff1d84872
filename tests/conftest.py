import pytest
from hypothesis import HealthCheck, settings

from sandbox import guard
from sandbox.emulator import Cloud, Emulator

guard.install()

settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def _stays_on_loopback():
    yield
    refused, guard.refused[:] = list(guard.refused), []
    assert not refused, f"the test tried to reach {refused}"


@pytest.fixture
def replicated(monkeypatch):
    """Plan as if every workload had Ready replicas to spare, beyond the few that the test builds."""
    monkeypatch.setattr("fleet.disruption.availability.allowance", lambda size: size)
    monkeypatch.setattr("fleet.disruption.availability.Availability.recovering", lambda *_: None)
    monkeypatch.setattr("fleet.tuning.EVICTED_AT_ONCE", 1000)


@pytest.fixture
def cloud():
    return Cloud()


@pytest.fixture
def emulator(cloud):
    """`cloud`, served over HTTP at `emulator.url`."""
    with Emulator(cloud) as served:
        yield served


def pytest_collection_modifyitems(items):
    """The test that waits out a stockout's ban sets the length of a parallel run, so it starts first."""
    items.sort(key=lambda item: not item.get_closest_marker("longest"))
