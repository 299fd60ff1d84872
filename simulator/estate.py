"""The pools that a simulation runs on, worked out from a configuration with no cloud to ask."""

import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from fleet.catalog.machines import offline_machine
from fleet.config import Config, Limits
from fleet.config.machines import Template
from fleet.config.pools import Pool
from fleet.core.constraints import ZONE_LABEL
from fleet.core.machine_types import parse_type
from fleet.core.quantity import GIB, MIB
from fleet.core.resources import GPU, NOTHING, Resources, total
from fleet.model import ca_flags
from fleet.model.autoscaler import Command
from fleet.model.groups import Group, Machine
from fleet.model.nodes import Node, NodeInfo
from fleet.model.pods import PodTemplate
from fleet.scheduling.filters import allows

ZONE = "us-central1-a"
POOL_LABEL = "spillway/pool"
"""On every node of a history's estate, so that a pod can be kept to some pools."""
COMMON_TYPES = (
    *("e2-standard-2", "e2-standard-4", "e2-standard-8", "e2-standard-16", "e2-standard-32"),
    *("e2-highcpu-8", "e2-highmem-4", "n2-standard-64"),
    *(
        "g2-standard-4",
        "g2-standard-8",
        "g2-standard-16",
        "g2-standard-32",
        "g2-standard-48",
        "g2-standard-96",
    ),
)
ASSUMED_TYPE, ASSUMED_FIXED_NODES = "e2-standard-4", 3
_TYPE_IN_NAME = re.compile(
    r"\b([a-z][0-9][a-z]?-)?((?:standard|highmem|highcpu)-[0-9]+|(?<=e2-)(?:micro|small|medium))\b"
)


class Timing(NamedTuple):
    """How long things take, in seconds."""

    boot: float = 60.0
    """From the order of a VM to a Ready node. All of it is billed."""
    drain: float = 5.0
    """From the eviction of a node's pods to the call that deletes it."""
    shutdown: float = 0.0
    """From that call to the end of billing."""
    planning: float = 1.0
    """From a change in the cluster to Spillway's answer to it."""
    startup: float = 15.0
    """From a replica's binding until it is Ready, unless its trace says."""


@dataclass(frozen=True)
class Estate:
    config: Config
    groups: tuple[Group, ...]
    """A fixed group's `target` is its size throughout."""
    timing: Timing = field(default_factory=Timing)
    notes: tuple[str, ...] = ()
    """What had to be assumed."""
    daemons: Mapping[str, Resources] = field(default_factory=dict)
    """By pool, what the DaemonSets ask for on each node."""
    warm_up: Mapping[str, float] = field(default_factory=dict)
    """By pool, or else under the empty name: how long after `timing.boot` a node takes pods."""
    changes: tuple[tuple[float, Group], ...] = ()
    """When groups get another instance template."""
    autoscaler: Command = Command(ca_flags.RELEASES[-1], ())  # noqa: RUF009
    """With the flags that say which pods may be moved."""
    spot_life: float = math.inf
    """The mean seconds until a Spot node is preempted."""

    def room(self, group: Group) -> Resources:
        """What a group's next node offers to pods other than its DaemonSets'."""
        assert group.machine is not None
        return Resources(
            *(max(0, n) for n in group.machine.allocatable.minus(self.daemons.get(group.pool, NOTHING)))
        )

    def boot(self, pool: str) -> float:
        return self.timing.boot + self.warm_up.get(pool, self.warm_up.get("", 0.0))

    @cached_property
    def market(self) -> list[tuple[Resources, float]]:
        """The room and the price of each machine that can be bought at some time."""
        groups = (
            *{group.pool: group for group in self.groups}.values(),
            *(group for _, group in self.changes),
        )
        return [(self.room(g), g.machine.price) for g in groups if g.machine and g.pool in self.elastic]

    @cached_property
    def offers_spot(self) -> bool:
        """Whether there is a choice between Spot and on-demand."""
        kinds = {machine.spot for machine in self.elastic.values()}
        return len(kinds) == 2 and self.config.limits.spot != 0

    @cached_property
    def machines(self) -> dict[str, Machine]:
        """By pool."""
        return {group.pool: group.machine for group in self.groups if group.machine}

    @cached_property
    def elastic(self) -> dict[str, Machine]:
        """The machines that can be bought, by pool."""
        return {pool.name: self.machines[pool.name] for pool in self.config.pools if pool.max}

    @cached_property
    def fixed_room(self) -> Resources:
        return total([self.room(g).times(g.target) for g in self.groups if g.machine])

    @cached_property
    def _accepted(self) -> dict[object, frozenset[str]]:
        return {}

    def groups_for(self, template: PodTemplate) -> frozenset[str]:
        """The groups whose labels and taints a pod accepts."""
        demands = (template.node_terms, template.tolerations)
        if demands not in self._accepted:
            self._accepted[demands] = frozenset(
                g.id
                for g in self.groups
                if g.machine
                and allows(
                    NodeInfo(Node("", NOTHING, labels=g.machine.labels, taints=g.machine.taints)), template
                )
            )
        return self._accepted[demands]

    def pools_for(self, template: PodTemplate) -> frozenset[str]:
        """The pools that have, or can buy, a node that would take this pod if it were empty."""
        accepted = self.groups_for(template)
        return frozenset(
            group.pool
            for group in (*self.groups, *(group for _, group in self.changes))
            if group.id in accepted
            and (group.target or group.pool in self.elastic)
            and self.room(group).holds(template.requests)
        )


