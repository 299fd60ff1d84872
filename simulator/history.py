"""What happened in a cluster: its pods, nodes and budgets. These structs are also the lines of a recording.

They are a stored format, so a field may be added but never changed. Times are seconds since the epoch, and
None where the thing had not happened by the end.
"""

# msgspec hands `frozen` down to subclasses, which mypy does not know.
# mypy: disable-error-code="misc"

from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from fleet.core.constraints import HostPort, PodTerm, Selector, Spread, Taint, Toleration
from fleet.core.resources import Extended, Resources
from fleet.model.pods import Owner, PodTemplate

VERSION = 1
LAST_TIME = 7_258_118_400.0
"""The year 2200."""

Time = Annotated[float, msgspec.Meta(ge=0, lt=LAST_TIME)]
Share = Annotated[int, msgspec.Meta(ge=0)] | Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}%$")]
"""A number of pods, or a percentage of them."""


class Line(msgspec.Struct, tag=str.lower, frozen=True, omit_defaults=True, gc=False):
    pass


class Recording(Line):
    """Begins a file, and each later run of the recorder. All that still exists is then written again."""

    version: int
    start: Time


class Until(Line):
    """All that happened before this time has been written."""

    time: Time


class Template(Line):
    """The fields are those of PodTemplate. An id holds until the next `Recording`."""

    id: int
    requests: Resources
    namespace: str = "default"
    labels: dict[str, str] = {}
    owner: Owner | None = None
    extended: Extended = ()
    node_terms: tuple[Selector, ...] = ()
    preferred_node_terms: tuple[Selector, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    pod_terms: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    priority: int = 0
    safe_to_evict: str = ""
    local_storage: bool = False
    grace_period: float = 30.0
    mirror: bool = False

    @classmethod
    def of(cls, number: int, template: PodTemplate) -> "Template":
        return cls(number, *(getattr(template, name) for name in cls.__struct_fields__[1:]))

    def pod_template(self) -> PodTemplate:
        return PodTemplate(**{name: getattr(self, name) for name in self.__struct_fields__[1:]})


class Pod(Line):
    """A later line with the same id takes the place of this one, as it does for the kinds below."""

    id: str
    name: str
    template: int
    created: Time
    """Or when its scheduling gates were lifted."""
    node: str = ""
    bound: Time | None = None
    ready: Time | None = None
    """The first time that it was."""
    deleted: Time | None = None
    """When it was told to stop."""
    ended: Time | None = None
    succeeded: bool = False
    volumes: bool = False
    """It has persistent volume claims."""


class Node(Line):
    """One life of a VM, from its registration. A preempted VM comes back under its name as another."""

    id: str
    name: str
    created: Time
    allocatable: Resources
    capacity: Resources
    provider_id: str = ""
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    """Without those of a passing state."""
    extended: Extended = ()
    ready: Time | None = None
    """When it was first Ready, with its GPUs and without its startup taints, if that was seen."""
    ended: Time | None = None


class Budget(Line):
    """A PodDisruptionBudget."""

    id: str
    namespace: str
    name: str
    selector: Selector
    created: Time
    min_available: Share | None = None
    max_unavailable: Share | None = None
    ended: Time | None = None


class Strategy(Line):
    """How the Deployment `id`, which is namespace/name, rolls out."""

    id: str
    max_surge: Share = "25%"
    max_unavailable: Share = "25%"
    min_ready: float = 0.0


class Autoscaler(Line):
    """The cluster-autoscaler that ran in the cluster."""

    version: str = ""
    words: tuple[str, ...] = ()
    """Its flags on scaling."""
    priorities: str = ""
    """The priority expander's YAML."""


@dataclass
class History:
    start: float
    end: float
    templates: list[PodTemplate] = field(default_factory=list)
    """Here a pod's `template` is an index into these."""
    pods: list[Pod] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    budgets: list[Budget] = field(default_factory=list)
    strategies: dict[str, Strategy] = field(default_factory=dict)
    autoscaler: Autoscaler | None = None
    resolution: float = 1.0
    """How far off its times may be, in seconds."""
    has_affinity: bool = True
    """Whether its templates say all about where their pods may run."""
    notes: list[str] = field(default_factory=list)
