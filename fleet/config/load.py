"""Real load: where it is read, and when a node is too busy."""

from typing import Literal

from fleet.config.fields import Duration, Percent, Section


class Thresholds(Section):
    cpu: Percent | None = None
    memory: Percent | None = None


class Load(Thresholds):
    prometheus: str | None = None
    window: Duration = 600.0
    mode: Literal["hard", "soft"] = "hard"
