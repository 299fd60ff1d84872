"""Capacity ahead of demand: headroom, schedules and utilisation rules."""

from fleet.config.fields import Bytes, Count, CountOrShare, Cpu, Duration, Name, Percent, Section


class Window(Section):
    cron: str
    duration: Duration
    timezone: str = "UTC"


class Schedule(Window):
    min: Count


class Utilisation(Section):
    above: Percent
    step: Count | None = None
    target: Percent | None = None


class Headroom(Section):
    name: Name
    cpu: Cpu = 0
    memory: Bytes = 0
    pods: CountOrShare
