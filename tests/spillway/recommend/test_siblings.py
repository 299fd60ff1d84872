"""Whatever pool is looked at, Compute Engine would sell it, and it is like the one that it is modelled on."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.catalog import on_sale
from fleet.catalog.machines import named_machine, resizer, vm_of
from fleet.config import Config
from fleet.config.machines import Prices
from fleet.core.machine_types import parse_type
from fleet.core.quantity import GIB, MIB
from fleet.core.resources import NOTHING, Resources
from simulator import estate
from spillway.recommend import siblings
from spillway.recommend.today import Supply

ZONE = "us-central1-a"
G2_GIB = {4: (16, 32), 8: (32, 54), 12: (48, 54), 16: (54, 64), 24: (96, 108), 32: (96, 128)}


def is_valid(name):
    """Google's rules for custom types, stated apart from the catalogue's."""
    family, cpus, mib = re.fullmatch(r"(?:(\w+)-)?custom-(\d+)-(\d+)", name).groups()
    cpus, mib = int(cpus), int(mib)
    each, amd = mib / cpus, cpus in (2, 4, 8) or (cpus % 16 == 0 and cpus <= 96)
    least, most = G2_GIB.get(cpus, (4 * cpus, 4.5 * cpus) if cpus in (48, 96) else (1, 0))
    return mib % 256 == 0 and {
        None: (cpus == 1 or cpus % 2 == 0) and cpus <= 96 and 0.9 * 1024 <= each <= 6.5 * 1024,
        "e2": cpus % 2 == 0 and cpus <= 32 and 512 <= each <= 8192 and mib <= 128 * 1024,
        "n2": cpus % (2 if cpus <= 32 else 4) == 0 and cpus <= 80 and 512 <= each <= 8192,
        "n2d": amd and 512 <= each <= 8192,
        "n4": cpus % 2 == 0 and cpus <= 80 and 2048 <= each <= 8192,
        "n4d": amd and 512 <= each <= 8192,
        "g2": least <= mib / 1024 <= most,
    }.get(family, False)


def lines(families=(), zone=ZONE, pool=None, **template):
    pools = [{"name": "like", "kind": "elastic", "max": 500, "migs": [f"{zone}/like"], "template": template}]
    config = Config.model_validate({"project": "acme", "pools": [pools[0] | (pool or {})]})
    supply = Supply(config.pools[0], estate.from_config(config).groups, NOTHING)
    return siblings.lines(config, [supply], families)


def test_every_custom_size_in_the_catalogue_is_valid():
    for family in on_sale.FAMILIES:
        for cpus, sizes in on_sale.custom_sizes(family).items():
            assert all(is_valid(on_sale.custom(family, cpus, mib).name) for mib in (*sizes[:2], sizes[-1]))


@settings(max_examples=20, derandomize=True)
@given(
    st.sampled_from([of for family in on_sale.FAMILIES for of in on_sale.predefined(family)[:3]]),
    st.sampled_from(on_sale.FAMILIES),
    st.booleans(),
    st.floats(0, 900 * GIB),
    st.randoms(),
)
def test_every_option_is_valid_and_keeps_what_its_model_has(of, family, spot, memory, rng):
    taints, labels = ["dedicated=ml:NoSchedule"], {"team": "ml"}
    for line in lines([family], machine_type=of.name, spot=spot, taints=taints, labels=labels):
        assert line.family in (family, of.family)
        for option in rng.sample(line.options, min(5, len(line.options))):
            new = line.trimmed(option, memory)
            assert is_valid(new.type.name) if new.type.custom else new.type in on_sale.predefined(line.family)
            assert new == option or new.room.memory >= memory
            assert siblings.kind_of(new.as_pool([])) == siblings.kind_of(line.like)
            assert new.machine.price == pytest.approx(named_machine(new.type.name, spot, zone=ZONE).price)


def test_attached_gpus_keep_their_number_and_limit_the_cpus():
    (line,) = lines(on_sale.FAMILIES, machine_type="n1-standard-8", gpu_type="nvidia-tesla-v100", gpus=2)
    assert max(option.type.cpus for option in line.options) == 24
    assert {(vm_of(o.machine, ZONE).gpus, o.machine.allocatable.gpu) for o in line.options} == {(2, 2)}


def test_a_family_that_the_region_lacks_is_not_offered():
    assert [
        line.family for line in lines(["c4n", "n2"], "africa-south1-a", machine_type="e2-standard-4")
    ] == ["e2", "n2"]


def test_a_new_pool_has_no_minimum_and_no_name_that_is_taken():
    (line,) = lines(pool={"min": 3, "priority": 7}, machine_type="e2-standard-4")
    first = line.options[0].as_pool([]).pool
    assert (first.min, first.priority, line.options[0].as_pool([first]).pool.name) == (
        0,
        7,
        f"{first.name}-2",
    )


def test_a_small_reservation_stays_as_it_is_and_a_discount_carries_over():
    listed, larger = named_machine("e2-standard-4"), named_machine("e2-standard-16")
    like = replace(listed, allocatable=listed.capacity.minus(Resources(0, 100 * MIB)), price=listed.price / 2)
    new = resizer(like, "", Prices())(parse_type("e2-standard-16"))
    assert new.allocatable[:2] == (16_000, larger.capacity.memory - 100 * MIB)
    assert new.price == pytest.approx(larger.price / 2)
    assert resizer(listed, "", Prices())(parse_type("e2-standard-16")) == larger
