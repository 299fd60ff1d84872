"""Pools, and the defaults that each workload class gives them."""

from functools import cached_property
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from fleet.config.capacity import Freezes, Schedule, Utilisation
from fleet.config.fields import Count, CountOrShare, Dollars, Duration, KeyFault, Name, Portion, Section
from fleet.config.load import Thresholds
from fleet.config.machines import Labels, Observed, Template
from fleet.config.migs import MigName
from fleet.core import quantity


class Pace(NamedTuple):
    """How readily a pool gives nodes back."""

    idle_time: float = 60.0
    cooldown: float = 60.0
    disruption_budget: Portion = Portion(0.2, True)
    thrift: float = 1.0
    """Speed against cost: how much a saving counts beside the pods it would move."""
    disruptive_idle_time: float = 600.0


CLASSES: dict[str | None, Pace] = {
    None: Pace(),
    "online": Pace(120.0, 120.0, Portion(0.1, True), 0.75),
    "batch": Pace(20.0, 30.0, Portion(0.5, True), 1.0),
    "scheduled": Pace(300.0, 300.0, Portion(0.2, True), 0.5),
    "dense": Pace(30.0, 60.0, Portion(0.3, True), 3.0),
}
_SIZING = ("min", "max", "priority", "workload_class", "schedules", "utilisation")
_ELASTIC_ONLY = (*_SIZING, "freezes", "roll", "max_age", *Pace._fields)


class Pool(Section):
    name: Name
    """Lower-case letters, digits and hyphens."""
    kind: Literal["fixed", "elastic"]
    """A fixed pool is never resized. An elastic one takes the overflow."""
    migs: tuple[MigName, ...] = ()
    """Its managed instance groups, each as location/name or a URL."""
    selector: Labels = Field(default_factory=dict)
    """Node labels that pick a fixed pool's nodes, for nodes outside any MIG."""
    min: Count = 0
    """The fewest nodes, over all its MIGs."""
    max: Count = 0
    """The most nodes, over all its MIGs. An elastic pool must state it."""
    priority: int = 0
    """Pools of higher priority grow first, whatever they cost."""
    workload_class: Literal["online", "batch", "scheduled", "dense"] | None = Field(None, alias="class")
    """Picks defaults for idle time, cooldown, disruption budget, and speed against cost."""
    idle_time: Duration | None = None
    """How long a node must be unneeded before it is released. Unstated, less where demand swings fast."""
    cooldown: Duration | None = None
    """How long a new node is kept in any case."""
    disruption_budget: CountOrShare | None = None
    """How many of its nodes may be drained at once. Empty and dead nodes do not count."""
    thrift: float | None = Field(None, gt=0, le=100)
    """Speed against cost: how much a saving counts beside the pods it would move."""
    disruptive_idle_time: Duration | None = None
    """How long a node must be unneeded and under half full before a move that disrupts a workload."""
    schedules: tuple[Schedule, ...] = ()
    """Times at which its minimum is higher."""
    freezes: Freezes = ()
    """Times at which no pod is moved off its nodes."""
    roll: bool = False
    """Replace the nodes that are not on their MIG's current instance template."""
    max_age: Duration | None = None
    """Replace a node once it is this old."""
    utilisation: Utilisation | None = None
    """Grow when requests pass a share of its allocatable."""
    load: Thresholds | None = None
    """Its own thresholds for real load."""
    template: Template = Template.model_construct()
    """Overrides for what its nodes look like."""
    price: Dollars | None = None
    """What one node costs an hour, all included, in place of the computed price."""
    observed: Observed = Observed.model_construct()
    """What `spillway init` saw of it, for simulations."""

    @property
    def elastic(self) -> bool:
        return self.kind == "elastic"

    @cached_property
    def pace(self) -> Pace:
        stated = {name: getattr(self, name, None) for name in Pace._fields}
        return CLASSES[self.workload_class]._replace(**{k: v for k, v in stated.items() if v is not None})

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if bool(self.migs) == bool(self.selector):
            raise ValueError("give either migs or, for a fixed pool, a selector")
        if not self.elastic:
            for name in _ELASTIC_ONLY:
                if name in self.model_fields_set:
                    key = Pool.model_fields[name].alias or name
                    raise KeyFault(f"a fixed pool is never resized; remove {key}, or make it elastic", key)
            return self
        if self.selector:
            raise KeyFault("an elastic pool is resized through MIGs; list its migs instead", "selector")
        if "max" not in self.model_fields_set:
            raise ValueError("an elastic pool needs a limit; add max")
        if self.max_age is not None and self.max_age < quantity.HOUR:
            raise KeyFault("is under 1h, so pods would be moved all the time; write it like 720h", "max_age")
        minimums = {("schedules", at, "min"): each.min for at, each in enumerate(self.schedules)}
        for path, least in ((("min",), self.min), *minimums.items()):
            if least > self.max:
                raise KeyFault(f"min {least} is above max {self.max}; lower min or raise max", *path)
        return self
