"""From the Cloud Billing Catalog's SKUs to rates. A SKU names what it prices only in its description."""

import re
from collections.abc import Iterable

import msgspec

from fleet.catalog.price_table import HOURS_A_MONTH, LOCAL_SSD, Key, Rate
from fleet.model.groups import Source

_SPOT_WORDS = re.compile(r"^(?:Spot )?Preemptible | attached to (?:Spot )?Preemptible VMs", re.IGNORECASE)
_PLACE = re.compile(r" (?:running )?in .*")
_REGION = re.compile(r"[a-z]{2,20}-[a-z]{2,20}[0-9]{1,3}")
_HOST = re.compile(
    r"(?P<series>[A-Z][0-9][A-Za-z0-9]{0,15}|Compute optimized|Memory-optimized)"
    r"(?: AMD| Arm| Predefined| Memory-optimized)?(?P<custom> Custom)?(?P<extended> Extended)?"
    r"(?: Instance)? (?P<part>Core|Ram|Local SSD)"
)
_SERIES = {"Compute optimized": "c2", "Memory-optimized": "m1"}
_M2_PREMIUM = "Memory Optimized Upgrade Premium for Memory-optimized"
_HOURLY = {
    "Micro Instance with burstable CPU": "f1-micro",
    "Small Instance with 1 VCPU": "g1-small",
    "Nvidia Tesla T4 GPU": "nvidia-tesla-t4",
    "Nvidia Tesla P4 GPU": "nvidia-tesla-p4",
    "Nvidia Tesla P100 GPU": "nvidia-tesla-p100",
    "Nvidia Tesla V100 GPU": "nvidia-tesla-v100",
    "Nvidia Tesla A100 GPU": "nvidia-tesla-a100",
    "Nvidia Tesla A100 80GB GPU": "nvidia-a100-80gb",
    "Nvidia L4 GPU": "nvidia-l4",
    "Nvidia H100 80GB GPU": "nvidia-h100-80gb",
    "Nvidia H100 80GB Mega GPU": "nvidia-h100-mega-80gb",
    "Nvidia H100 80GB Plus GPU": "nvidia-h100-mega-80gb",
    "H200 141GB GPU": "nvidia-h200-141gb",
    "A4 Nvidia B200 (1 gpu slice)": "nvidia-b200",
    "RTX 6000 96GB": "nvidia-rtx-pro-6000",
}
_DISKS = {
    "Storage PD Capacity": "pd-standard",
    "Balanced PD Capacity": "pd-balanced",
    "SSD backed PD Capacity": "pd-ssd",
    "Extreme PD Capacity": "pd-extreme",
    "Hyperdisk Balanced Capacity": "hyperdisk-balanced",
    "Hyperdisk Extreme Capacity": "hyperdisk-extreme",
    "Hyperdisk Throughput Capacity": "hyperdisk-throughput",
    "SSD backed Local Storage": LOCAL_SSD,
}
# The units that each kind of item may come in, and what turns each into the table's.
_AN_HOUR = {"h": 1}
_A_GIB_HOUR = {"GiBy.h": 1, "GBy.h": 1}
_A_GIB_MONTH = {"GiBy.mo": 1, "GiBy.h": HOURS_A_MONTH}


class _Wire(msgspec.Struct, rename="camel", frozen=True):
    pass


class _Money(_Wire, frozen=True):
    currency_code: str = "USD"
    units: int = 0
    nanos: int = 0


class _Tier(_Wire, frozen=True):
    unit_price: _Money = _Money()


class _Expression(_Wire, frozen=True):
    usage_unit: str = ""
    tiered_rates: tuple[_Tier, ...] = ()


class _Pricing(_Wire, frozen=True):
    pricing_expression: _Expression = _Expression()


class _Category(_Wire, frozen=True):
    usage_type: str = ""


class Sku(_Wire, frozen=True):
    description: str = ""
    category: _Category = _Category()
    service_regions: tuple[str, ...] = ()
    pricing_info: tuple[_Pricing, ...] = ()


class Page(_Wire, frozen=True):
    skus: tuple[Sku, ...] = ()
    next_page_token: str = ""


def rates_in(skus: Iterable[Sku], source: Source) -> dict[Key, Rate]:
    """Commitments, sole tenancy, licences and all else that is not worded as expected are passed over."""
    on_demand: dict[Key, float] = {}
    spot: dict[Key, float] = {}
    for sku in skus:
        words, marked = _SPOT_WORDS.subn("", sku.description[:200])
        item, units = _item(_PLACE.sub("", words))
        if sku.category.usage_type not in ("OnDemand", "Preemptible") or not (dollars := _price(sku, units)):
            continue
        found = spot if marked or sku.category.usage_type == "Preemptible" else on_demand
        for key in (Key(region, item) for region in sku.service_regions if _REGION.fullmatch(region)):
            # A few regions have two SKUs for one thing. The dearer keeps a cost limit safe.
            found[key] = max(dollars, found.get(key, 0))
    for key in [key for key in on_demand if key.item.startswith("m2/")]:
        premium = on_demand.pop(key)
        if base := on_demand.get(key._replace(item=key.item.replace("m2", "m1"))):
            on_demand[key] = base + premium
    return {key: Rate(dollars, spot.get(key), source) for key, dollars in on_demand.items()}


def _item(words: str) -> tuple[str, dict[str, int]]:
    """The item that these words name and the units it may have, which are none if they name no item."""
    if words in _HOURLY:
        return _HOURLY[words], _AN_HOUR
    if words in _DISKS:
        return _DISKS[words], _A_GIB_MONTH
    host = _HOST.fullmatch(re.sub("^Custom", "N1 Custom", words).replace(_M2_PREMIUM, "M2"))
    if not host:
        return "", {}
    series = _SERIES.get(host["series"], host["series"].lower()) + "-custom" * bool(host["custom"])
    if host["part"] == "Local SSD":
        return f"{series}/{LOCAL_SSD}", _A_GIB_MONTH
    if host["part"] == "Core":
        return f"{series}/cpu", {} if host["extended"] else _AN_HOUR
    return f"{series}/{'extended-gib' if host['extended'] else 'gib'}", _A_GIB_HOUR


def _price(sku: Sku, units: dict[str, int]) -> float:
    expression = sku.pricing_info[-1].pricing_expression if sku.pricing_info else _Expression()
    if expression.usage_unit not in units or not expression.tiered_rates:
        return 0
    money = expression.tiered_rates[-1].unit_price  # Any tier before the last is the free one.
    if money.currency_code != "USD" or not (0 <= money.units < 10**6 and 0 <= money.nanos < 10**9):
        return 0
    return (money.units + money.nanos / 1e9) * units[expression.usage_unit]
