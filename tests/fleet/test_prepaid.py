"""Buying, releasing and swapping where reservations and commitments are paid for anyway."""

import random
from dataclasses import replace

import pytest

from fleet.core import marks
from fleet.model.groups import Cover, Draw, Prepaid
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod
from fleet.plan import ProviderPolicy
from fleet.scale_up import forecast
from fleet.scale_up.choice import Offer, choose
from fleet.scheduling.simulation import Simulation
from testkit.builders import World, machine, pod, requests, template
from testkit.run import Run

pytestmark = pytest.mark.usefixtures("replicated")

CORE, DISK = 0.035, 0.005


def covered(cores):
    price = cores * CORE + DISK
    share = cores * CORE / price
    return machine(cores, 4 * cores, price, cover=Cover(share, (Draw("cores", cores, share),)))


S, M, L = covered(4), covered(8), covered(16)
CHEAP = machine(4, 16, 0.10)


class Project(World):
    """Keeps each group's `prepaid` as the provider would, and knows the true bill."""

    def __init__(self, cores=0, **places):
        super().__init__()
        self.cores, self.places, self.reserved = cores, places, set()

    def node(self, pool, *templates, **fields):
        name = super().node(pool, *templates, **fields)
        if self.unused(pool):
            self.reserved.add(name)
        return name

    def names(self, pool):
        return {name for name, info in self.nodes.items() if info.node.labels["pool"] == pool}

    def unused(self, pool):
        return self.places.get(pool, 0) - len(self.names(pool) & self.reserved)

    def group_list(self):
        groups = []
        for group in super().group_list():
            inside = frozenset(self.nodes[n].node.provider_id for n in self.names(group.pool) & self.reserved)
            unused = {group.pool: max(0, self.unused(group.pool) - len(group.members - inside))}
            prepaid = Prepaid(inside, group.members - inside, unused, {"cores": self.cores})
            groups.append(replace(group, prepaid=prepaid) if group.machine.cover.reservable else group)
        return groups

    def bill(self):
        machines = {
            name: self.groups[info.node.labels["pool"]]["machine"] for name, info in self.nodes.items()
        }
        plain = [of.price for of in machines.values() if not of.cover.reservable]
        cores = sum(
            d.amount for n, of in machines.items() if n not in self.reserved for d in of.cover.committable
        )
        return sum(plain) + DISK * (len(machines) - len(plain)) + CORE * max(0, cores - self.cores)


def chosen(world, **counts):
    pods = {str(n): requests(3) for n in range(max(counts.values()))}
    offers = [Offer(world.group_id(pool), count, pods) for pool, count in counts.items()]
    return choose(offers, world.config, world.group_list(), ProviderPolicy()).group.split("/")[1]


def released(run, seconds):
    """The first nodes to be released, and after how long."""
    for waited in range(0, seconds, 10):
        run.wait(10)
        if names := {name for name, each in run.plan.nodes.items() if each.marks.state == marks.RELEASED}:
            return names, waited
    return set(), seconds


def test_a_reserved_machine_beats_a_cheaper_one_until_the_reservation_is_full():
    world = Project(m=1).pool("m", M).pool("cheap", CHEAP)
    assert chosen(world, m=1, cheap=1) == "m"
    world.node("m")
    assert chosen(world, m=1, cheap=1) == "cheap"


def test_a_batch_pays_in_full_for_what_is_beyond_the_commitment():
    world = Project(cores=4).pool("s", S).pool("cheap", CHEAP)
    assert (chosen(world, s=3, cheap=3), chosen(world, s=4, cheap=4)) == ("s", "cheap")


def test_the_zone_with_the_reservation_wins_though_it_is_the_fuller():
    world = Project(b=3).pool("a", S).pool("b", S, zone="us-central1-b")
    world.node("b")
    assert chosen(world, a=1, b=1) == "b"


def test_a_pools_priority_still_goes_first():
    assert chosen(Project(s=1).pool("s", S).pool("cheap", CHEAP, priority=1), s=1, cheap=1) == "cheap"


def test_a_dry_run_buys_what_is_free_and_then_what_is_cheapest():
    world = Project(s=2).pool("s", S).pool("cheap", CHEAP)
    pods = world.cluster_fields["pending"] = tuple(pod(template(3), unschedulable=True) for _ in range(9))
    (run := Run(world)).wait()
    valuation = run.plan.policy.valuation
    made, _ = forecast.purchases(Simulation(world.snapshot(run.now), valuation.next_nodes), valuation, pods)
    bought = [offer.group.split("/")[1] for offer, _ in made for _ in range(offer.count)]
    assert bought == ["s"] * 2 + ["cheap"] * 7


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_of_two_like_nodes_the_one_outside_the_reservation_goes_though_it_is_the_fuller(names):
    world = Project(s=1).pool("s", S)
    world.node("s", template(1), name=names[0])
    world.node("s", template(1), template(1), name=names[1])
    assert released(Run(world), 600)[0] == {names[1]}


