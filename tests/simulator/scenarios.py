"""Small estates and traces. The machines are the invented ones of `testkit.builders`."""

from fleet.config import Config
from fleet.model.groups import Group
from simulator.engine import Simulation
from simulator.estate import ZONE, Estate
from simulator.trace import Row, Trace
from simulator.workloads import template_of
from simulator.world import World
from testkit.builders import S, requests


def estate(elastic=None, fixed=0, pool=None, **settings):
    """`elastic` maps names to machines, `fixed` counts S nodes, and `pool` holds each elastic pool's keys."""
    elastic = {"s": S} if elastic is None else elastic
    pools = [{"name": name, "kind": "elastic", "max": 50} | (pool or {}) for name in elastic]
    pools += [{"name": "base", "kind": "fixed"}]
    pools = [each | {"migs": [f"{ZONE}/{each['name']}"]} for each in pools]
    groups = [Group(f"{ZONE}/{name}", name, True, ZONE, of) for name, of in elastic.items()]
    groups.append(Group(f"{ZONE}/base", "base", False, ZONE, S, fixed))
    return Estate(Config.model_validate({"project": "p", "pools": pools} | settings), tuple(groups))


def row(start, end, cpu, owner="", memory="100Mi", gpu=0):
    return Row(start, end, requests(cpu, memory, gpu), owner)


def simulation(rows, *args, **settings):
    return Simulation(Trace(tuple(rows)), estate(*args, **settings))


def world_of(nodes):
    """A world with that many empty S nodes."""
    world = World(estate(), 0.0)
    world.buy(world.estate.groups[0], nodes, running=True)
    return world


def replica_set(world, cpu, name="web"):
    return world.family(name, template_of(requests(cpu), "ReplicaSet", name))


def put(world, family, node):
    world.create(family)
    pod = list(family.pods)[-1]
    world.bind(pod, node)
    return pod
