"""A few classes stand for all the pods."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testkit.builders import S, World, template
from testkit.run import Planner


def pools():
    return World().pool("base", S, kind="fixed").pool("burst", S, max=500)


@given(st.lists(st.tuples(st.integers(1, 400), st.integers(1, 40)), min_size=1, max_size=150))
def test_the_mix_stands_for_all_the_pods_however_many_kinds_there_are(sizes):
    world = pools()
    world.node("burst", *[template(f"{cpu}0m", f"{memory**3}Mi") for cpu, memory in sizes])
    mix = Planner().plan(world.snapshot(0)).policy.valuation.mix
    assert len(mix) <= 32
    # Pods within a quarter of each other's size are one kind.
    cpu = sum(kind.weight * kind.template.requests.cpu for kind in mix)
    assert cpu == pytest.approx(10 * sum(cpu for cpu, _ in sizes), rel=0.26)


def test_small_pods_keep_their_share_of_a_mix_of_many_kinds():
    world = pools()
    large = [template(4, f"{2**n}Mi", gpu=gpu) for n in range(20) for gpu in (0, 1)]
    world.node("burst", *large, *[template(1, f"{2**n}Mi", gpu=gpu) for n in range(20) for gpu in (0, 1)])
    mix = Planner().plan(world.snapshot(0)).policy.valuation.mix
    assert sum(kind.weight for kind in mix if kind.template.requests.cpu == 1000) == pytest.approx(
        40, rel=0.15
    )