def test_a_scale_in_empties_the_node_outside_the_reservation_first():
    world = Project(s=1).pool("s", S)
    inside, outside = world.node("s", template(2)), world.node("s", template(3))
    (run := Run(world)).wait()
    costs = {each.node: cost for each, cost in run.plan.costs}
    assert costs[outside] < costs[inside]


def test_what_a_commitment_is_exceeded_by_is_saved_only_once():
    world = Project(cores=20).pool("s", S, disruption_budget="100%").pool("l", L).pool("cheap", CHEAP)
    world.node("l", template(13), name="large")
    for name in ("a", "b"):
        world.node("s", template(1), name=name)
    world.node("cheap", template("1500m"), name="paid")
    assert released(Run(world), 600)[0] == {"a", "paid"}


def test_an_empty_reserved_node_goes_as_soon_as_any_other():
    waits = []
    for places in (0, 1):
        world = Project(s=places).pool("s", S)
        world.node("s")
        waits.append(released(Run(world), 600)[1])
    assert waits[0] == waits[1] < 600


@pytest.mark.parametrize("pace", [{}, {"thrift": 0.25}, {"class": "online"}])
def test_a_prepaid_node_is_not_hurried_but_outlasts_stock_no_more_than_any_other(pace):
    waits = []
    for cores in (0, 64):
        world = Project(cores).pool("s", S, **pace).pool("base", CHEAP, "fixed")
        world.node("base")
        world.node("s", *[template("500m")] * 3)
        waits.append(released(Run(world), 3600)[1])
    assert waits[0] <= waits[1] == max(600, waits[0])


def test_a_paid_node_is_swapped_for_a_larger_one_that_is_reserved():
    world = Project(l=1).pool("cheap", CHEAP).pool("l", L)
    world.node("cheap", template(3))
    assert Run(world).until_ordered() == {"l": 1}


@pytest.mark.parametrize("prepaid", [{"l": 1}, {"cores": 16}])
def test_a_nearly_empty_prepaid_node_is_not_swapped_for_one_that_must_be_paid_for(prepaid):
    world = Project(**prepaid).pool("cheap", CHEAP).pool("s", S).pool("l", L)
    world.node("l", template(2))
    assert Run(world).until_ordered() == {}


def test_a_swap_does_not_count_one_free_place_for_two_nodes():
    world = Project(s=1).pool("s", S).pool("other", machine(8, 32, 0.14))
    world.node("other", template("3500m"), template("3500m"))
    assert Run(world).until_ordered() == {}


def test_a_swap_does_not_count_a_commitments_excess_for_each_of_its_nodes():
    world = Project(cores=8).pool("s", S).pool("other", machine(8, 32, 0.2))
    for _ in range(3):
        world.node("s", template("3500m"))
    assert Run(world).until_ordered() == {}


def carry_out(run):
    """Do as the autoscaler would, and say whether anything changed."""
    world, plan, changed = run.world, run.plan, False
    for id_, count in plan.policy.orders.items():
        for _ in range(count):
            changed = world.node(id_.split("/")[1], created=run.now)
    for name in [n for n, each in plan.nodes.items() if each.marks.state == marks.RELEASED]:
        for moved, to in plan.rehearsals[name].moves:
            arrival = Pod(moved.name, moved.template, uid=moved.uid, node=to)
            world.nodes[to] = NodeInfo(world.nodes[to].node, (*world.nodes[to].pods, arrival))
        changed = world.nodes.pop(name)
    return bool(changed)


@pytest.mark.parametrize("seed", range(12))
def test_under_steady_demand_every_swap_lowers_the_true_bill_and_the_fleet_comes_to_rest(seed):
    chance = random.Random(seed)
    machines = {"s": S, "m": M, "l": L, "cheap": CHEAP, "big": machine(8, 32, chance.uniform(0.1, 0.3))}
    world = Project(chance.choice([0, 6, 12, 20]), **{pool: chance.choice([0, 0, 1, 2]) for pool in "sml"})
    for name, of in machines.items():
        world.pool(name, of)
    for pool in chance.choices([*machines], k=5):
        world.node(pool, *[template(chance.choice(["900m", "1900m"])) for _ in range(2)])
    run, bills, changed_at = Run(world), [world.bill()], 0
    for step in range(150):
        run.wait(100)
        changed_at = step if carry_out(run) else changed_at
        if not run.planner.state.swaps and changed_at >= step - 1:
            bills.append(world.bill())
    assert bills == pytest.approx(sorted(bills, reverse=True))
    assert bills[-1] < bills[0]
    assert changed_at < 110
    assert sum(len(info.pods) for info in world.nodes.values()) == 10


def test_a_reserved_node_is_not_swapped_for_a_paid_one_while_reservations_cannot_be_read():
    world = Project(n2=1).pool("n2", S).pool("e2", CHEAP)
    world.node("n2", template(3))
    run, read = Run(world), world.group_list
    assert run.until_ordered(600) == {}
    world.group_list = lambda: [replace(group, prepaid=None) for group in read()]
    assert run.until_ordered(5 * 3600) == {}
    assert run.until_ordered() == {"e2": 1}
