"""Rates solved from the per-type prices in google-cloud-pricing-cost-calculator's `pricing.yml`.

Where every type of a series has the same shape, the prices do not say how they split between CPU, memory and
GPU. Then a usual split is assumed, which gives each of those types its exact price all the same.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from fleet.catalog.price_table import BUILT_IN, HOURS_A_MONTH, LOCAL_SSD, Key, Rate
from fleet.catalog.prices import series_of
from fleet.core.machine_types import MachineType, parse_type
from fleet.model.groups import Source

_DISKS = {
    "hdd": "pd-standard",
    "balanced": "pd-balanced",
    "ssd": "pd-ssd",
    "extreme": "pd-extreme",
    "hyperdisk-extreme": "hyperdisk-extreme",
    "local": LOCAL_SSD,
}
_HYPERDISK_BALANCED_SHARE = 0.08 / 0.125
"""The file lacks it, so it is taken to stand to Hyperdisk Extreme as it does in us-central1."""
_GIB_PER_CPU_PRICE = 0.004237 / 0.031611
"""The usual split, N1's: a GiB costs this many vCPUs."""
_USUAL_HOST_SHARE = {"a3": 0.1, "g4": 0.75}
"""How much of a type's price is for its CPU and memory, in series with one shape."""
_WHOLE_TYPES = ("f1-micro", "g1-small")
_LEAST = 1e-6


class _Cost(msgspec.Struct):
    hour: float = 0
    hour_spot: float = 0
    month: float = 0
    month_spot: float = 0


class _Product(msgspec.Struct, rename="kebab"):
    cpu: float = 0
    ram: float = 0
    local_ssd: float = 0
    cost: dict[str, _Cost] = {}


class _Compute(msgspec.Struct):
    instance: dict[str, _Product]
    storage: dict[str, _Product]


class _About(msgspec.Struct):
    timestamp: int


class _File(msgspec.Struct):
    about: _About
    compute: _Compute


class _Priced(NamedTuple):
    """One type in one region, on demand or as Spot, without its local SSD."""

    type: MachineType
    cpus: float
    gib: float
    dollars: float

    @property
    def host(self) -> float:
        """Its CPU and memory in vCPUs' worth, at the usual split."""
        return self.cpus + self.gib * _GIB_PER_CPU_PRICE


def rates_in(document: object) -> dict[Key, Rate]:
    """Raises ValueError if the document is not shaped like that file."""
    try:
        file = msgspec.convert(document, _File, strict=False)
        source = Source(BUILT_IN, datetime.fromtimestamp(file.about.timestamp, UTC).date().isoformat())
    except (msgspec.ValidationError, OverflowError, OSError) as error:
        raise ValueError(f"it is not google-cloud-pricing-cost-calculator's pricing.yml: {error}") from None
    on_demand, spot = (_solved(file.compute, spot) for spot in (False, True))
    return {key: Rate(dollars, spot.get(key), source) for key, dollars in on_demand.items()}


def _solved(compute: _Compute, spot: bool) -> dict[Key, float]:
    rates = dict(_disk_rates(compute.storage, spot))
    series = defaultdict(list)
    for name, product in compute.instance.items():
        try:
            of = parse_type(name)
        except ValueError:
            continue
        ssd_item = f"{of.family}/{LOCAL_SSD}" if f"local-{of.family}" in compute.storage else LOCAL_SSD
        for region, cost in product.cost.items():
            ssd = rates.get(Key(region, ssd_item), 0)
            dollars = (cost.hour_spot if spot else cost.hour) - product.local_ssd * ssd / HOURS_A_MONTH
            if not all(_LEAST < amount < 1 / _LEAST for amount in (dollars, product.cpu, product.ram)):
                continue
            if name in _WHOLE_TYPES:
                rates[Key(region, name)] = dollars
            else:
                series[region, series_of(of)].append(_Priced(of, product.cpu, product.ram, dollars))
    for (region, name), types in series.items():
        rates |= {Key(region, item): dollars for item, dollars in _series_rates(name, types).items()}
    return rates


def _disk_rates(storage: Mapping[str, _Product], spot: bool) -> Iterator[tuple[Key, float]]:
    for name, product in storage.items():
        item = f"{name.removeprefix('local-')}/{LOCAL_SSD}" if name.startswith("local-") else _DISKS.get(name)
        for region, cost in product.cost.items():
            if item and (dollars := cost.month_spot if spot else cost.month):
                yield Key(region, item), dollars
                if item == "hyperdisk-extreme":
                    yield Key(region, "hyperdisk-balanced"), dollars * _HYPERDISK_BALANCED_SHARE


def _series_rates(series: str, types: Sequence[_Priced]) -> dict[str, float]:
    first = types[0]
    alike = [each for each in types if each.type.gpu_type == first.type.gpu_type]
    if not first.type.gpus and (fit := _fit([(each.cpus, each.gib, each.dollars) for each in types])):
        return {f"{series}/cpu": fit[0], f"{series}/gib": fit[1]}
    if fit := _fit([(each.host, each.type.billed_gpus, each.dollars) for each in alike]):
        cpu = fit[0]
    else:
        cpu = first.dollars * (_USUAL_HOST_SHARE.get(series, 0.2) if first.type.gpus else 1) / first.host
    gpus = {
        each.type.gpu_type: (each.dollars - cpu * each.host) / each.type.billed_gpus
        for each in sorted(types, key=lambda each: each.cpus)
        if each.type.gpus
    }
    return {f"{series}/cpu": cpu, f"{series}/gib": cpu * _GIB_PER_CPU_PRICE, **gpus}


def _fit(rows: Sequence[tuple[float, float, float]]) -> tuple[float, float] | None:
    """Least squares for price = a * x + b * y, by relative error. None if the rows leave a and b open."""
    scaled = [(x / price, y / price) for x, y, price in rows]
    xx, xy, yy = (sum(row[i] * row[j] for row in scaled) for i, j in ((0, 0), (0, 1), (1, 1)))
    x, y = (sum(row[i] for row in scaled) for i in (0, 1))
    determinant = xx * yy - xy * xy
    if determinant <= 1e-4 * xx * yy:
        return None
    return (x * yy - y * xy) / determinant, (y * xx - x * xy) / determinant
