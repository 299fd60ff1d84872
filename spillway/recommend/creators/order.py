"""A recommended pool, in the terms of the tools that create pools."""

from typing import NamedTuple

from fleet.catalog.machines import Vm, vm_of
from fleet.config.machines import Template
from fleet.config.migs import Mig
from fleet.core.constraints import Taint
from fleet.core.machine_types import family_of
from simulator.estate import ZONE
from spillway.recommend.siblings import GKE_POOL, KOPS_POOL, region
from spillway.recommend.today import Supply, own_labels
from spillway.recommend.trials import Addition
from spillway.terminal import harmless


class Order(NamedTuple):
    name: str
    vm: Vm
    project: str
    cluster: str
    location: str
    """The cluster's."""
    on_gke: bool
    like: str
    """The name of the node pool or instance group that it is like."""
    migs: dict[str, Mig]
    """By zone, that pool's MIG."""
    same_family: bool
    labels: dict[str, str]
    taints: list[Taint]
    max: int

    @property
    def title(self) -> str:
        return harmless(f"{self.name} is like {self.like}, but for its machine type.")


def is_on_gke(supply: Supply) -> bool:
    return GKE_POOL in supply.machine.labels


def order_of(added: Addition, tool: str, project: str, cluster: str) -> Order:
    """`cluster` is NAME, or LOCATION/NAME if it is not regional."""
    (supply, like), (location, _, name) = added, cluster.rpartition("/")
    machine, listed = supply.machine, {mig.id: mig for mig in like.pool.migs}
    known_as = like.machine.labels.get(GKE_POOL) or like.machine.labels.get(KOPS_POOL) or like.pool.name
    zones = {group.zone or ZONE: group.id for group in like.groups}
    return Order(
        supply.pool.name,
        vm_of(machine, supply.zones[0]),
        project,
        name,
        location or region(like),
        tool == "gke" or is_on_gke(like),
        known_as.lstrip("-"),
        {zone: listed.get(id_, Mig(zone, like.pool.name.lstrip("-"))) for zone, id_ in zones.items()},
        family_of(machine.type) == family_of(like.machine.type),
        {k: v for k, v in own_labels(machine).items() if _is_valid(labels={k: v}) and "node-role." not in k},
        [taint for taint in machine.taints if _is_valid(taints=[taint_text(taint)])],
        supply.pool.max,
    )


def taint_text(taint: Taint) -> str:
    return f"{taint.key}={taint.value}:{taint.effect}"


def gke_taints(order: Order) -> list[Taint]:
    """GKE refuses those of its own domains, and adds them itself."""
    return [t for t in order.taints if not t.key.rpartition("/")[0].endswith(("kubernetes.io", "gke.io"))]


def _is_valid(**stated: object) -> bool:
    """A saved file may hold what no API server would."""
    try:
        Template.model_validate(stated)
    except ValueError:
        return False
    return True
