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
    **{family: {"standard": 3.75, "highmem": 7.75} for family in ("c4", "c4n", "g4", "h4d")},
    "c4d": {"standard": 3.875, "highmem": 7.875, "highcpu": 1.875},
    "m1": {"megamem": 1433.6 / 96, "ultramem": 961 / 40},
    "m2": {"megamem": 5888 / 416, "hypermem": 8832 / 416, "ultramem": 5888 / 208},
    "m3": {"megamem": 15.25, "ultramem": 30.5},
    **{family: {"megamem": 372 / 28, "hypermem": 15.5, "ultramem": 744 / 28} for family in ("m4", "m4n")},
}
_WHOLE_GIB = ("c4", "c4d", "c4n", "g4")
_ODD_GIB = {
    "n2-highmem-128": 864,
    "c3-highcpu-192-metal": 512,
    **{f"c3d-highcpu-{cpus}": cpus * 59 // 30 for cpus in (30, 60, 90, 180, 360)},
    **{f"c4d-{kind}-384-metal": int(384 * gib) for kind, gib in _GIB_PER_CPU.items()},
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
    "a3-edgegpu": (26, 234, "nvidia-h100-80gb"),
    "a3-megagpu": (26, 234, "nvidia-h100-mega-80gb"),
    "a3-ultragpu": (28, 369, "nvidia-h200-141gb"),
    "a4-highgpu": (28, 496, "nvidia-b200"),
    "a4x-highgpu": (35, 221, "nvidia-gb200"),
}
_G2_GPUS = {24: 2, 48: 4, 96: 8}
_G4_CPUS_PER_GPU = 48

LOCAL_SSD_GIB = 375
_SSDS_PER_GPU = {"a2-ultragpu": 1, "a3-highgpu": 2, "a3-edgegpu": 2, "a3-megagpu": 2}
_SSDS = {  # By family and suffix, then by CPUs. One of z3's disks counts as eight.
    "c3-lssd": {4: 1, 8: 2, 22: 4, 44: 8, 88: 16, 176: 32},
    "c3d-lssd": {8: 1, 16: 1, 30: 2, 60: 4, 90: 8, 180: 16, 360: 32},
    "c4-lssd": {4: 1, 8: 1, 16: 2, 24: 4, 32: 5, 48: 8, 96: 16, 144: 24, 192: 32, 288: 48},
    "c4a-lssd": {4: 1, 8: 2, 16: 4, 32: 6, 48: 10, 64: 14, 72: 16},
    "c4d-lssd": {8: 1, 16: 1, 32: 2, 48: 4, 64: 6, 96: 8, 192: 16, 384: 32},
    "z3-standardlssd": {14: 8, 22: 16, 44: 24, 88: 48, 176: 96},
    "z3-highlssd": {8: 8, 16: 16, 22: 24, 32: 32, 44: 48, 88: 96, 192: 192},
}

_FAMILY, _COUNT = r"[a-z][0-9][a-z]?", r"[1-9][0-9]{0,3}"
_PREDEFINED = re.compile(rf"({_FAMILY})-([a-z]+)-({_COUNT})(?:-(?:standard|high)?lssd)?(?:-metal)?")
_CUSTOM = re.compile(rf"(?:{_FAMILY}-)?custom-({_COUNT}|micro|small|medium)-([1-9][0-9]{{2,7}})(?:-ext)?")
_ACCELERATED = re.compile(rf"({'|'.join(_PER_GPU)})-({_COUNT})g(?:-nolssd)?")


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

    @property
    def billed_gpus(self) -> float:
        """The small g4 types show one GPU, and get a part of it."""
        return self.cpus / _G4_CPUS_PER_GPU if self.family == "g4" else self.gpus

    @property
    def extended_mib(self) -> int:
        """The memory beyond a custom type's usual most, which has a rate of its own."""
        most = self.cpus * (6656 if self.family == "n1" else 8192)
        return max(0, self.memory_mib - most) if self.name.endswith("-ext") else 0

    @property
    def local_ssd_gib(self) -> int:
        """The local SSD that comes with the type."""
        parts = self.name.removesuffix("-metal").split("-")
        per_gpu = 0 if parts[-1] == "nolssd" else _SSDS_PER_GPU.get("-".join(parts[:2]), 0)
        disks = per_gpu * self.gpus or _SSDS.get(f"{self.family}-{parts[-1]}", {}).get(self.cpus, 0)
        return disks * LOCAL_SSD_GIB


def family_of(name: str) -> str:
    first = name.partition("-")[0]
    return "n1" if first == "custom" else first


def arch_of(name: str) -> str:
    return "arm64" if family_of(name) in _ARM else "amd64"


def parse_type(name: str) -> MachineType:
    """The template that a name implies. It does not check that Google sells that size."""
    if name in _SHARED_CORE:
        return MachineType(name, *_SHARED_CORE[name])
    if match := _ACCELERATED.fullmatch(name):
        (cpus, gib, gpu_type), gpus = _PER_GPU[match[1]], int(match[2])
        return MachineType(name, cpus * gpus, gib * gpus * 1024, arch_of(name), gpu_type, gpus)
    gib_per_cpu = _GIB_PER_CPU | _FAMILY_GIB_PER_CPU.get(family_of(name), {})
    if (match := _PREDEFINED.fullmatch(name)) and match[2] in gib_per_cpu:
        cpus = int(match[3])
        mib = int(1024 * _ODD_GIB.get(name, round(cpus * gib_per_cpu[match[2]], 6)))
        if match[1] in _WHOLE_GIB:
            mib -= mib % 1024
    elif match := _CUSTOM.fullmatch(name):
        cpus, mib = 2 if match[1] in _CORE_SHARES else int(match[1]), int(match[2])
    else:
        raise ValueError(
            f"cannot tell the size of machine type {name[:60]!r}; write it like e2-standard-4, "
            "or like n2-custom-6-16384 with its CPUs and MiB"
        )
    if family_of(name) == "g2":
        return MachineType(name, cpus, mib, gpu_type="nvidia-l4", gpus=_G2_GPUS.get(cpus, 1))
    if family_of(name) == "g4":
        gpus = max(1, cpus // _G4_CPUS_PER_GPU)
        return MachineType(name, cpus, mib, gpu_type="nvidia-rtx-pro-6000", gpus=gpus)
    return MachineType(name, cpus, mib, arch_of(name))
