"""Machines from a name or a pool's `template`, with no cloud."""

import pytest
from pydantic import ValidationError

from fleet.config import Config
from fleet.config.machines import Prices, Template
from fleet.machine_types import parse_type
from fleet.machines import GPU_LABEL, named_machine, offline_machine


def offline(**fields):
    pool = {"name": "burst", "kind": "elastic", "max": 3, "migs": ["us-central1-a/burst"]} | fields
    config = Config.model_validate({"project": "p", "pools": [pool]})
    return offline_machine(config, config.pools[0], "us-central1-a")


@pytest.mark.parametrize(
    "expected",
    [
        ("e2-medium", 2, 4096, "amd64", "", 0),
        ("e2-highcpu-8", 8, 8192, "amd64", "", 0),
        ("n1-standard-8", 8, 30720, "amd64", "", 0),
        ("n1-highcpu-2", 2, 1843, "amd64", "", 0),
        ("c4-standard-4", 4, 15360, "amd64", "", 0),
        ("t2a-standard-4", 4, 16384, "arm64", "", 0),
        ("custom-6-23040-ext", 6, 23040, "amd64", "", 0),
        ("e2-custom-micro-2048", 2, 2048, "amd64", "", 0),
        ("g2-standard-8", 8, 32768, "amd64", "nvidia-l4", 1),
        ("g2-standard-48", 48, 196608, "amd64", "nvidia-l4", 4),
        ("a2-highgpu-2g", 24, 174080, "amd64", "nvidia-tesla-a100", 2),
    ],
)
def test_a_name_gives_the_shape(expected):
    assert parse_type(expected[0]) == expected


def test_a_pool_can_name_its_machine():
    machine = offline(template={"machine_type": "n1-standard-8", "spot": True, "gpu_type": "nvidia-tesla-t4"})
    assert machine == named_machine("n1-standard-8", True, "nvidia-tesla-t4", 1, "us-central1-a")
    assert (machine.spot, machine.allocatable.gpu, machine.labels[GPU_LABEL]) == (True, 1, "nvidia-tesla-t4")
    assert machine.price == pytest.approx(0.38 * 0.35 + 0.11 + 10 / 730, rel=0.001)


def test_a_pools_price_is_all_included():
    machine = offline(template={"machine_type": "x9-standard-8"}, price=0.25)
    assert (machine.price, machine.estimated) == (0.25, False)


def test_a_pool_that_names_no_machine_is_told_how():
    with pytest.raises(ValueError, match=r"pool burst .*machine_type"):
        offline()


@pytest.mark.parametrize(
    ("section", "fields", "remedy"),
    [
        (Template, {"machine_type": "big"}, "like e2-standard-4"),
        (Template, {"taints": ["dedicated=batch"]}, "key=value:Effect"),
        (Template, {"labels": {"team": "a b"}}, "not a node label"),
        (Template, {"memory": "0"}, "like 13Gi"),
        (Template, {"cpu": "0"}, "like 4 or 3920m"),
        (Template, {"max_pods": 0}, "greater than or equal to 1"),
        (Prices, {"machines": {"e2-medium": {}}}, "on_demand, spot or both"),
        (Prices, {"gpus": {"nvidia-l4": {"spot": 0}}}, "equal to 0.0001"),
    ],
)
def test_bad_overrides_get_a_remedy(section, fields, remedy):
    with pytest.raises(ValidationError, match=remedy):
        section.model_validate(fields)
