"""Small histories, a few lines each."""

import itertools

import msgspec

from fleet.core.constraints import TYPE_LABEL, ZONE_LABEL
from fleet.core.quantity import GIB, HOUR
from fleet.core.resources import Resources
from fleet.model.pods import REVISION, Owner
from simulator import actual, history, history_file
from simulator.engine import Simulation
from testkit.builders import requests

START = 1_767_571_200.0
SIZE = Resources(3900, 13 * GIB, 0, 110)
SPOT = {"cloud.google.com/gke-spot": "true"}


class Story:
    """Times count from the start. What begins before 0 was already there."""

    def __init__(self, length=2 * HOUR):
        self.length, self.numbers = length, itertools.count(1)
        self.lines = [history.Recording(history.VERSION, START)]

    def add(self, line):
        self.lines.append(line)
        return line

    def node(self, pool, start=-HOUR, end=None, zone="a", name="", labels=None, **fields):
        name, zone = name or f"{pool}-{zone}-{next(self.numbers):04}", f"us-central1-{zone}"
        labels = {TYPE_LABEL: "e2-standard-4", ZONE_LABEL: zone, "pool": pool} | (labels or {})
        sizes = SIZE, Resources(4000, 16 * GIB, 0, 110)
        self.add(
            history.Node(f"{name}/{start}", name, at(start), *sizes, labels=labels, ended=at(end), **fields)
        )
        return name

    def template(self, app, cpu, kind="Deployment", **fields):
        number = next(self.numbers)
        labels, owner = {"app": app}, Owner(kind, app) if kind else None
        if kind == "Deployment":
            labels, owner = labels | {REVISION: str(number)}, Owner("ReplicaSet", f"{app}-{number}")
        return self.add(
            history.Template(number, requests(cpu, "100Mi"), labels=labels, owner=owner, **fields)
        )

    def pod(self, template, node, start=-HOUR, end=None, startup=10, stop=0, name="", **fields):
        id_ = f"pod-{next(self.numbers)}"
        times = (start, start + startup) if node else (None, None)
        times = map(at, (*times, end, None if end is None else end + stop))
        return self.add(history.Pod(id_, name or id_, template.id, at(start), node, *times, **fields))

    def text(self):
        return msgspec.json.Encoder().encode_lines([*self.lines, history.Until(START + self.length)])

    def actual(self, config=None, **more):
        return actual.of(history_file.parse(self.text()), config, **more)

    def simulation(self, config=None):
        real = self.actual(config)
        return Simulation(real.trace, real.estate)


def at(time):
    return None if time is None else START + time


def spans(trace):
    return sorted((round(row.start - START), round(row.end - START)) for row in trace.rows)
