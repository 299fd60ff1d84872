"""List prices by region and item, each with its date, and the file `prices.csv` that holds the built-in ones.

An item is one of these, and its rate is in US dollars:

    n2/cpu, n2/gib, n2-custom/cpu, n2-custom/gib, n2-custom/extended-gib    an hour
    f1-micro, g1-small, nvidia-l4                                           an hour
    pd-ssd, local-ssd, c4/local-ssd                                         a GiB-month
"""

import csv
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fleet.model.groups import Source

FILE = Path(__file__).with_name("prices.csv")
HOURS_A_MONTH = 730
LOCAL_SSD = "local-ssd"
BUILT_IN, CATALOG, CONFIGURATION = "built-in", "catalog", "configuration"

_HEADER = """\
# Compute Engine list prices in US dollars. `spillway renew-prices` writes this file; see docs/machines.md.
# Derived from Google's Cloud Billing Catalog, directly or as published by Nils Knieling in
# Cyclenerd/google-cloud-pricing-cost-calculator (Apache-2.0) and by skypilot-org/skypilot-catalog.
region,item,on_demand,spot,date
"""

MOST_CHANGE = 5.0
"""An on-demand rate that has grown or shrunk by more times than this is a misreading."""
SPOT_SHARES = (0.01, 2.0)
"""The same for a Spot rate outside these shares of the on-demand one."""
DEAREST_RATE = 500.0
LEAST_RENEWED = 0.8
"""The share of known rates that a source must have sound values for, or it is refused whole."""


class Rate(NamedTuple):
    on_demand: float
    spot: float | None
    source: Source


class Key(NamedTuple):
    region: str
    item: str


class PriceTable:
    def __init__(self, rates: Mapping[Key, Rate]) -> None:
        self.rates = rates
        self.by_item: dict[str, list[Rate]] = {}
        for key, rate in rates.items():
            self.by_item.setdefault(key.item, []).append(rate)
        self.gpu_types = sorted(item for item in self.by_item if item.startswith("nvidia-"))

    def renewed(self, fresh: Mapping[Key, Rate]) -> "PriceTable":
        """With the sound rates of `fresh` in place of older ones. Raises ValueError if too few are sound."""
        # How a price is split between CPU and memory differs by source, so the two are renewed together.
        together = defaultdict(list)
        for key in fresh:
            series, _, part = key.item.partition("/")
            together[key.region, series if part in ("cpu", "gib") else key.item].append(key)
        sound = {
            key: fresh[key]
            for (_, name), keys in together.items()
            if (len(keys) == 2 or keys[0].item == name) and all(self._is_sound(k, fresh[k]) for k in keys)
            for key in keys
        }
        known = len(sound.keys() & self.rates.keys())
        if known < LEAST_RENEWED * len(self.rates):
            raise ValueError(f"it has believable prices for only {known:,} of {len(self.rates):,} items")
        newer = {
            key: rate
            for key, rate in sound.items()
            if key not in self.rates or rate.source.date >= self.rates[key].source.date
        }
        return PriceTable({**self.rates, **newer})

    def _is_sound(self, key: Key, rate: Rate) -> bool:
        old = self.rates.get(key)
        peers = [each.on_demand for each in ([old] if old else self.by_item.get(key.item, ()))]
        if not 0 < rate.on_demand < DEAREST_RATE:
            return False
        if peers and not min(peers) / MOST_CHANGE <= rate.on_demand <= max(peers) * MOST_CHANGE:
            return False
        if rate.spot is None:
            return old is None or old.spot is None
        return SPOT_SHARES[0] <= rate.spot / rate.on_demand <= SPOT_SHARES[1]

    def as_csv(self) -> str:
        return _HEADER + "".join(
            f"{region},{item},{on_demand:.6g},{f'{spot:.6g}' if spot else ''},{source.date}\n"
            for (region, item), (on_demand, spot, source) in sorted(self.rates.items())
        )


def from_csv(text: str) -> PriceTable:
    _, *rows = csv.reader(line for line in text.splitlines() if not line.startswith("#"))
    return PriceTable(
        {
            Key(region, item): Rate(float(on_demand), float(spot) if spot else None, Source(BUILT_IN, date))
            for region, item, on_demand, spot, date in rows
        }
    )


@cache
def built_in() -> PriceTable:
    return from_csv(FILE.read_text())
