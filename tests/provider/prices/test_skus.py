"""The descriptions here are worded as the real Catalog's are."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.catalog.price_table import PriceTable, from_csv
from fleet.model.groups import Source
from provider.skus import Page, rates_in
from tests.provider.prices.catalog import sku


def rates(*skus):
    page = msgspec.convert({"skus": skus}, Page, strict=False)
    return rates_in(page.skus, Source("catalog", "2027-01-01"))


def items(*skus):
    return {key.item: pytest.approx(rate[:2]) for key, rate in rates(*skus).items()}


@pytest.mark.parametrize(
    ("words", "unit", "item"),
    [
        ("E2 Instance Core running in Americas", "h", "e2/cpu"),
        ("N1 Predefined Instance Ram running in EMEA", "GiBy.h", "n1/gib"),
        ("N2D AMD Instance Ram running in Virginia", "GiBy.h", "n2d/gib"),
        ("C4A Arm Instance Core running in Netherlands", "h", "c4a/cpu"),
        ("Compute optimized Core running in Japan", "h", "c2/cpu"),
        ("Compute optimized Instance Ram running in Milan", "GiBy.h", "c2/gib"),
        ("Memory-optimized Instance Core running in Tokyo", "h", "m1/cpu"),
        ("M3 Memory-optimized Instance Core running in Warsaw", "h", "m3/cpu"),
        ("Custom Instance Core running in Americas", "h", "n1-custom/cpu"),
        ("Custom Extended Instance Ram running in Americas", "GiBy.h", "n1-custom/extended-gib"),
        ("N2D AMD Custom Extended Ram running in Sao Paulo", "GiBy.h", "n2d-custom/extended-gib"),
        ("E2 Custom Instance Ram running in Tokyo", "GiBy.h", "e2-custom/gib"),
        ("Small Instance with 1 VCPU running in Japan", "h", "g1-small"),
        ("C4 Instance Local SSD running in Americas", "GiBy.mo", "c4/local-ssd"),
    ],
)
def test_a_machines_skus_give_its_two_rates(words, unit, item):
    assert items(sku(words, 1.5, unit), sku(f"Spot Preemptible {words}", 0.25, unit)) == {item: (1.5, 0.25)}


@pytest.mark.parametrize(
    ("product", "place", "unit", "item"),
    [
        ("Nvidia Tesla T4 GPU", " running in Warsaw", "h", "nvidia-tesla-t4"),
        ("Nvidia Tesla A100 80GB GPU", " running in Americas", "h", "nvidia-a100-80gb"),
        ("Nvidia H100 80GB Mega GPU", " running in Tokyo", "h", "nvidia-h100-mega-80gb"),
        ("RTX 6000 96GB", " running in Oregon", "h", "nvidia-rtx-pro-6000"),
        ("SSD backed Local Storage", " in Los Angeles", "GiBy.mo", "local-ssd"),
        ("SSD backed Local Storage", "", "GiBy.mo", "local-ssd"),
    ],
)
def test_what_is_attached_to_a_spot_vm_gives_the_spot_rate(product, place, unit, item):
    spot = sku(f"{product} attached to Spot Preemptible VMs{place}", 0.25, unit)
    assert items(spot, sku(product + place, 1.5, unit)) == {item: (1.5, 0.25)}


@pytest.mark.parametrize(
    "other",
    [
        sku("Commitment v1: Nvidia L4 GPU running in Netherlands for 1 Year", 1, usage="Commit1Yr"),
        sku("Nvidia Tesla T4 GPU running in Americas for 1 Year", 1, usage="Commit1Yr"),
        sku("N2 Sole Tenancy Instance Core running in Americas", 1),
        sku("Reserved A2 Instance Core running in Americas", 1),
        sku("E2 Instance Core running free tier discount", 1),
        sku("Sustained Use Discount for Custom Instance Core running in Americas", 1),
        sku("Regional Balanced PD Capacity in Milan", 1, "GiBy.mo"),
        sku("Hyperdisk Extreme IOPS in Iowa", 1, "mo"),
        sku("N2 Instance Core running in Americas", 1, "min"),
        sku("N2 Instance Core running in Americas", 1, currency="EUR"),
        sku("N2 Instance Core running in Americas", 1, regions=["global"]),
        sku("N2 Instance Core running in Americas", 0),
        {"description": "N2 Instance Core running in Americas"},
    ],
    ids=lambda each: each["description"],
)
def test_what_is_not_a_list_price_in_dollars_is_passed_over(other):
    assert not rates(other)


def test_the_free_tier_is_not_the_price_and_every_region_of_a_sku_gets_it():
    disk = sku("Storage PD Capacity", 0.04, "GiBy.mo", ["us-central1", "us-east1"])
    disk["pricingInfo"][0]["pricingExpression"]["tieredRates"].insert(0, {"unitPrice": {"units": "0"}})
    assert {key.region: rate.on_demand for key, rate in rates(disk).items()} == {
        "us-central1": 0.04,
        "us-east1": 0.04,
    }


def test_m2_costs_a_premium_over_m1_and_of_two_skus_the_dearer_counts():
    words = "Memory-optimized Instance Core running in Singapore"
    premium = sku(f"Memory Optimized Upgrade Premium for {words}", 0.5)
    assert items(premium, sku(words, 2), sku(words, 1)) == {"m1/cpu": (2, None), "m2/cpu": (2.5, None)}
    assert not rates(premium)


WORDS = ["N2", "Custom", "Extended", "Instance", "Core", "Ram", "running in X", "Spot Preemptible", ",", "\n"]


@given(
    st.lists(st.sampled_from(WORDS), max_size=5).map(" ".join) | st.just("N2 Instance Core"),
    st.integers(-5, 10**30),
    st.sampled_from(["h", "GiBy.h"]),
    st.lists(st.text(max_size=3) | st.just("us-east1"), max_size=3),
)
def test_any_sku_gives_rates_that_the_file_can_hold(words, dollars, unit, regions):
    found = rates(sku(words, dollars, unit, regions))
    assert all(rate.on_demand > 0 for rate in found.values())
    assert from_csv(PriceTable(found).as_csv()).rates.keys() == found.keys()
