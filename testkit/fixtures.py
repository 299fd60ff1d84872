"""Fixtures with real programs in them. Each test gets a control plane of its own."""

import pytest

from testkit import tools
from testkit.control_plane import ControlPlane
from testkit.world import World


@pytest.fixture
def api_server(tmp_path):
    """A ControlPlane with only etcd and the API server running."""
    plane = ControlPlane(tmp_path)
    try:
        yield plane.start()
    finally:
        plane.stop()


@pytest.fixture
def cluster(tmp_path):
    """A World with no autoscaler, which therefore runs on every machine."""
    with World(tmp_path) as world:
        world.open()
        yield world


@pytest.fixture(
    scope="session", params=tools.named_autoscalers() or [None], ids=lambda p: p.name if p else "image"
)
def autoscaler_binary(request):
    return request.param or tools.autoscaler_from_image()


@pytest.fixture
def world(autoscaler_binary, cluster):
    """A World with the real autoscaler. The test runs once for each binary."""
    cluster.autoscaler_binary = autoscaler_binary
    return cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    world = getattr(item, "funcargs", {}).get("cluster")
    if call.when == "call" and report.failed and isinstance(world, World):
        report.sections.append(("the cluster", world.report()))
    return report
