"""Overrides for what Spillway works out about machines: template nodes and prices."""

from typing import Literal

from fleet.config.fields import Bytes, Count, Cpu, Dollars, Section


class Template(Section):
    """What a pool's nodes look like, where the instance template does not say or is wrong."""

    labels: dict[str, str] = {}
    taints: tuple[str, ...] | None = None
    arch: Literal["amd64", "arm64"] | None = None
    gpus: Count | None = None
    max_pods: Count | None = None
    cpu: Cpu | None = None
    memory: Bytes | None = None
    ephemeral_storage: Bytes | None = None


class Price(Section):
    on_demand: Dollars | None = None
    spot: Dollars | None = None


class Prices(Section):
    """Dollars an hour, laid over the built-in table."""

    machines: dict[str, Price] = {}
    gpus: dict[str, Price] = {}
