import pytest

from tests.provider.rig import BASE, A, B, C, Rig


@pytest.fixture
def rig():
    """Three empty zonal MIGs, and a fourth with three VMs."""
    rig = Rig(boot_time=5, delete_time=5)
    for mig in (A, B, C):
        rig.cloud.add_mig(mig, "e2-standard-4")
    rig.cloud.add_mig(BASE, "e2-medium", 3)
    return rig
