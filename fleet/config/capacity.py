"""Capacity ahead of demand: headroom, schedules and utilisation rules. Freezes share the timetable."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema, field_validator, model_validator

from fleet.config.fields import Bytes, Count, Cpu, Duration, KeyFault, Name, Percent, Section, TimeZone
from fleet.config.machines import Labels
from fleet.core import quantity

MOST_PLACEHOLDERS = 5000
_RATIO = re.compile(r"([0-9]{1,6}) per (?:([1-9][0-9]{0,5}) )?(core|node)s?")
_DNS = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"


class _Timetable(Section):
    cron: str = Field(max_length=400)
    """When it opens, in cron's five fields: minute, hour, day of month, month, day of week."""
    duration: Duration
    """How long it stays open, in elapsed time."""
    timezone: TimeZone = "UTC"
    """The IANA time zone that `cron` is read in, such as Europe/Berlin."""

    @field_validator("cron")
    @classmethod
    def _fires(cls, cron: str) -> str:
        policy = 'write minute, hour, day, month and weekday, like "0 8 * * 1-5"'
        if len(cron.split()) != 5:
            raise ValueError(f"{cron[:40]!r} does not have five fields; {policy}")
        try:
            next(CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC)))
        except CronSimError as error:
            raise ValueError(f"{cron[:40]!r} has a {str(error).lower()}; {policy}") from None
        except StopIteration:
            raise ValueError(f"{cron[:40]!r} names a day that never comes; {policy}") from None
        return cron

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if not self.duration:
            raise KeyFault("the window would never be open; give a duration like 10h", "duration")
        return self


class Freeze(_Timetable):
    lead: ClassVar[float] = 0.0


class Window(_Timetable):
    lead: Duration = 300.0
    """How long before it opens the nodes are ordered, so that they are Ready on time."""

    @model_validator(mode="after")
    def _leads_by_a_day_at_most(self) -> Self:
        if self.lead > 24 * quantity.HOUR:
            raise KeyFault("is over 24h; open the window earlier instead", "lead")
        return self


class Schedule(Window):
    min: Count
    """The pool's minimum while it is open. Where windows overlap, the highest counts."""


Freezes = Annotated[tuple[Freeze, ...], Field(max_length=100)]


class Utilisation(Section):
    above: Percent
    """Grow when CPU, memory or GPU requests pass this share of the pool's allocatable."""
    step: Annotated[Count, Field(ge=1)] | None = None
    """Grow by this many nodes. With neither `step` nor `target`, by one."""
    target: Percent | None = None
    """Grow until requests are back at this share."""

    @model_validator(mode="after")
    def _settles(self) -> Self:
        if self.step and self.target:
            raise ValueError("a rule grows by a step or back to a target; remove one of the two")
        if self.above == 1:
            raise KeyFault("requests never pass 100% of allocatable; lower it", "above")
        if self.target and self.target > self.above:
            raise KeyFault("the rule would fire again at this share; put target below above", "target")
        return self


class Amount(NamedTuple):
    """A number of pods: `value` outright, or for each unit of what `basis` names."""

    basis: Literal["count", "share", "cores", "nodes", "growth"]
    value: float
    text: str


def _amount(value: Any) -> Amount:
    text = " ".join(str(value).split())
    if growth := re.fullmatch(r"([1-9][0-9]?|100) ?% of growth", text):
        return Amount("growth", int(growth[1]) / 100, text)
    if re.fullmatch(r"[0-9]{1,9}", text):
        return Amount("count", int(text), text)
    if re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,3})? ?%", text):
        return Amount("share", float(text[:-1]) / 100, text)
    if ratio := _RATIO.fullmatch(text):
        pods, per, unit = ratio.groups()
        return Amount("cores" if unit == "core" else "nodes", int(pods) / int(per or 1), text)
    forms = "2, 20%, 1 per 16 cores, 1 per 10 nodes or 50% of growth"
    raise ValueError(f"{text[:40]!r} is not a number of pods; write it like {forms}")


class Headroom(Section):
    name: Name
    """Names its placeholder pods, and its lines in `status` and `explain`."""
    cpu: Cpu = 0
    """The CPU request of one pod."""
    memory: Bytes = 0
    """The memory request of one pod."""
    gpu: Count = 0
    """The GPUs of one pod. Room for GPUs may be on nodes tainted nvidia.com/gpu."""
    selector: Labels = Field(default_factory=dict)
    """Labels of the nodes that the room must be on."""
    deployment: str | None = None
    """A Deployment, as namespace/name, whose requests, selectors and tolerations stand in for the above."""
    pods: Annotated[Amount, PlainValidator(_amount), WithJsonSchema({"type": ["string", "integer"]})]
    """How many pods: `2`, `20%`, `1 per 16 cores`, `1 per 10 nodes` or `50% of growth`."""
    min: Count = 0
    """The fewest pods to keep room for."""
    max: Count = Field(MOST_PLACEHOLDERS, le=MOST_PLACEHOLDERS)
    """The most pods to keep room for."""
    schedules: tuple[Window, ...] = ()
    """Keep the room only during these windows. With none, always."""
    image: str = Field("registry.k8s.io/pause:3.10", pattern=r"^\S{1,500}$")
    """What its placeholder pods run, for clusters that pull from a mirror."""

    @field_validator("deployment")
    @classmethod
    def _names_its_namespace(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(f"{_DNS}/{_DNS}", name):
            raise ValueError(f"{name[:40]!r} is not namespace/name; write it like default/web")
        return name

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        sized = self.cpu or self.memory or self.gpu
        if self.deployment and (sized or self.selector):
            raise ValueError("a deployment gives the whole shape; remove cpu, memory, gpu and selector")
        if not (self.deployment or sized):
            raise ValueError("say what to keep room for: add cpu and memory, or deployment")
        if self.pods.basis == "count" and self.pods.value > MOST_PLACEHOLDERS:
            raise KeyFault(
                f"room is kept for at most {MOST_PLACEHOLDERS} pods; use fewer, larger ones", "pods"
            )
        if self.min > self.max:
            raise KeyFault(f"min {self.min} is above max {self.max}; lower min or raise max", "min")
        return self


def _named_once(entries: tuple[Headroom, ...]) -> tuple[Headroom, ...]:
    names = [entry.name for entry in entries]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise KeyFault(f"two headroom entries are named {name}; rename one", index, "name")
    return entries


HeadroomEntries = Annotated[tuple[Headroom, ...], Field(max_length=500), AfterValidator(_named_once)]
