"""The kinds of node that tests use: what their templates say, and what their kubelets report."""

from dataclasses import dataclass, field, replace

from sandbox.emulator import instance_template

_ARM = ("t2a", "c4a", "n4a")


@dataclass(frozen=True)
class NodeKind:
    type: str
    capacity: dict
    allocatable: dict
    reserved: str
    """The template's kube_reserved, which leads to about that allocatable."""
    price: float | None = None
    spot: bool = False
    labels: dict = field(default_factory=dict)
    taints: tuple = ()
    """Each as key=value:Effect."""
    gpus: dict = field(default_factory=dict)
    kube_env: bool = True
    arch: str = ""
    """Unless stated, that of its machine family."""
    driver_time: float = 2.0
    """Seconds from Ready until the device plugin offers its GPUs."""
    startup_taints: tuple = ()
    """Like `taints`, but lifted from a node `startup_time` seconds after it is Ready."""
    startup_time: float = 2.0
    disk_limit: int = 127
    """How many volumes it attaches."""

    @property
    def architecture(self):
        return self.arch or ("arm64" if self.type.split("-")[0] in _ARM else "amd64")

    def but(self, **changes):
        return replace(self, **changes)

    def template(self):
        return instance_template(
            self.type,
            spot=self.spot,
            labels=self.labels,
            taints=(*self.taints, *self.startup_taints),
            reserved=self.reserved,
            kube_env=self.kube_env,
            gpus=self.gpus,
        )


def standard(cores, price=None):
    """Allocatable is 0.1 CPU and 2 GiB short of the machine's size."""
    mib = cores * 4096
    kernel = round(mib * (1 / 64 + 0.00175) + 80)
    return NodeKind(
        f"e2-standard-{cores}",
        {"cpu": str(cores), "memory": f"{mib - kernel}Mi"},
        {"cpu": f"{cores * 1000 - 100}m", "memory": f"{mib - 2048}Mi"},
        f"cpu=100m,memory={2048 - kernel - 100}Mi",
        price,
    )


TINY = NodeKind(
    "e2-medium",
    {"cpu": "2", "memory": "4025932Ki"},
    {"cpu": "940m", "memory": "2806Mi"},
    "cpu=1060m,memory=1024Mi",
)
S, M, L = standard(4, 0.14), standard(8, 0.28), standard(16, 0.56)
