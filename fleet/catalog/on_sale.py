"""The machine types that Compute Engine sells, and its discounts for commitments.

docs/recommend.md has the sources. Shared-core, bare-metal and local SSD types are left out.
"""

from typing import NamedTuple

from fleet.catalog.price_table import Key, built_in
from fleet.core.machine_types import MachineType, parse_type

_ALL = "highcpu standard highmem"
_TO_32 = (2, 4, 8, 16, 32)
_TO_96 = (*_TO_32, 48, 64, 80, 96)
_PREDEFINED: dict[str, dict[str, tuple[int, ...]]] = {
    "e2": {"highcpu standard": _TO_32, "highmem": (2, 4, 8, 16)},
    "n1": {_ALL: (*_TO_32, 64, 96), "standard": (1,)},
    "n2": {_ALL: _TO_96, "standard highmem": (128,)},
    "n2d": {_ALL: _TO_96, "highcpu standard": (128, 224)},
    "n4": {_ALL: (*_TO_32, 48, 64, 80)},
    "n4a": {_ALL: (1, *_TO_32, 48, 64)},
    "n4d": {_ALL: _TO_96},
    "t2a": {"standard": (1, *_TO_32, 48)},
    "t2d": {"standard": (1, *_TO_32, 48, 60)},
    "c2": {"standard": (4, 8, 16, 30, 60)},
    "c2d": {_ALL: (*_TO_32, 56, 112)},
    "c3": {_ALL: (4, 8, 22, 44, 88, 176)},
    "c3d": {_ALL: (4, 8, 16, 30, 60, 90, 180, 360)},
    "c4": {_ALL: (*_TO_32, 24, 48, 96, 144, 192, 288)},
    "c4a": {_ALL: (1, *_TO_32, 48, 64, 72)},
    "c4d": {_ALL: (*_TO_32, 48, 64, 96, 192, 384)},
    "c4n": {_ALL: (2, 4, 8, 16, 24, 48, 96, 192)},
    "m1": {"megamem": (96,), "ultramem": (40, 80, 160)},
    "m3": {"megamem": (64, 128), "ultramem": (32, 64, 128)},
    "m4": {"hypermem": (16, 32, 64), "megamem": (28, 56, 112, 224), "ultramem": (56, 112, 224)},
    "a2": {"highgpu": (1, 2, 4, 8), "megagpu": (16,)},
    "g2": {"standard": (4, 8, 12, 16, 24, 32, 48, 96)},
    "g4": {"standard": (48, 96, 192, 384)},
}
FAMILIES = tuple(_PREDEFINED)

_STEP_MIB = 256
_CUSTOM = {  # vCPUs; the least and the most MiB for each; the most GiB in all
    "e2": (range(2, 33, 2), 512, 8192, 128),
    "n1": ((1, *range(2, 97, 2)), 922, 6656, 624),
    "n2": ((*range(2, 33, 2), *range(36, 81, 4)), 512, 8192, 640),
    "n2d": (_TO_96, 512, 8192, 768),
    "n4": (range(2, 81, 2), 2048, 8192, 640),
    "n4d": (_TO_96, 512, 8192, 768),
}
_G2_GIB = {
    4: (16, 32),
    8: (32, 54),
    12: (48, 54),
    16: (54, 64),
    24: (96, 108),
    32: (96, 128),
    48: (192, 216),
    96: (384, 432),
}
_N1_CPUS_BY_GPUS = {
    "nvidia-tesla-t4": {1: 48, 2: 48, 4: 96},
    "nvidia-tesla-p4": {1: 24, 2: 48, 4: 96},
    "nvidia-tesla-p100": {1: 16, 2: 32, 4: 64},
    "nvidia-tesla-v100": {1: 12, 2: 24, 4: 48, 8: 96},
}


class Discounts(NamedTuple):
    """Shares of the on-demand price."""

    one_year: float = 0.37
    three_years: float = 0.55
    sustained: float = 0.0
    """What a VM that runs all month gets with no commitment."""


DISCOUNTS_SOURCE = "Google's list prices of 2026-07-30 for resource-based commitments"
_DISCOUNTS = {
    **dict.fromkeys(("e2", "n4", "n4d", "t2d", "c2d", "c3", "c3d", "c4", "c4d", "g2"), Discounts()),
    **dict.fromkeys(("n2", "n2d"), Discounts(sustained=0.2)),
    **dict.fromkeys(("n4a", "c4a"), Discounts(0.34)),
    **dict.fromkeys(("m3", "m4"), Discounts(0.41, 0.7)),
    "n1": Discounts(sustained=0.3),
    "c2": Discounts(0.37, 0.6, 0.2),
    "c4n": Discounts(0.37, 0.6),
    "m1": Discounts(0.41, 0.7, 0.3),
    "a2": Discounts(0.37, 0.65),
    "g4": Discounts(0.31, 0.56),
}


def is_sold(family: str, region: str) -> bool:
    """Going by whether it has a price there. Not every zone of the region need have it."""
    return family in _PREDEFINED and Key(region, f"{family}/cpu") in built_in().rates


def predefined(family: str) -> list[MachineType]:
    suffix = "g" * (family == "a2")
    return [
        parse_type(f"{family}-{kind}-{size}{suffix}")
        for kinds, sizes in _PREDEFINED.get(family, {}).items()
        for kind in kinds.split()
        for size in sizes
    ]


def custom_sizes(family: str) -> dict[int, range]:
    """By vCPUs, the MiB that a custom type may have without extended memory."""
    if family == "g2":
        return {cpus: range(least * 1024, most * 1024 + 1, 1024) for cpus, (least, most) in _G2_GIB.items()}
    counts, least, most, gib = _CUSTOM.get(family, ((), 0, 0, 0))
    return {
        cpus: range(-(-cpus * least // _STEP_MIB) * _STEP_MIB, min(cpus * most, gib * 1024) + 1, _STEP_MIB)
        for cpus in counts
    }


def custom(family: str, cpus: int, mib: int) -> MachineType:
    return parse_type(f"{family}-custom-{cpus}-{mib}".removeprefix("n1-"))


def takes_gpus(of: MachineType, gpu_type: str, gpus: int) -> bool:
    """Whether a type comes with such GPUs, in any number, or can have so many attached."""
    if of.gpus or not gpus:
        return of.gpu_type == (gpu_type if gpus else "")
    return of.family == "n1" and of.cpus <= _N1_CPUS_BY_GPUS.get(gpu_type, {}).get(gpus, 0)


def discounts(family: str) -> Discounts | None:
    """None if the family takes no commitment, or its discounts are not known."""
    return _DISCOUNTS.get(family)
