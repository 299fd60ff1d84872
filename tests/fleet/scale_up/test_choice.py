from hypothesis import given
from hypothesis import strategies as st

from fleet.plan import ProviderPolicy
from fleet.scale_up.choice import Offer, choose
from testkit.builders import L, M, S, World, machine, requests, template
from testkit.run import Planner


def chosen(world, policy=None, **offers):
    listed = [Offer(world.group_id(pool), count, pods) for pool, (count, pods) in offers.items()]
    choice = choose(listed, world.config, world.group_list(), policy or ProviderPolicy())
    return choice.group and choice.group.split("/")[1]


def sizes():
    return World().pool("s", S).pool("m", M).pool("l", L)


def test_a_lone_three_core_pod_gets_the_four_core_node():
    pods = {"a": requests(3)}
    world = sizes()
    policy = Planner().plan(world.snapshot(0)).policy
    assert chosen(world, policy, s=(1, pods), m=(1, pods), l=(1, pods)) == "s"


def test_room_counts_when_the_cluster_runs_pods_that_would_use_it():
    world = sizes()
    for _ in range(9):
        world.node("l", *[template("2500m")] * 6)
    pods = {"a": requests("2500m")}
    offers = {"s": (1, pods), "m": (1, pods), "l": (1, pods)}
    assert chosen(world, **offers) == "s"
    assert chosen(world, Planner().plan(world.snapshot(0)).policy, **offers) != "s"


def test_room_counts_for_more_where_headroom_buys_before_the_pods_are_known():
    def credit(**settings):
        world = World(**settings).pool("l", L)
        for _ in range(9):
            world.node("l", *[template("2500m")] * 6)
        offer = Offer(world.group_id("l"), 1, {"a": requests("2500m")})
        policy = Planner().plan(world.snapshot(0)).policy
        return choose([offer], world.config, world.group_list(), policy).scores[0].credit

    assert 0 < credit() < credit(headroom=[{"name": "spare", "cpu": 1, "pods": 1}]) < L.price


def test_pods_left_out_are_paid_for():
    small, large = {"small": requests("3800m")}, {"large": requests(10)}
    assert chosen(sizes(), s=(1, small), l=(1, small | large)) == "l"


def test_a_gpu_node_is_not_bought_for_pods_that_need_none():
    world = sizes().pool("g", machine(4, 16, 0.7, gpu=1))
    plain, gpu = {f"p{n}": requests(3) for n in range(3)}, {"g": requests(3, gpu=1)}
    assert chosen(world, s=(3, plain), g=(4, plain | gpu)) == "s"


def test_priority_goes_before_price_and_a_fixed_pool_never_grows():
    world = World().pool("s", S).pool("m", M, priority=1).pool("base", S, kind="fixed")
    pods = {"a": requests(1)}
    assert chosen(world, s=(1, pods), m=(1, pods), base=(1, pods)) == "m"
    assert chosen(world, base=(1, pods)) is None


@given(st.permutations(range(4)), st.lists(st.integers(1, 3), min_size=4, max_size=4))
def test_the_order_of_options_does_not_matter(order, counts):
    world = sizes().pool("t", S, zone="us-central1-b")
    pods = {f"p{n}": requests(1) for n in range(3)}
    offers = [Offer(world.group_id(pool), count, pods) for pool, count in zip("smlt", counts, strict=True)]
    rest = (world.config, world.group_list(), ProviderPolicy())
    assert choose([offers[at] for at in order], *rest) == choose(offers, *rest)


def test_many_options_that_share_no_pod_all_come_to_the_same_total():
    world = World()
    for n in range(100):
        world.pool(f"p{n}", S)
    offers = [
        Offer(world.group_id(pool), 1, {f"{pool}-{n}": requests("100m") for n in range(20)})
        for pool in world.pools
    ]
    scores = choose(offers, world.config, world.group_list(), ProviderPolicy()).scores
    assert {round(score.total, 6) for score in scores} == {round(100 * S.price, 6)}


def test_a_pod_left_out_is_priced_at_the_one_node_that_holds_it():
    small = {"a": requests("1500m"), "b": requests("1500m")}
    world = sizes()
    offers = [Offer(world.group_id("s"), 1, small), Offer(world.group_id("m"), 2, small | {"c": requests(7)})]
    best = choose(offers, world.config, world.group_list(), ProviderPolicy()).scores[0]
    assert (best.pool, best.left_out) == ("s", M.price)


def test_an_option_that_counts_on_a_groups_old_larger_nodes_is_priced_as_the_nodes_that_it_needs():
    world = World().pool("shrunk", S).pool("small", S)
    pods = {"a": requests(3), "b": requests(3)}
    offers = [Offer(world.group_id("shrunk"), 1, pods), Offer(world.group_id("small"), 2, pods)]
    choice = choose(offers, world.config, world.group_list(), Planner().plan(world.snapshot(0)).policy)
    assert (choice.group, [score.count for score in choice.scores]) == (world.group_id("small"), [2, 2])
