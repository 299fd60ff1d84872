"""A World whose nodes have real load, and a clock."""

from fleet.load.hot_nodes import assess
from fleet.model.nodes import NodeInfo, Usage
from fleet.scheduling.allocatable import next_nodes
from fleet.state import State
from testkit.builders import S, World, pod

START, WINDOW = 1_800_000_000.0, 600.0


class Room(World):
    """Pool `base` is fixed and `burst` elastic, both of four-core nodes. The CPU threshold is 70%."""

    def __init__(self, most=10, **load):
        super().__init__(load={"prometheus": "http://127.0.0.1:9090", "cpu": "70%", "extender": {}} | load)
        self.pool("base", S, "fixed").pool("burst", S, max=most)
        self.state, self.now, self.levels = State(), START, {}

    def add(self, pool, cpu, *templates, memory=0.1, **fields):
        name = self.node(pool, *templates, **fields)
        self.levels[name] = cpu, memory
        return name

    def place(self, node, *templates):
        info = self.nodes[node]
        arrivals = tuple(pod(each, node=node, scheduled=self.now) for each in templates)
        self.nodes[node] = NodeInfo(info.node, info.pods + arrivals)

    def wait(self, *templates, unschedulable=True):
        self.cluster_fields["pending"] = tuple(pod(each, unschedulable=unschedulable) for each in templates)

    def assess(self, seconds=0, cpu=None):
        """Let time pass, take fresh metrics, and decide."""
        self.now += seconds
        self.levels |= {name: (level, 0.1) for name, level in (cpu or {}).items()}
        self.cluster_fields["usage"] = {name: Usage(*level, self.now) for name, level in self.levels.items()}
        return self.assess_at(self.now)

    def assess_at(self, now):
        """Decide on the metrics that there are."""
        snapshot, self.state = self.snapshot(now), self.state.successor(now)
        return assess(snapshot, self.state, next_nodes(snapshot, self.state))

    def next_node(self, pool):
        return next_nodes(self.snapshot(self.now), State()).by_group[self.group_id(pool)]
