"""What a running Spillway says about itself: the JSON behind `status`, `explain` and the metrics.

Money is dollars an hour, ages are seconds, and `at` is seconds since the epoch. None means not known.
"""

from msgspec import Struct, field

MOST_NODES = 20_000
MOST_NOTICES = 200


class Shares(Struct):
    cpu: float
    memory: float


class GroupReport(Struct):
    id: str
    target: int
    min: int
    max: int
    max_reason: str
    machine: str
    spot: bool
    price: float | None
    estimated: bool
    ban: str
    problem: str
    cost: float | None = None
    """Of all its VMs, each at its own price. `machine`, `spot` and `price` are of the next one."""


class PoolReport(Struct):
    name: str
    kind: str
    target: int
    ready: int | None
    min: int | None
    """Right now, with schedules and utilisation rules."""
    max: int | None
    cost: float | None
    requested: Shares | None
    """Of allocatable."""
    used: Shares | None
    """Of capacity."""
    groups: list[GroupReport]
    verdicts: dict[str, int]
    """How many of its nodes have each reason code."""
    prepaid: float = 0.0
    """The part of an elastic pool's `cost` that reservations and commitments pay for anyway."""


class NodeReport(Struct):
    name: str
    pool: str
    group: str
    ready: bool
    age: float
    pods: int
    cost: float
    requested: Shares | None
    used: Shares | None
    state: str
    taints: list[str]
    code: str
    reason: str
    prepaid: float = 0.0
    """The part of `cost` that its removal would not save."""


class Nodes(Struct):
    watching: bool
    total: int
    """How many matched, of which at most `MOST_NODES` are listed."""
    nodes: list[NodeReport]


class StandbyReport(Struct):
    kind: str
    name: str
    wanted: int
    ready: int
    cost: float
    reason: str


class NoticeReport(Struct, frozen=True):
    code: str
    subject: str
    message: str


class OptionReport(Struct):
    group: str
    pool: str
    nodes: int
    pods: int
    cost: float
    left_out: float
    credit: float
    total: float
    excluded: str


class DecisionReport(Struct):
    at: float
    group: str | None
    reason: str
    options: list[OptionReport]


class Decisions(Struct):
    at: float
    decisions: list[DecisionReport]
    """Newest first."""


class Bill(Struct):
    elastic: float
    fixed: float
    floor: float | None
    """The least that fractional elastic nodes could cost for what the fixed pools cannot hold."""
    waste: float | None
    prepaid: float = 0.0
    """The part of `elastic` that reservations and commitments pay for anyway."""


class PriceSource(Struct):
    name: str
    """built-in, catalog or configuration."""
    date: str | None
    """Of the oldest of its rates in use."""
    age: float | None
    """Since that day began, in UTC."""
    groups: list[str]
    """Those whose price comes from it, in whole or in part."""


class Prices(Struct):
    sources: list[PriceSource]
    catalog_error: str
    """Why the latest reading of the Cloud Billing Catalog was not used."""


class Pulse(Struct):
    """How lately each neighbour was heard from."""

    active: bool
    """An autoscaler is calling. Otherwise this replica stands by."""
    dry_run: bool
    watching: bool
    autoscaler_age: float | None
    gce_age: float | None
    cluster_age: float | None
    load_age: float | None
    expander_age: float | None
    pending_writes: int


class PauseReport(Struct):
    until: float | None
    """None if its annotation cannot be read, so that it lasts until someone resumes."""


class FreezeReport(Struct):
    pool: str
    """Empty for the whole cluster."""
    cron: str
    timezone: str
    until: float | None
    """When moves may go on, after any freezes that follow without a break."""


class OutdatedNode(Struct):
    name: str
    pool: str
    stale: bool
    """Its VM is not on its MIG's current template."""
    due: bool
    """It is to be replaced."""
    reason: str


class Controls(Struct):
    pause: PauseReport | None = None
    freezes: list[FreezeReport] = []
    """Those that are open."""
    spot_share: float | None = None
    """Of the elastic cores, if `limits.spot` is stated."""
    spot_limit: float | None = None
    outdated: list[OutdatedNode] = []
    """At most `MOST_NOTICES`, those that are due first."""
    outdated_total: int = 0


class PoolHint(Struct):
    """A pool that would cut the elastic bill by over a tenth, by an estimate."""

    machine_type: str
    spot: bool
    like: str
    """The pool that it would be modelled on."""
    saving: float
    share: float
    period: float
    """The seconds that the estimate looks back on."""


class Status(Struct):
    version: str
    at: float
    project: str
    pulse: Pulse
    bill: Bill
    prices: Prices
    pools: list[PoolReport]
    pending_pods: int | None
    standbys: list[StandbyReport]
    notices: list[NoticeReport]
    notice_counts: dict[str, int]
    """By code, with those past `MOST_NOTICES` counted too."""
    would: list[str]
    """In a dry run, what a real one would do now."""
    controls: Controls = field(default_factory=Controls)
    pool_hint: PoolHint | None = None
