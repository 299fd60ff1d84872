"""Machines from a name or a pool's `template`, with no cloud."""

import pytest
from pydantic import ValidationError

from fleet.catalog.machines import named_machine, offline_machine
from fleet.catalog.price_table import built_in
from fleet.config import Config
from fleet.config.machines import Prices, Template
from fleet.core.constraints import GPU_LABEL
from fleet.core.machine_types import parse_type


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
        ("a3-highgpu-8g", 208, 1872 * 1024, "amd64", "nvidia-h100-80gb", 8),
        ("a3-ultragpu-8g-nolssd", 224, 2952 * 1024, "amd64", "nvidia-h200-141gb", 8),
        ("a4x-highgpu-4g", 140, 884 * 1024, "arm64", "nvidia-gb200", 4),
        ("g4-standard-6", 6, 22 * 1024, "amd64", "nvidia-rtx-pro-6000", 1),
        ("g4-standard-192", 192, 720 * 1024, "amd64", "nvidia-rtx-pro-6000", 4),
        ("c2d-highcpu-56", 56, 112 * 1024, "amd64", "", 0),
        ("c3d-highcpu-90", 90, 177 * 1024, "amd64", "", 0),
        ("c4-standard-2", 2, 7 * 1024, "amd64", "", 0),
        ("c4a-highmem-8-lssd", 8, 64 * 1024, "arm64", "", 0),
        ("c4d-highcpu-4", 4, 7 * 1024, "amd64", "", 0),
        ("c4d-standard-384-metal", 384, 1536 * 1024, "amd64", "", 0),
        ("n4a-standard-1", 1, 4096, "arm64", "", 0),
        ("n4d-highcpu-96", 96, 192 * 1024, "amd64", "", 0),
        ("n2-highmem-128", 128, 864 * 1024, "amd64", "", 0),
        ("m4-ultramem-56", 56, 1488 * 1024, "amd64", "", 0),
        ("z3-highmem-14-standardlssd", 14, 112 * 1024, "amd64", "", 0),
    ],
)
def test_a_name_gives_the_shape(expected):
    assert parse_type(expected[0]) == expected


def test_a_pool_can_name_its_machine():
    machine = offline(template={"machine_type": "n1-standard-8", "spot": True, "gpu_type": "nvidia-tesla-t4"})
    assert machine == named_machine("n1-standard-8", True, "nvidia-tesla-t4", 1, "us-central1-a")
    assert (machine.spot, machine.allocatable.gpu, machine.labels[GPU_LABEL]) == (True, 1, "nvidia-tesla-t4")
    assert machine.price == pytest.approx(
        named_machine("n1-standard-8", True).price + built_in().rates["us-central1", "nvidia-tesla-t4"].spot
    )


def test_a_machine_is_priced_in_the_region_of_its_zone():
    iowa, sao_paulo = (
        named_machine("n2-standard-8", zone=z) for z in ("us-central1-f", "southamerica-east1-b")
    )
    assert sao_paulo.price > 1.4 * iowa.price
    assert iowa.price == named_machine("n2-standard-8").price
    assert not sao_paulo.estimated


def test_a_pools_price_is_all_included():
    machine = offline(template={"machine_type": "x9-standard-8"}, price=0.25)
    assert (machine.price, machine.estimated) == (0.25, ())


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
