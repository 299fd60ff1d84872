"""The configuration file as checked, immutable values."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from fleet.config.capacity import Freezes, HeadroomEntries
from fleet.config.commitments import Commitment
from fleet.config.fields import Bytes, Count, Dollars, KeyFault, PercentOrZero, Section
from fleet.config.load import Load
from fleet.config.machines import Prices
from fleet.config.pools import Pool
from fleet.config.servers import Expander, Gce, Http, Kubernetes, Provider


class Limits(Section):
    """Bounds on the whole cluster, fixed nodes included. They stop growth and never force removal."""

    nodes: Count | None = None
    """The most nodes."""
    cores: int | None = Field(None, ge=0)
    """The most vCPUs."""
    memory: Bytes | None = None
    """The most memory."""
    cost_per_hour: Dollars | None = None
    """The most dollars an hour, counting every pool whose price is known."""
    spot: PercentOrZero | None = None
    """The largest share of the elastic cores on Spot VMs, unless pods have nowhere else to run."""


class Features(Section):
    fill_fixed_first: bool = True
    """Steer new pods to fixed nodes, then to the fullest elastic ones."""
    scale_in_order: bool = True
    """Set deletion costs, so that a scale-in empties elastic nodes."""
    hold_and_release: bool = True
    """Decide when each elastic node may go. Off, the autoscaler's own timers decide."""
    bring_home: bool = True
    """Release nodes whose pods fit elsewhere. Off, only empty nodes go."""
    replace: bool = True
    """Swap nodes for cheaper ones."""
    surge: bool = True
    """Start a pod's successor before stopping the pod, where its Deployment allows a surge."""
    look_ahead: bool = True
    """Value a new node's spare room by the pods that the cluster runs."""
    mixed_purchases: bool = True
    """Buy for a batch once, and its last node from a smaller pool."""
    gpu_head_start: bool = True
    """Order nodes for GPU pods without the autoscaler's 30 s wait for more."""
    interrupt_jobs: bool = False
    """Allow a running Job to be evicted to save money, if it would lose little work."""
    keep_off_spot: bool = True
    """Never move a StatefulSet's pod, or a workload's only replica, from on-demand to Spot."""


class Autoscaler(Section):
    """The cluster-autoscaler that runs beside Spillway. The Helm chart fills this in."""

    version: str = Field("", pattern=r"^(v?1\.[0-9]+(\.[0-9]+.*)?)?$")
    """Its version, such as "1.36.1"."""
    flags: tuple[str, ...] | None = None
    """Its command line, each flag as --name=value. Unstated, it is read from the autoscaler's pod."""


class Config(Section):
    project: str = Field(pattern=r"^[a-z0-9][-a-z0-9.:]{0,99}$")
    """The Google Cloud project that holds the MIGs."""
    pools: tuple[Pool, ...] = Field(min_length=1)
    """The fixed and elastic pools."""
    limits: Limits = Limits.model_construct()
    """Cluster-wide bounds on growth."""
    freezes: Freezes = ()
    """Times at which no pod is moved."""
    features: Features = Features.model_construct()
    """Switches for what Spillway does in the cluster."""
    prices: Prices = Prices.model_construct()
    """Your own prices."""
    commitments: tuple[Commitment, ...] = ()
    """vCPUs and memory that are paid for already, and so are free to use."""
    headroom: HeadroomEntries = ()
    """Room to keep free for pods that have not arrived."""
    load: Load | None = None
    """Keep pods off nodes that are really busy. Off when absent."""
    autoscaler: Autoscaler = Autoscaler.model_construct()
    """The autoscaler's version and flags, so that Spillway can agree with it."""
    provider: Provider = Provider.model_construct()
    """The cloud provider's listener."""
    expander: Expander = Expander.model_construct()
    """The expander's listener."""
    http: Http = Http.model_construct()
    """The listener for health, metrics and status."""
    gce: Gce = Gce.model_construct()
    """How Compute Engine is reached."""
    kubernetes: Kubernetes = Kubernetes.model_construct()
    """How the cluster is reached."""

    @cached_property
    def digest(self) -> str:
        """Changes with anything that bears on what could be bought."""
        return hashlib.sha256(repr((self.pools, self.limits, self.features)).encode()).hexdigest()[:16]

    def pool_selecting(self, labels: Mapping[str, str]) -> Pool | None:
        """The first fixed pool whose selector matches a node. Membership of a MIG goes before this."""
        return next((p for p in self.pools if p.selector and p.selector.items() <= labels.items()), None)

    @model_validator(mode="after")
    def _can_roll(self) -> Self:
        for at, pool in enumerate(self.pools):
            key = "roll" if pool.roll else "max_age" if pool.max_age else ""
            for needed in ("hold_and_release", "bring_home") if key else ():
                if not getattr(self.features, needed):
                    message = f"no node can be replaced while features.{needed} is off; remove one of the two"
                    raise KeyFault(message, "pools", at, key)
        return self

    @model_validator(mode="after")
    def _pools_are_distinct(self) -> Self:
        owners: dict[str, str] = {}
        names: set[str] = set()
        for at, pool in enumerate(self.pools):
            if pool.name in names:
                raise KeyFault(f"two pools are named {pool.name}; rename one", "pools", at, "name")
            names.add(pool.name)
            for place, mig in enumerate(pool.migs):
                key = ("pools", at, "migs", place)
                if mig.project not in ("", self.project):
                    raise KeyFault(
                        f"this MIG is in project {mig.project}; list only those in {self.project}", *key
                    )
                if mig.id in owners:
                    raise KeyFault(
                        f"MIG {mig.id} is already listed in pool {owners[mig.id]}; keep it in one pool only",
                        *key,
                    )
                owners[mig.id] = pool.name
        return self
