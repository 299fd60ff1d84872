import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.core.quantity import GIB
from fleet.core.resources import Resources, total
from fleet.cost.lower_bound import lower_bound
from spillway.recommend.packing import Packing, PodClass, Seller

ALL = frozenset("ab")
A, B = (
    Seller("a", Resources(8000, 32 * GIB, 0, 110), 1.0),
    Seller("b", Resources(8000, 16 * GIB, 0, 110), 0.8),
)


def pods(cpu, gib=1, takers=ALL, alone=False):
    return PodClass(Resources(cpu, gib * GIB, 0, 1), frozenset(takers), alone)


@settings(max_examples=15, derandomize=True)
@given(
    st.dictionaries(st.builds(pods, st.integers(0, 8000), st.integers(0, 32)), st.integers(1, 20), max_size=4)
)
def test_the_exact_cost_lies_between_the_fluid_bound_and_the_estimate(counts):
    asked = total([each.requests.times(count) for each, count in counts.items()])
    exact = Packing(counts, [A, B], exact=True).cheapest()
    fluid = lower_bound(asked, Resources(), [(each.room, each.price) for each in (A, B)])
    assert (
        fluid - 1e-6
        <= exact
        <= Packing(counts, [A, B]).cheapest() + 1e-2
        <= 1.5 * sum(counts.values()) + 1e-2
    )


@pytest.mark.parametrize(
    ("counts", "sellers", "cost"),
    [
        ({pods(1000): 16}, [A, B], 1.6),
        ({pods(1000, takers="a"): 16}, [A, B], 2.0),
        ({pods(1000, alone=True): 16}, [A, B], 12.8),
        ({pods(1000): 16}, [A._replace(least=5), B], 5.0),
        ({pods(1000): 16}, [A._replace(spot_excess=-1), B._replace(spot_excess=1)], 1.8),
    ],
)
def test_selectors_anti_affinity_minimums_and_the_spot_limit_are_paid_for(counts, sellers, cost):
    assert Packing(counts, sellers, exact=True).cheapest() == pytest.approx(cost)
