"""What a VM costs, in US dollars an hour: its region's list prices, with the user's own laid over them.

What the table lacks is estimated. Estimates lean high, so that a machine does not win for being unknown.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleet.catalog.price_table import CONFIGURATION, HOURS_A_MONTH, LOCAL_SSD, Key, PriceTable, Rate
from fleet.config.machines import Price, Prices
from fleet.core.machine_types import MachineType
from fleet.core.quantity import GIB
from fleet.core.resources import Resources
from fleet.model.groups import Source

_CUSTOM_PREMIUM = 1.05
_OWN_SERIES = {"a3-ultragpu": "a3ultra", "m4-ultramem-224": "m4ultramem224"}

# What stands in for an unknown family, GPU or disk: the dearest of these.
_LIKE_FAMILIES = ("e2", "n1", "n2", "c2", "c3", "c4")
_LIKE_GPUS = ("nvidia-h100-80gb", "nvidia-h100-mega-80gb")
_LIKE_DISKS = ("pd-ssd",)
_GUESSED_SPOT_SHARE = 0.6
_GUESSED_EXTENDED_PREMIUM = 2.3

# What the autoscaler's own GCE provider charges a pod, so that its price expander ranks as it does there.
_POD_CPU, _POD_GIB, _POD_GPU, _POD_STORAGE_GIB_MONTH = 0.033174, 0.004446, 0.70, 0.04


class Disk(NamedTuple):
    type: str
    gib: int


class Quote(NamedTuple):
    dollars: float
    estimated: tuple[str, ...] = ()
    """The configuration keys that would state what had to be estimated."""
    sources: frozenset[Source] = frozenset()

    def plus(self, other: "Quote", count: float = 1) -> "Quote":
        if not count:
            return self
        estimated = tuple(dict.fromkeys(self.estimated + other.estimated))
        return Quote(self.dollars + count * other.dollars, estimated, self.sources | other.sources)


def own_price(dollars: float) -> Quote:
    return Quote(dollars, sources=frozenset({Source(CONFIGURATION)}))


def series_of(of: MachineType) -> str:
    """The name under which a type's CPU and memory are priced."""
    own = next((series for start, series in _OWN_SERIES.items() if of.name.startswith(start)), of.family)
    return f"{own}-custom" if of.custom else own


@dataclass(frozen=True)
class PriceList:
    """Prices in one region, on demand or as Spot."""

    table: PriceTable
    own: Prices
    region: str
    spot: bool

    def vm(self, of: MachineType, gpu_type: str = "", gpus: int = 0, disks: Iterable[Disk] = ()) -> Quote:
        """`gpus` and `disks` may include those that come with the type, which are charged once."""
        quote = self.of_type(of)
        if gpus > of.gpus:
            quote = quote.plus(self._gpu(gpu_type), gpus - of.gpus)
        disks = list(disks)
        if (unlisted := of.local_ssd_gib - sum(disk.gib for disk in disks if disk.type == LOCAL_SSD)) > 0:
            disks.append(Disk(LOCAL_SSD, unlisted))
        for disk in disks:
            quote = quote.plus(self._disk(disk.type, of.family), disk.gib / HOURS_A_MONTH)
        return quote

    def family_rates(self, of: MachineType) -> tuple[float, float]:
        """For a vCPU and a GiB of the type's family, with no premium. Zero where they are not listed."""
        series = series_of(of).removesuffix("-custom")
        cpu, gib = (self.table.rates.get(Key(self.region, f"{series}/{part}")) for part in ("cpu", "gib"))
        if cpu and gib:
            return self._dollars(cpu), self._dollars(gib)
        return 0.0, 0.0

    def of_type(self, of: MachineType) -> Quote:
        key = self._key("machines", of.name)
        listed = self._rate(of.name, key) if of.name in self.table.by_item else self._host(of, key)
        if of.gpus:
            listed = listed.plus(self._gpu(of.gpu_type), of.billed_gpus)
        if key in listed.estimated:
            listed = listed._replace(estimated=(key,))  # A type's price includes its GPUs.
        return self._overridden(listed, self.own.machines.get(of.name))

    def _host(self, of: MachineType, key: str) -> Quote:
        series, premium = series_of(of), 1.0
        extended = f"{series}/extended-gib"
        if of.custom and Key(self.region, f"{series}/cpu") not in self.table.rates:
            series, premium = of.family, _CUSTOM_PREMIUM
        cpu, gib = (
            self._rate(f"{series}/{part}", key, [f"{like}/{part}" for like in _LIKE_FAMILIES])
            for part in ("cpu", "gib")
        )
        quote = Quote(0).plus(cpu, premium * (of.core_share or of.cpus))
        quote = quote.plus(gib, premium * (of.memory_mib - of.extended_mib) / 1024)
        if extended in self.table.by_item:
            return quote.plus(self._rate(extended, key), of.extended_mib / 1024)
        return quote.plus(gib._replace(estimated=(key,)), _GUESSED_EXTENDED_PREMIUM * of.extended_mib / 1024)

    def _gpu(self, gpu_type: str) -> Quote:
        key = self._key("gpus", gpu_type) if gpu_type else "template.gpu_type"
        return self._overridden(self._rate(gpu_type, key, _LIKE_GPUS), self.own.gpus.get(gpu_type))

    def _disk(self, disk_type: str, family: str) -> Quote:
        if dollars := self.own.disks.get(disk_type):
            return own_price(dollars)
        item = f"{family}/{disk_type}" if f"{family}/{disk_type}" in self.table.by_item else disk_type
        # Only local SSD is cheaper on a Spot VM.
        prices = PriceList(self.table, self.own, self.region, self.spot and disk_type == LOCAL_SSD)
        return prices._rate(item, f"prices.disks.{disk_type}", _LIKE_DISKS)

    def _rate(self, item: str, key: str, like: Sequence[str] = ()) -> Quote:
        """The item's rate here; else its dearest elsewhere; else the dearest of the items like it."""
        rates, by_item = self.table.rates, self.table.by_item
        if rate := rates.get(Key(self.region, item)):
            missing = self.spot and rate.spot is None
            return Quote(self._dollars(rate), (key,) if missing else (), frozenset({rate.source}))
        stand_ins = (
            by_item.get(item)
            or [rates[here] for each in like if (here := Key(self.region, each)) in rates]
            or [rate for each in like for rate in by_item.get(each, ())]
        )
        dearest = max(stand_ins, key=self._dollars)
        return Quote(self._dollars(dearest), (key,), frozenset({dearest.source}))

    def _dollars(self, rate: Rate) -> float:
        return (rate.spot or rate.on_demand * _GUESSED_SPOT_SHARE) if self.spot else rate.on_demand

    def _key(self, section: str, name: str) -> str:
        return f"prices.{section}.{name}.{'spot' if self.spot else 'on_demand'}"

    def _overridden(self, listed: Quote, stated: Price | None) -> Quote:
        if stated is None:
            return listed
        if dollars := stated.spot if self.spot else stated.on_demand:
            return own_price(dollars)
        if listed.estimated and stated.on_demand:
            return own_price(stated.on_demand * _GUESSED_SPOT_SHARE)._replace(estimated=listed.estimated)
        return listed


def pod_price(requests: Resources) -> float:
    """What a pod would cost an hour on a machine cut to its size."""
    return (
        requests.cpu / 1000 * _POD_CPU
        + requests.memory / GIB * _POD_GIB
        + requests.gpu * _POD_GPU
        + requests.storage / GIB * _POD_STORAGE_GIB_MONTH / HOURS_A_MONTH
    )
