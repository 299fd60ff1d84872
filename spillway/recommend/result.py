"""A recommendation, as `--json` prints it. Money is in US dollars an hour."""

from msgspec import Struct


class Figures(Struct):
    """Of one simulation, with Spillway's own planner."""

    cost_per_hour: float
    """Of the elastic nodes."""
    moves: int
    """Evictions and surges."""
    downtime: float | None = None
    """Seconds, summed over Deployments, with no Ready pod after an eviction. Only a trace tells."""
    wait_mean: float | None = None
    """Seconds from a pod's creation to its binding. Only a trace tells."""
    gaps: int | None = None
    """For a cluster as it stands: the workloads that have no Ready pod at some point."""
    unrun: int = 0
    """Pods that never got a node."""


class PoolRow(Struct):
    name: str
    machine_type: str
    like: str
    """The pool whose labels, taints, disks, zones and settings it has."""
    spot: bool
    gpu_type: str
    gpus: int
    zones: list[str]
    max: int
    price: float
    """Of one node."""
    saving_per_hour: float
    """Beyond the pools recommended before it."""
    simulated: Figures
    """With today's pools, those before it, and itself."""
    refusal: str = ""
    """Why it is not recommended."""


class Commitment(Struct):
    """Estimated, and not simulated."""

    years: int
    discount: float
    pool: str
    """The fixed pool to resize. Empty if it is a new one."""
    like: str
    """The elastic pool whose pods it would take."""
    machine_type: str
    nodes_now: int
    nodes: int
    cpus: int
    memory_gib: float
    gpus: int
    committed_per_hour: float
    saving_per_hour: float
    """Against the fixed pool as it is, with no commitment, after the recommended pools."""


class Recommendation(Struct):
    source: str
    hours: float | None
    """The trace's length. None for a cluster as it stands."""
    after_turnover: bool
    """The savings come only as the cluster's nodes are bought again, and not by Spillway's own moves."""
    today: Figures
    pools: list[PoolRow]
    refused: list[PoolRow]
    commitments: list[Commitment]
    warnings: list[str]
    assumptions: list[str]
