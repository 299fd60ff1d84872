"""What a Compute Engine machine type's name says about it, for when there is no cloud to ask."""

import re
from typing import NamedTuple

_ARM = ("t2a", "c4a", "n4a", "a4x")
_NO_SMT = (*_ARM, "t2d", "h3", "h4d")

_GIB_PER_CPU = {"standard": 4.0, "highmem": 8.0, "highcpu": 2.0}
_FAMILY_GIB_PER_CPU = {
    "e2": {"highcpu": 1.0},
    "n1": {"standard": 3.75, "highmem": 6.5, "highcpu": 0.9},
    "n2": {"highcpu": 1.0},
    "n2d": {"highcpu": 1.0},
    "c4": {"standard": 3.75, "highmem": 7.75},
    "c4d": {"standard": 3.875, "highmem": 7.875, "highcpu": 1.875},
}
_SHARED_CORE = {  # CPUs shown, MiB
    "e2-micro": (2, 1024),
    "e2-small": (2, 2048),
    "e2-medium": (2, 4096),
    "f1-micro": (1, 614),
    "g1-small": (1, 1740),
}
_CORE_SHARES = {"micro": 0.25, "small": 0.5, "medium": 1.0}
_PER_GPU = {  # CPUs, GiB, GPU type
    "a2-highgpu": (12, 85, "nvidia-tesla-a100"),
    "a2-megagpu": (6, 85, "nvidia-tesla-a100"),
    "a2-ultragpu": (12, 170, "nvidia-a100-80gb"),
    "a3-highgpu": (26, 234, "nvidia-h100-80gb"),
    "a3-megagpu": (26, 234, "nvidia-h100-mega-80gb"),
}
_G2_GPUS = {24: 2, 48: 4, 96: 8}

_FAMILY, _COUNT = r"[a-z][0-9][a-z]?", r"[1-9][0-9]{0,3}"
_PREDEFINED = re.compile(rf"({_FAMILY})-(standard|highmem|highcpu)-({_COUNT})(?:-lssd|-metal)?")
_CUSTOM = re.compile(rf"(?:{_FAMILY}-)?custom-({_COUNT}|micro|small|medium)-([1-9][0-9]{{2,7}})(?:-ext)?")
_ACCELERATED = re.compile(rf"({'|'.join(_PER_GPU)})-({_COUNT})g")


class MachineType(NamedTuple):
    name: str
    cpus: int
    memory_mib: int
    arch: str = "amd64"
    gpu_type: str = ""
    gpus: int = 0
    """GPUs that come with the type, and are part of its price."""

    @property
    def family(self) -> str:
        return family_of(self.name)

    @property
    def custom(self) -> bool:
        return "custom" in self.name.split("-")

    @property
    def core_share(self) -> float | None:
        """The part of one vCPU that a shared-core type gets, whatever it shows."""
        return next((_CORE_SHARES[part] for part in self.name.split("-") if part in _CORE_SHARES), None)

    @property
    def shared_core(self) -> bool:
        return self.core_share is not None

    @property
    def threads_per_core(self) -> int:
        return 1 if self.family in _NO_SMT or self.cpus == 1 else 2


def family_of(name: str) -> str:
    first = name.partition("-")[0]
    return "n1" if first == "custom" else first


def arch_of(name: str) -> str:
    return "arm64" if family_of(name) in _ARM else "amd64"


def parse_type(name: str) -> MachineType:
    """The shape that a name implies. It does not check that Google sells that size."""
    if name in _SHARED_CORE:
        return MachineType(name, *_SHARED_CORE[name])
    if match := _ACCELERATED.fullmatch(name):
        (cpus, gib, gpu_type), gpus = _PER_GPU[match[1]], int(match[2])
        return MachineType(name, cpus * gpus, gib * gpus * 1024, gpu_type=gpu_type, gpus=gpus)
    if match := _PREDEFINED.fullmatch(name):
        cpus = int(match[3])
        mib = int(cpus * 1024 * (_GIB_PER_CPU | _FAMILY_GIB_PER_CPU.get(match[1], {}))[match[2]])
    elif match := _CUSTOM.fullmatch(name):
        cpus, mib = 2 if match[1] in _CORE_SHARES else int(match[1]), int(match[2])
    else:
        raise ValueError(
            f"cannot tell the size of machine type {name[:60]!r}; write it like e2-standard-4, "
            "or like n2-custom-6-16384 with its CPUs and MiB"
        )
    if family_of(name) == "g2":
        return MachineType(name, cpus, mib, gpu_type="nvidia-l4", gpus=_G2_GPUS.get(cpus, 1))
    return MachineType(name, cpus, mib, arch_of(name))
