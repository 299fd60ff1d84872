"""Which parts of a VM's price a reservation or a commitment would pay."""

from dataclasses import replace

from fleet.catalog.price_table import LOCAL_SSD
from fleet.catalog.prices import Disk, PriceList
from fleet.config.machines import Prices
from fleet.core.machine_types import MachineType
from fleet.model.groups import Cover, Draw


def keys(region: str, family: str) -> tuple[str, str]:
    """The names of a commitment's two resources."""
    return f"{family} vCPUs in {region}", f"{family} GiB in {region}"


def usage(region: str, of: MachineType) -> dict[str, float]:
    """What a VM takes of its family's commitment. Extended memory is outside any."""
    amounts = of.core_share or of.cpus, (of.memory_mib - of.extended_mib) / 1024
    return dict(zip(keys(region, of.family), amounts, strict=True))


def cover_of(prices: PriceList, of: MachineType, gpu_type: str, gpus: int, disks: tuple[Disk, ...]) -> Cover:
    """For an on-demand VM. A custom type's premium stays to be paid."""
    whole = prices.vm(of, gpu_type, gpus, disks).dollars
    reservable = prices.vm(of, gpu_type, gpus, [disk for disk in disks if disk.type == LOCAL_SSD]).dollars
    listed = replace(prices, own=Prices.model_construct())
    scale = prices.of_type(of).dollars / listed.of_type(of).dollars if of.name in prices.own.machines else 1.0
    # Not every shared-core type is discounted, so each is taken to use the commitment and to gain nothing.
    rates = (0.0, 0.0) if of.shared_core else listed.family_rates(of)
    amounts = usage(prices.region, of).items()
    shares = [scale * rate * amount / whole for rate, (_, amount) in zip(rates, amounts, strict=True)]
    excess = max(1.0, sum(shares) * whole / reservable)
    draws = (Draw(*each, share / excess) for each, share in zip(amounts, shares, strict=True))
    return Cover(reservable / whole, tuple(draws))
