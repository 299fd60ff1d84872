"""Real load: where it is read, and when a node is too busy."""

from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from fleet.config.fields import Duration, File, KeyFault, Percent, Section, TimeZone
from fleet.config.servers import Listen, Listener, Url


class Thresholds(Section):
    cpu: Percent | None = None
    """The share of a node's CPU above which it is too busy. By default, that of `load`."""
    memory: Percent | None = None
    """The share of a node's memory above which it is too busy. By default, that of `load`."""


class Queries(Section):
    """Each query gives one series a node. `$window` is filled in."""

    cpu: str | None = Field(None, min_length=1)
    """The share of CPU in use, from 0 to 1."""
    memory: str | None = Field(None, min_length=1)
    """The share of memory in use, from 0 to 1."""


class Extender(Listener):
    listen: Listen = "127.0.0.1:8888"
    """Where kube-scheduler reaches it, over plain HTTP."""
    strategy: Literal["spread", "pack"] = "spread"
    """`spread` prefers the idlest node. `pack` prefers the fullest that stays within its thresholds."""
    cpu_weight: float = Field(1, ge=0, le=1000)
    """How much CPU counts in a node's score."""
    memory_weight: float = Field(1, ge=0, le=1000)
    """How much memory counts in a node's score."""

    @model_validator(mode="after")
    def _weighs_something(self) -> Self:
        if not self.cpu_weight + self.memory_weight:
            raise ValueError("cpu_weight and memory_weight are both 0; raise one")
        return self


class Crane(Section):
    timezone: TimeZone = "Asia/Shanghai"
    """The `TZ` of Crane's scheduler, which reads time stamps as local time. The default is Crane's."""


class Load(Section):
    source: Literal["prometheus", "metrics-server", "custom-metrics"] = "prometheus"
    """Prometheus with node-exporter, the metrics.k8s.io API, or the custom metrics that Volcano reads."""
    prometheus: Url | None = None
    """The URL of Prometheus."""
    token_file: File | None = None
    """A file holding a bearer token for Prometheus, read again for each poll."""
    ca_file: File | None = None
    """The authority that signed Prometheus's certificate, if the system does not trust it."""
    queries: Queries = Queries.model_construct()
    """PromQL in place of the built-in queries."""
    window: Duration = 600.0
    """How long load is averaged over, from 10s to 1h. Make it at least four scrape intervals."""
    cpu: Percent = 0.8
    """The share of a node's CPU above which it is too busy."""
    memory: Percent = 0.85
    """The share of a node's memory above which it is too busy."""
    mode: Literal["hard", "soft"] = "hard"
    """`hard` closes a busy node to new pods, which can add a node. `soft` only steers pods away."""
    strict: bool = False
    """Leave pods pending when every node is too busy and no pool can grow."""
    taints: bool = True
    """Off, only the extender steers pods, and load never adds a node."""
    extender: Extender | None = None
    """Serve a kube-scheduler extender. `{}` takes the defaults."""
    crane: Crane | None = None
    """Publish load as node annotations in Crane's format. `{}` takes the defaults."""

    @property
    def stale_after(self) -> float:
        """The age at which a node's metrics stop counting."""
        return min(max(self.window, 30.0), 180.0)

    def limits(self, own: Thresholds | None) -> tuple[float, float]:
        """The CPU and memory thresholds of a pool that has `own`."""
        return (own.cpu or self.cpu, own.memory or self.memory) if own else (self.cpu, self.memory)

    @field_validator("window")
    @classmethod
    def _is_a_usable_span(cls, window: float) -> float:
        if not 10 <= window <= 3600:
            raise ValueError("give a window from 10s to 1h")
        return window

    @field_validator("prometheus")
    @classmethod
    def _holds_no_secret(cls, url: str | None) -> str | None:
        if url and urlsplit(url).username is not None:
            raise ValueError("a password here would reach the logs; put a bearer token in token_file")
        return url

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.source == "prometheus" and not self.prometheus:
            raise ValueError("say where load is read: add prometheus, or source: metrics-server")
        for key in ("prometheus", "token_file", "ca_file", "queries"):
            if self.source != "prometheus" and getattr(self, key) != Load.model_fields[key].default:
                raise KeyFault(f"{key} has no use with source {self.source}; remove one of them", key)
        if self.ca_file and urlsplit(self.prometheus or "").scheme != "https":
            raise KeyFault("ca_file has no use without TLS; make the URL https, or remove it", "ca_file")
        if self.strict and not (self.taints and self.mode == "hard"):
            raise KeyFault("strict needs mode: hard and taints: true; set those, or remove it", "strict")
        return self
