from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from fleet.config import Config
from fleet.core import marks
from fleet.core.resources import Resources
from fleet.model.groups import Group
from fleet.plan import ProviderPolicy
from fleet.scale_up.bounds import bounds, must_keep, refusal
from testkit.builders import S

NOW = 1000.0
A, B, C = IDS = [f"us-central1-{zone}/burst" for zone in "abc"]


def setup(targets, least=0, most=10, **settings):
    pool = {"name": "burst", "kind": "elastic", "migs": IDS, "min": least, "max": most}
    base = {"name": "base", "kind": "fixed", "migs": ["us-central1-a/base"]}
    groups = [
        Group(id_, "burst", True, id_[:13], S, target, frozenset(f"{id_}-{n}" for n in range(target)))
        for id_, target in zip(IDS, targets, strict=True)
    ]
    config = Config.model_validate({"project": "p", "pools": [pool, base]} | settings)
    return config, [*groups, Group("us-central1-a/base", "base", False, "us-central1-a", S, 3)]


@given(st.lists(st.integers(0, 6), min_size=3, max_size=3), st.integers(0, 10))
def test_minimums_sum_to_the_pools_and_buy_only_the_shortfall(targets, least):
    result = bounds(*setup(targets, least), ProviderPolicy(), NOW)
    assert sum(result[id_].min for id_ in IDS) == least
    bought = sum(max(0, result[id_].min - target) for id_, target in zip(IDS, targets, strict=True))
    assert bought == max(0, least - sum(targets))
    for id_, target in zip(IDS, targets, strict=True):
        assert result[id_].max == target + max(0, 10 - sum(targets))
    assert result["us-central1-a/base"][:2] == (3, 3)


def test_the_minimum_rests_on_the_nodes_that_stay():
    policy = ProviderPolicy(NOW, released=frozenset({f"{A}-0", f"{A}-1"}))
    result = bounds(*setup([2, 2, 0], least=2), policy, NOW)
    assert [result[id_].min for id_ in IDS] == [0, 2, 0]


def test_a_shortfall_goes_to_groups_that_can_grow():
    config, groups = setup([0, 1, 0], least=4)
    groups[0], groups[1] = replace(groups[0], ban="stockout"), replace(groups[1], problem="not found")
    result = bounds(config, groups, ProviderPolicy(), NOW)
    assert [result[id_][:2] for id_ in IDS] == [(0, 0), (1, 1), (3, 9)]
    assert result[A].reason == "stockout"


def test_limits_stop_growth_and_never_force_removal():
    for limits in ({"nodes": 6}, {"cores": 27}, {"memory": "96Gi"}, {"cost_per_hour": 0.84}):
        config, groups = setup([2, 0, 0], least=5, limits=limits)
        result = bounds(config, groups, ProviderPolicy(), NOW)
        assert sum(result[id_].min for id_ in IDS) == 3
        assert result[A].max == 3
        assert not refusal(config, groups, B, 1)
        assert f"limits.{next(iter(limits))}" in refusal(config, groups, B, 2)
    assert bounds(*setup([4, 0, 0], limits={"nodes": 2}), ProviderPolicy(), NOW)[A][:2] == (0, 4)


def test_limits_count_nodes_outside_any_mig():
    config, groups = setup([0, 0, 0], limits={"cores": 32})
    assert bounds(config, groups, ProviderPolicy(NOW, others=(1, Resources(cpu=16000))), NOW)[A].max == 1


def test_a_stale_policy_buys_nothing():
    policy = ProviderPolicy(NOW, minimums={"burst": 2}, orders={C: 1}, caps={A: 2})
    fresh = bounds(*setup([0, 0, 0]), policy, NOW)
    assert [fresh[id_][:2] for id_ in IDS] == [(1, 2), (1, 10), (1, 10)]
    stale = bounds(*setup([0, 0, 0]), policy, NOW + 60)
    assert [stale[id_][:2] for id_ in IDS] == [(0, 10)] * 3


def test_only_a_released_node_in_a_fresh_view_may_go():
    config, _ = setup([0, 0, 0])
    released = {marks.STATE: marks.RELEASED}
    policy = ProviderPolicy(NOW, released=frozenset({"vm"}))
    assert not must_keep(config, policy, "vm", released, (), NOW)
    assert must_keep(config, policy, "vm", {}, (), NOW)
    assert must_keep(config, policy, "vm", released, (), NOW + 60)
    assert must_keep(config, policy, "released-by-an-earlier-process", released, (), NOW)
    unheld, _ = setup([0, 0, 0], features={"hold_and_release": False})
    assert not must_keep(unheld, ProviderPolicy(), "vm", {}, ["new"], NOW)


def test_a_release_lapses_when_a_pod_lands_but_not_when_one_leaves():
    config, _ = setup([0, 0, 0])
    policy = ProviderPolicy(NOW, released=frozenset({"vm"}), vetted=frozenset({"a", "b"}))
    kept = [
        must_keep(config, policy, "vm", {marks.STATE: marks.RELEASED}, pods, NOW)
        for pods in (["a", "b"], ["a"], ["a", "new"])
    ]
    assert kept == [False, False, True]
