"""Overrides for what Spillway works out about machines: template nodes and prices."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema, model_validator

from fleet.config.fields import Bytes, Count, Cpu, Dollars, Section
from fleet.core.constraints import Taint
from fleet.core.machine_types import parse_type

_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9][-a-z0-9.]{{0,252}}/)?{_WORD}"
_TAINT = rf"({_KEY})(?:=({_WORD})?)?:(NoSchedule|PreferNoSchedule|NoExecute)"


def parse_taint(value: Any) -> Taint:
    text = str(value).strip()
    match = re.fullmatch(_TAINT, text)
    if not match:
        raise ValueError(
            f"{text[:80]!r} is not a taint; write key=value:Effect or key:Effect, "
            "where Effect is NoSchedule, PreferNoSchedule or NoExecute"
        )
    return Taint(match[1], match[2] or "", match[3])


def _labels(labels: dict[str, str]) -> dict[str, str]:
    for key, value in labels.items():
        if not re.fullmatch(_KEY, key) or not re.fullmatch(f"(?:{_WORD})?", value):
            raise ValueError(
                f"{key[:80]!r}: {value[:80]!r} is not a node label; use up to 63 letters, digits, -, _ and ."
            )
    return labels


Labels = Annotated[dict[str, str], AfterValidator(_labels)]
TaintText = Annotated[Taint, PlainValidator(parse_taint), WithJsonSchema({"type": "string"})]
TypeName = Annotated[str, AfterValidator(lambda name: parse_type(name).name)]
ProductName = Annotated[str, Field(pattern=r"^[a-z][-a-z0-9]{0,62}$")]


class Template(Section):
    """What a pool's nodes look like, where the instance template does not say or is wrong."""

    machine_type: TypeName | None = None
    """Its machine type, such as e2-standard-4, where there is no instance template to read, as in a
    simulation. An instance template always goes before it."""
    spot: bool = False
    """Whether that machine type is bought as Spot. An instance template always goes before it."""
    labels: Labels = Field(default_factory=dict)
    """Node labels, laid over those worked out."""
    taints: tuple[TaintText, ...] | None = None
    """Taints as key=value:Effect, in place of those in kube-env."""
    arch: Literal["amd64", "arm64"] | None = None
    """The processor architecture."""
    gpus: Count | None = None
    """How many nvidia.com/gpu a node offers."""
    gpu_type: ProductName | None = None
    """Its GPUs' type, such as nvidia-tesla-t4."""
    max_pods: int | None = Field(None, ge=1, le=100_000)
    """The most pods that a node runs."""
    cpu: Cpu | None = None
    """A node's allocatable CPU."""
    memory: Bytes | None = None
    """A node's allocatable memory."""
    ephemeral_storage: Bytes | None = None
    """A node's allocatable ephemeral storage."""

    @model_validator(mode="after")
    def _can_run_a_pod(self) -> Self:
        if self.cpu is not None and not 0 < self.cpu <= 10_000_000:
            raise ValueError("cpu is a node's allocatable, in cores; write it like 4 or 3920m")
        if self.memory is not None and not 2**20 <= self.memory <= 2**50:
            raise ValueError("memory is a node's allocatable, with its unit; write it like 13Gi")
        return self


class Observed(Template):
    """What `spillway init` saw of a pool. Only `spillway simulate` reads it, under `template` and `price`."""

    nodes: Count | None = None
    """How many nodes it had."""
    price: Dollars | None = None
    """What one node cost an hour."""


class Price(Section):
    on_demand: Dollars | None = None
    """Dollars an hour on demand."""
    spot: Dollars | None = None
    """Dollars an hour as Spot."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.on_demand is None and self.spot is None:
            raise ValueError("a price needs a figure; give on_demand, spot or both")
        return self


class Prices(Section):
    """Where list prices come from, and your own, which are laid over them."""

    catalog: bool = True
    """Whether `serve` reads fresher list prices than the built-in ones from the Cloud Billing Catalog."""
    machines: dict[ProductName, Price] = Field(default_factory=dict)
    """By machine type, with the GPUs that are part of the type, and without disks."""
    gpus: dict[ProductName, Price] = Field(default_factory=dict)
    """For one GPU, by its type."""
    disks: dict[ProductName, Dollars] = Field(default_factory=dict)
    """Dollars a GiB-month, by disk type."""
