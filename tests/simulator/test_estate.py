import pytest

from fleet.config import Config
from simulator.estate import from_config


def estate(pool, fixed=None):
    return from_config(Config.model_validate({"project": "p", "pools": [pool]}), fixed)


@pytest.mark.parametrize(
    ("name", "mig", "template", "machine", "guessed"),
    [
        ("highmem-4", "a", {"machine_type": "c3-standard-8"}, "c3-standard-8", False),
        ("highmem-4", "a", {}, "e2-highmem-4", True),
        ("highmem-4", "prod-n2d-highmem-4-a", {}, "n2d-highmem-4", True),
        ("burst", "e2-medium-a", {}, "e2-medium", True),
        ("small", "a", {"cpu": "7500m", "memory": "20Gi"}, "e2-custom-8-20480", True),
        ("small", "a", {}, "e2-standard-4", True),
    ],
)
def test_a_pools_machine_is_stated_or_openly_guessed(name, mig, template, machine, guessed):
    found = estate(
        {"name": name, "kind": "elastic", "max": 1, "migs": [f"us-central1-a/{mig}"], "template": template}
    )
    assert found.machines[name].type == machine
    assert any(machine in note for note in found.notes) == guessed


def test_a_fixed_pools_nodes_are_shared_over_its_migs():
    pool = {"name": "base", "kind": "fixed", "migs": ["us-central1-a/a", "us-central1-b/b"]}
    assert [group.target for group in estate(pool, {"base": 5}).groups] == [3, 2]
