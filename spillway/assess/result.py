"""An assessment, as `--json` prints it. Money is in US dollars an hour."""

from msgspec import Struct


class Change(Struct):
    now: float
    achievable: float


class Cost(Change):
    with_remedies: float
    fixed: float
    """Of each of these, what is for nodes that Spillway would never remove."""
    achievable_range: tuple[float, float]
    """The cheapest and the dearest outcome, where `achievable` is the mean of several."""
    sampled_saving: float
    """Of the saving, what is for swaps estimated from a sample. No row of nodes or workloads has them."""


class PoolRow(Struct):
    name: str
    kind: str
    """elastic, fixed, or unmanaged for the nodes that are in no pool."""
    machine: str
    spot: bool
    nodes: Change
    cost_per_hour: Change


class NodeRow(Struct):
    name: str
    pool: str
    kind: str
    machine: str
    spot: bool
    zone: str
    cost_per_hour: float
    pods: int
    """Those that would have to move with it: as it is now or, for a new one, once all has settled."""
    outcome: str
    """stays, goes or new."""
    code: str
    reason: str


class WorkloadRow(Struct):
    workload: str
    replicas: int
    moves: int
    surges: int
    """The moves in which the pod's successor is Ready before the pod stops. The rest are evictions."""
    gap: bool
    """At some point it has no Ready pod."""
    to_spot: int
    """How many more of its pods run on Spot in the end."""


class BlockerRow(Struct):
    code: str
    subject: str
    reason: str
    remedy: str
    nodes: list[str]
    cost_per_hour: float
    """Of those nodes."""
    saving_per_hour: float
    """Its share of what all the remedies together would save."""


class Missing(Struct):
    kinds: list[str]
    assumed: str


class Assessment(Struct):
    source: str
    at: str
    settled: bool
    """False if time ran out first, so that more may be saved."""
    cost_per_hour: Cost
    elastic_basis: str
    pools: list[PoolRow]
    nodes: list[NodeRow]
    workloads: list[WorkloadRow]
    blockers: list[BlockerRow]
    missing: list[Missing]
    warnings: list[str]
    assumptions: list[str]
