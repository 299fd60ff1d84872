"""Committed use discounts: vCPUs and memory that are paid for whether they are used or not."""

import re
from datetime import date
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from fleet.config.fields import Bytes, Count, Section
from fleet.config.migs import region_of
from fleet.core.machine_types import family_of


def _region(text: str) -> str:
    region = region_of(name := text.strip().lower())
    if not re.fullmatch(r"[a-z]{1,30}(-[a-z]{1,30}){1,3}[0-9]{1,3}", region):
        raise ValueError(f"{text[:40]!r} is not a region; write it like us-central1")
    if region != name:
        raise ValueError(f"{name[:80]} is a zone, and a commitment is for a whole region; write {region}")
    return region


def _family(text: str) -> str:
    family = family_of(name := text.strip().lower())
    if not re.fullmatch(r"[a-z][0-9][a-z]?", family):
        raise ValueError(f"{text[:40]!r} is not a machine family; write it like n2 or c3d")
    if family != name:
        raise ValueError(f"{text[:40]!r} is a machine type, and a commitment is for a family; write {family}")
    return family


def _day(value: Any) -> date:
    try:
        # `gcloud` shows a commitment's end as a timestamp.
        return date.fromisoformat(re.sub(r"[T ][0-9]{2}:.*", "", str(value).strip()))
    except ValueError:
        raise ValueError(f"{str(value)[:40]!r} is not a date; write it like 2028-03-31") from None


class Commitment(Section):
    """A resource-based commitment, or this project's part of a shared one."""

    region: Annotated[str, AfterValidator(_region)]
    """Its region, such as us-central1."""
    family: Annotated[str, AfterValidator(_family)]
    """Its machine family, such as n2."""
    cores: Count
    """Its vCPUs. Spillway takes off what the project's other VMs and reservations use."""
    memory: Annotated[Bytes, Field(le=2**60)]
    """Its memory. Google's GB is Gi."""
    ends: Annotated[date, BeforeValidator(_day)] | None = None
    """The day from which it no longer counts, in UTC."""
