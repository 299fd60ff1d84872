import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.config.machines import Prices
from fleet.machine_types import MachineType, parse_type
from fleet.prices import FAMILIES, Disk, Quote, pod_price, vm_price
from fleet.quantity import GIB
from fleet.resources import Resources


def quote(name, spot=False, prices=None, **attached):
    return vm_price(Prices.model_validate(prices or {}), parse_type(name), spot, **attached)


def exactly(dollars):
    return Quote(pytest.approx(dollars, rel=0.002), estimated=False)


@pytest.mark.parametrize(
    ("name", "dollars"),
    [
        ("e2-standard-4", 0.13403),
        ("e2-micro", 0.00838),
        ("e2-small", 0.01675),
        ("e2-medium", 0.03351),
        ("f1-micro", 0.0076),
        ("g1-small", 0.0257),
        ("n1-standard-8", 0.38),
        ("t2a-standard-1", 0.0385),
        ("g2-standard-4", 0.7068),
        ("a2-highgpu-1g", 3.6734),
        ("a2-megagpu-16g", 55.7395),
        ("custom-4-8192", 4 * 0.033174 + 8 * 0.004446),
        ("n2d-custom-2-4096", 2 * 0.028877 + 4 * 0.00387),
        ("e2-custom-small-3072", 0.5 * 0.02289 + 3 * 0.003067),
    ],
)
def test_list_prices(name, dollars):
    assert quote(name) == exactly(dollars)


def test_spot_has_its_own_rates_for_the_machine_and_the_gpu():
    assert quote("e2-standard-4", spot=True) == exactly(0.13403 * 0.6)
    assert quote("n1-standard-8", True, gpu_type="nvidia-tesla-t4", gpus=2) == exactly(0.38 * 0.35 + 0.22)


def test_a_gpu_that_comes_with_the_type_is_charged_once():
    assert quote("g2-standard-24", gpu_type="nvidia-l4", gpus=2) == quote("g2-standard-24") == exactly(2.0008)
    own = {"machines": {"g2-standard-4": {"on_demand": 0.5}}}
    assert quote("g2-standard-4", prices=own, gpu_type="nvidia-l4", gpus=1) == exactly(0.5)


def test_disks_are_added_by_the_hour():
    disks = [Disk("pd-ssd", 730), Disk("local-ssd", 365)]
    assert quote("n1-standard-8", disks=disks) == exactly(0.38 + 0.17 + 0.04)


def test_overrides_replace_only_what_they_name():
    own = {
        "machines": {"n1-standard-8": {"spot": 0.05}},
        "gpus": {"nvidia-tesla-t4": {"on_demand": 0.2}},
        "disks": {"hyperdisk-balanced": 0.08},
    }
    attached = {"gpu_type": "nvidia-tesla-t4", "gpus": 1, "disks": [Disk("hyperdisk-balanced", 730)]}
    assert quote("n1-standard-8", False, own, **attached) == exactly(0.38 + 0.2 + 0.08)
    assert quote("n1-standard-8", True, own, **attached) == exactly(0.05 + 0.11 + 0.08)


def test_what_the_table_lacks_is_flagged_and_not_cheap():
    known = quote("n2-standard-8")
    for guess in (
        quote("x9-standard-8"),
        quote("n2-custom-8-131072-ext"),
        quote("n2-standard-8", gpu_type="nvidia-new", gpus=1),
        quote("n2-standard-8", disks=[Disk("new-disk", 100)]),
    ):
        assert guess.estimated
        assert guess.dollars > known.dollars


def test_a_stated_price_ends_the_guessing():
    own = {"machines": {"x9-standard-8": {"on_demand": 2}}}
    assert quote("x9-standard-8", prices=own) == exactly(2)
    assert quote("x9-standard-8", True, own) == Quote(1.2, estimated=True)


@given(st.sampled_from([*FAMILIES, "zz"]), st.integers(1, 500), st.integers(256, 10**7), st.integers(0, 16))
def test_nothing_is_free_and_spot_is_cheaper(family, cpus, mib, gpus):
    of = MachineType(f"{family}-any", cpus, mib)
    spot, on_demand = (vm_price(Prices(), of, each, "nvidia-l4", gpus).dollars for each in (True, False))
    assert 0 < spot < on_demand


def test_a_pod_is_priced_by_what_it_asks_for():
    assert pod_price(Resources(500, 2 * GIB, 1, 1)) == pytest.approx(0.016587 + 0.008892 + 0.70)
