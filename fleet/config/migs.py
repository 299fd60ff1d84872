"""How a managed instance group is named."""

import re
from typing import Annotated, Any, NamedTuple

from pydantic import PlainValidator, WithJsonSchema

_LOCATION = r"(?P<location>[a-z]+(?:-[a-z]+)+[0-9]+(?:-[a-z0-9]+)?)"
_NAME = r"(?P<name>[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?)"
_SHORT = rf"{_LOCATION}/{_NAME}"
_URL = (
    r"(?:https://[a-z.]+/compute/[a-z0-9]+/)?(?:projects/(?P<project>[-a-z0-9.:]+)/)?"
    rf"(?:zones|regions)/{_LOCATION}/instanceGroup(?:Manager)?s/{_NAME}/?"
)


class Mig(NamedTuple):
    location: str
    name: str
    project: str = ""
    """Set when a URL named one."""

    @property
    def regional(self) -> bool:
        return region_of(self.location) == self.location

    @property
    def id(self) -> str:
        """The id of its node group."""
        return f"{self.location}/{self.name}"


def region_of(location: str) -> str:
    return re.sub(r"(?<=[0-9])-[a-z0-9]+$", "", location)


def parse_mig(value: Any) -> Mig:
    text = str(value).strip()[:512]
    match = re.fullmatch(_SHORT, text) or re.fullmatch(_URL, text)
    if not match:
        raise ValueError(f"{text[:80]!r} does not name a MIG; write us-central1-a/my-group, or its URL")
    return Mig(match["location"], match["name"], match.groupdict().get("project") or "")


MigName = Annotated[Mig, PlainValidator(parse_mig), WithJsonSchema({"type": "string"})]
