import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.catalog import price_table
from fleet.catalog.price_table import Key, PriceTable, Rate, built_in, from_csv
from fleet.catalog.prices import Disk, PriceList, pod_price
from fleet.config.machines import Prices
from fleet.core.machine_types import MachineType, parse_type
from fleet.core.quantity import GIB
from fleet.core.resources import Resources
from fleet.model.groups import Source

RATES = built_in().rates
REGIONS = sorted({key.region for key in RATES})
FAMILIES = sorted({key.item.removesuffix("/cpu") for key in RATES if key.item.endswith("/cpu")})
TODAY = Source("catalog", "2099-01-01")


def quote(name, spot=False, prices=None, region="us-central1", table=None, **attached):
    listed = PriceList(table or built_in(), Prices.model_validate(prices or {}), region, spot)
    return listed.vm(parse_type(name), **attached)


def dollars(*arguments, **more):
    found = quote(*arguments, **more)
    assert not found.estimated
    return pytest.approx(found.dollars, rel=0.002)


def spot_rate(item, region="us-central1"):
    return RATES[region, item].spot


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("e2-standard-4", 0.13403),
        ("e2-micro", 0.00838),
        ("e2-small", 0.01675),
        ("e2-medium", 0.03351),
        ("f1-micro", 0.0076),
        ("g1-small", 0.0257),
        ("n1-standard-8", 0.38),
        ("n4-standard-2", 0.0907),
        ("t2a-standard-1", 0.0385),
        ("h3-standard-88", 4.9236),
        ("m2-ultramem-208", 42.1119),
        ("z3-highmem-8-highlssd", 1.15193),
        ("g2-standard-4", 0.7068),
        ("g4-standard-6", 0.55956),
        ("a2-highgpu-1g", 3.6734),
        ("a2-megagpu-16g", 55.7395),
        ("a3-highgpu-1g", 11.06125),
        ("custom-4-8192", 4 * 0.033174 + 8 * 0.004446),
        ("n2d-custom-2-4096", 2 * 0.028877 + 4 * 0.00387),
        ("e2-custom-small-3072", 0.5 * 0.02289 + 3 * 0.003067),
    ],
)
def test_list_prices(name, published):
    assert dollars(name) == published


def test_the_built_in_table_covers_the_regions_and_families_and_is_as_the_command_writes_it():
    assert len(REGIONS) >= 43
    assert {"c2d", "c3d", "c4a", "c4d", "n4a", "n4d", "a3"} <= set(FAMILIES)
    assert all(
        dollars("c4-standard-4", True, region=r, disks=[Disk("hyperdisk-balanced", 100)]) != 0
        for r in REGIONS
    )
    assert built_in().as_csv() == price_table.FILE.read_text()
    assert built_in().renewed({key: rate._replace(source=TODAY) for key, rate in RATES.items()}).rates == {
        key: rate._replace(source=TODAY) for key, rate in RATES.items()
    }


def test_the_cheaper_spot_family_is_the_regions_own():
    table = from_csv(
        "region,item,on_demand,spot,date\n"
        "us-east1,e2/cpu,0.02,0.012,2026-01-01\nus-east1,n2/cpu,0.03,0.006,2026-01-01\n"
        "us-west1,e2/cpu,0.02,0.004,2026-01-01\nus-west1,n2/cpu,0.03,0.015,2026-01-01\n"
        + "".join(
            f"us-{side}1,{f}/gib,0.003,0.001,2026-01-01\n" for side in ("east", "west") for f in ("e2", "n2")
        )
    )

    def cheaper(region):
        return min("e2-standard-4", "n2-standard-4", key=lambda name: quote(name, True, None, region, table))

    assert [cheaper("us-east1"), cheaper("us-west1")] == ["n2-standard-4", "e2-standard-4"]


def test_spot_has_its_own_rates_for_the_machine_the_gpu_and_local_ssd_alone():
    region, disks = "europe-west4", [Disk("pd-ssd", 730), Disk("local-ssd", 730)]
    assert dollars("n1-standard-8", True, None, region, gpu_type="nvidia-tesla-t4", gpus=2, disks=disks) == (
        8 * spot_rate("n1/cpu", region)
        + 30 * spot_rate("n1/gib", region)
        + 2 * spot_rate("nvidia-tesla-t4", region)
        + spot_rate("local-ssd", region)
        + RATES[region, "pd-ssd"].on_demand
    )


def test_a_gpu_or_local_ssd_that_comes_with_the_type_is_charged_once():
    assert dollars("g2-standard-24", gpu_type="nvidia-l4", gpus=2) == 2.0008
    own = {"machines": {"g2-standard-4": {"on_demand": 0.5}}}
    assert dollars("g2-standard-4", prices=own, gpu_type="nvidia-l4", gpus=1) == 0.5
    assert quote("c4-standard-4-lssd", disks=[Disk("local-ssd", 375)]) == quote("c4-standard-4-lssd")
    assert dollars("c4-standard-4-lssd") == quote("c4-standard-4").dollars + 375 * 0.16 / 730


def test_extended_memory_has_its_own_rate():
    table = PriceTable({**RATES, Key("us-central1", "n2-custom/extended-gib"): Rate(0.01, None, TODAY)})
    assert dollars("n2-custom-2-20480-ext", table=table) == quote("n2-custom-2-16384").dollars + 0.04