def from_config(config: Config, fixed: Mapping[str, int] | None = None) -> Estate:
    """`fixed` gives the sizes of fixed pools. Raises ValueError if it names any other."""
    fixed, notes = fixed or {}, list[str]()
    check_fixed(config, fixed)
    groups = [
        group for pool in config.pools for group in groups_of(config, pool, fixed.get(pool.name), notes)
    ]
    return assemble(config, groups, notes)


def check_fixed(config: Config, fixed: Mapping[str, int]) -> None:
    if unknown := fixed.keys() - {pool.name for pool in config.pools if not pool.elastic}:
        raise ValueError(f"there is no fixed pool named {min(unknown)}")


def stated(pool: Pool) -> Template:
    """Its `template`, over what `init` saw. For another machine than that, the sizes seen say nothing."""
    observed, template = pool.observed, pool.template
    kept = observed.model_fields_set & Template.model_fields.keys()
    if template.machine_type:
        kept.discard("spot")
    if not _is_as_observed(pool):
        kept &= {"labels", "taints", "max_pods"}
    seen = {key: getattr(observed, key) for key in kept - template.model_fields_set}
    return template.model_copy(update=seen | {"labels": observed.labels | template.labels})


def stated_price(pool: Pool) -> float | None:
    as_seen = _is_as_observed(pool) and stated(pool).spot == pool.observed.spot
    return pool.price or (pool.observed.price if as_seen else None)


def _is_as_observed(pool: Pool) -> bool:
    return pool.template.machine_type is None or pool.observed.machine_type in (
        None,
        pool.template.machine_type,
    )


def groups_of(config: Config, pool: Pool, size: int | None, notes: list[str]) -> list[Group]:
    """From the configuration alone. `size` is that of a fixed pool, and `notes` gets what is assumed."""
    template = stated(pool)
    if template.machine_type is None:
        name = _guess_type(pool)
        notes.append(f"Pool {pool.name} is taken to be {name}; set its template.machine_type to be sure.")
        template = template.model_copy(update={"machine_type": name})
    size = 0 if pool.elastic else pool.observed.nodes if size is None else size
    if size is None:
        size = ASSUMED_FIXED_NODES
        notes.append(
            f"Pool {pool.name} is taken to have {size} nodes; say how many with --fixed {pool.name}=N."
        )
    selected = template.model_copy(update={"labels": template.labels | pool.selector})
    whole = pool.model_copy(update={"template": selected, "price": stated_price(pool)})
    groups, places = [], [(mig.id, mig.location) for mig in pool.migs] or [(pool.name, ZONE)]
    for index, (group, zone) in enumerate(places):
        machine = offline_machine(config, whole, zone)
        groups.append(
            Group(group, pool.name, pool.elastic, zone, machine, len(range(index, size, len(places))))
        )
    if machine.estimated and pool.elastic:
        notes.append(f"The price of pool {pool.name} is a guess; set its price.")
    return groups


def labelled(group: Group) -> Group:
    assert group.machine is not None
    labels = {ZONE_LABEL: group.zone, **group.machine.labels, POOL_LABEL: group.pool}
    return replace(group, machine=replace(group.machine, labels=labels))


def assemble(config: Config, groups: Sequence[Group], notes: list[str]) -> Estate:
    if config.limits != Limits():
        notes.append("Only the spillway policy is held to the limits.")
    if config.load:
        notes.append("A trace has no real load, so the load section is left out.")
    return Estate(config.model_copy(update={"load": None}), tuple(groups), notes=tuple(notes))


def common_pools(
    types: Sequence[str] = COMMON_TYPES, fixed_type: str = "e2-standard-8", fixed: int = 0
) -> list[dict[str, Any]]:
    """The `pools` of a configuration: an elastic pool of each type and, if `fixed`, one named base."""

    def pool(name: str, machine_type: str, **fields: Any) -> dict[str, Any]:
        taints = [f"{GPU}=present:NoSchedule"] if parse_type(machine_type).gpus else []
        template = {"machine_type": machine_type, "taints": taints}
        return {"name": name, "migs": [f"{ZONE}/{name}"], "template": template, **fields}

    base = [pool("base", fixed_type, kind="fixed")] if fixed else []
    return base + [pool(name, name, kind="elastic", max=1000) for name in types]


def built_in(fixed: int = 0) -> Estate:
    config = Config.model_validate({"project": "simulated", "pools": common_pools(fixed=fixed)})
    return from_config(config, {"base": fixed} if fixed else {})


def _guess_type(pool: Pool) -> str:
    named = _TYPE_IN_NAME.findall(" ".join([pool.name, *(mig.name for mig in pool.migs)]))
    for family, size in sorted(named, key=lambda found: not found[0]):
        with contextlib.suppress(ValueError):
            return parse_type((family or "e2-") + size).name
    if pool.template.cpu or pool.template.memory:
        cores = math.ceil((pool.template.cpu or 4000) / 1000)
        return f"e2-custom-{cores}-{max(1024, (pool.template.memory or 4 * cores * GIB) // MIB)}"
    return ASSUMED_TYPE