def test_overrides_replace_only_what_they_name():
    own = {
        "machines": {"n1-standard-8": {"spot": 0.05}},
        "gpus": {"nvidia-tesla-t4": {"on_demand": 0.2}},
        "disks": {"hyperdisk-balanced": 0.5},
    }
    attached = {"gpu_type": "nvidia-tesla-t4", "gpus": 1, "disks": [Disk("hyperdisk-balanced", 730)]}
    assert dollars("n1-standard-8", False, own, **attached) == 0.38 + 0.2 + 0.5
    assert dollars("n1-standard-8", True, own, **attached) == 0.05 + spot_rate("nvidia-tesla-t4") + 0.5
    sources = quote("n1-standard-8", True, own, **attached).sources
    assert {source.name for source in sources} == {"built-in", "configuration"}


@pytest.mark.parametrize(
    ("name", "more", "key"),
    [
        ("x9-standard-8", {}, "machines.x9-standard-8.on_demand"),
        ("n2-standard-8", {"region": "mars-north1"}, "machines.n2-standard-8.on_demand"),
        ("t2a-standard-16", {"region": "me-west1"}, "machines.t2a-standard-16.on_demand"),
        ("n2-custom-8-131072-ext", {}, "machines.n2-custom-8-131072-ext.on_demand"),
        ("a4x-highgpu-4g", {}, "machines.a4x-highgpu-4g.on_demand"),
        ("m2-ultramem-208", {"spot": True}, "machines.m2-ultramem-208.spot"),
        ("n2-standard-8", {"gpu_type": "nvidia-new", "gpus": 1}, "gpus.nvidia-new.on_demand"),
        ("n2-standard-8", {"disks": [Disk("new-disk", 100)]}, "disks.new-disk"),
    ],
)
def test_what_the_table_lacks_is_not_cheap_and_names_the_key_that_states_it(name, more, key):
    guess = quote(name, **more)
    assert guess.estimated == (f"prices.{key}",)
    assert guess.dollars > quote("n2-standard-8").dollars


def test_a_stated_on_demand_price_guides_the_estimate_for_spot():
    own = {"machines": {"x9-standard-8": {"on_demand": 2}}}
    assert quote("x9-standard-8", True, own)[:2] == (1.2, ("prices.machines.x9-standard-8.spot",))


@given(
    st.sampled_from(
        ["n2-standard-4", "x9-standard-4", "a3-megagpu-8g", "a4-highgpu-8g", "c4d-highmem-8-lssd"]
    ),
    st.sampled_from([*REGIONS, "mars-north1"]),
    st.booleans(),
    st.sampled_from(["nvidia-tesla-t4", "nvidia-new"]),
    st.sampled_from(["pd-ssd", "new-disk", "local-ssd"]),
)
def test_setting_the_keys_that_an_estimate_names_ends_it(name, region, spot, gpu_type, disk):
    attached = {"gpu_type": gpu_type, "gpus": 1, "disks": [Disk(disk, 100)]}
    own = {"machines": {}, "gpus": {}, "disks": {}}
    for key in quote(name, spot, None, region, **attached).estimated:
        _, section, product, *model = key.split(".")
        own[section][product] = {model[0]: 1} if model else 1
    assert not quote(name, spot, own, region, **attached).estimated


@given(
    st.sampled_from([*FAMILIES, "zz"]),
    st.sampled_from([*REGIONS, "mars-north1"]),
    st.integers(1, 500),
    st.integers(256, 10**7),
    st.integers(0, 16),
)
def test_nothing_is_free_and_spot_is_cheaper(family, region, cpus, mib, gpus):
    of = MachineType(f"{family}-any", cpus, mib)
    spot, on_demand = (
        PriceList(built_in(), Prices(), region, each).vm(of, "nvidia-l4", gpus).dollars
        for each in (True, False)
    )
    assert 0 < spot < on_demand


@given(st.floats() | st.sampled_from([0.03, 0.3, 1e-4]), st.none() | st.floats() | st.just(0.01))
def test_a_renewal_takes_cpu_and_memory_together_and_only_if_both_are_believable(on_demand, spot):
    cpu, gib = Key("us-central1", "n2/cpu"), Key("us-central1", "n2/gib")
    fresh = {**RATES, cpu: Rate(on_demand, spot, TODAY), gib: RATES[gib]._replace(source=TODAY)}
    rates = built_in().renewed(fresh).rates
    assert rates[cpu].source == rates[gib].source
    assert 0.006 < rates[cpu].on_demand < 0.16
    assert 0 < rates[cpu].spot < 0.32
    assert rates[cpu].source == TODAY or (on_demand, spot) != (0.03, 0.01)


def test_an_older_source_replaces_nothing():
    old = Source("built-in", "2020-01-01")
    assert built_in().renewed({key: rate._replace(source=old) for key, rate in RATES.items()}).rates == RATES


def test_a_pod_is_priced_by_what_it_asks_for():
    assert pod_price(Resources(500, 2 * GIB, 1, 1)) == pytest.approx(0.016587 + 0.008892 + 0.70)
