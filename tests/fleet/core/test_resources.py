import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.core import quantity
from fleet.core.quantity import GIB
from fleet.core.resources import NOTHING, Resources, pod_demand
from fleet.cost.lower_bound import lower_bound, shadow_rates


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [("600m", 600), ("1.5", 1500), (".1", 100), ("1e3", 10**6), ("1Ki", 1024_000), ("1E", 10**21), ("1n", 1)],
)
def test_quantities_read_as_kubernetes_reads_them(text, thousandths):
    assert quantity.millis(text) == thousandths


@pytest.mark.parametrize("text", ["", "4GB", "1,5", "-1", "1e999", "m", "nan"])
def test_what_is_not_a_quantity_is_refused(text):
    with pytest.raises(ValueError, match="not a quantity"):
        quantity.whole(text)


@given(st.integers(0, 10**7))
def test_a_shown_duration_reads_back(span):
    assert quantity.seconds(quantity.show_seconds(span)) == span


def test_demand_counts_sidecars_init_containers_and_overhead():
    inits = [({"cpu": 200}, True), ({"cpu": 3000, "memory": 1}, False), ({"cpu": 50, "memory": 4}, True)]
    demand, extended = pod_demand([{"cpu": 500, "memory": 10, "acme/fpga": 1}], inits, {"cpu": 10})
    assert demand == Resources(cpu=3210, memory=14, pods=1)
    assert extended == (("acme/fpga", 1),)


def test_pod_level_requests_replace_only_the_resources_they_name():
    assert pod_demand([{"cpu": 500, "memory": 10}], pod_level={"cpu": 2000})[0] == Resources(2000, 10, pods=1)


HIGH_CPU, HIGH_MEMORY = (Resources(4000, 4 * GIB), 0.10), (Resources(4000, 32 * GIB), 0.18)


def test_the_floor_blends_machines_and_leaves_out_what_fixed_nodes_hold():
    machines = [HIGH_CPU, HIGH_MEMORY]
    assert lower_bound(Resources(4000, 18 * GIB), NOTHING, machines) == pytest.approx(0.14)
    assert lower_bound(Resources(6000, GIB), Resources(4000, 8 * GIB), machines) == pytest.approx(0.05)
    assert lower_bound(Resources(1000, GIB), Resources(4000, 8 * GIB), machines) == 0
    assert lower_bound(Resources(4000, 0, gpu=1), NOTHING, machines) == pytest.approx(0.10)


sizes = st.builds(
    Resources,
    st.integers(1, 96).map(lambda n: n * 1000),
    st.integers(1, 600).map(lambda n: n * GIB),
    st.integers(0, 4),
)


@given(st.lists(st.tuples(sizes, st.floats(0.01, 20)), min_size=1, max_size=8), st.data())
def test_no_purchase_beats_the_floor_and_some_machine_meets_it(machines, data):
    counts = [data.draw(st.integers(1, 5)) for _ in machines]
    demand = Resources(
        *(sum(room[k] * n for (room, _), n in zip(machines, counts, strict=True)) for k in range(3))
    )
    bill = sum(price * n for (_, price), n in zip(machines, counts, strict=True))
    rates = shadow_rates(demand, tuple(machines))
    assert lower_bound(demand, NOTHING, machines) <= bill * (1 + 1e-6)
    assert max(rates.value(room) / price for room, price in machines) == pytest.approx(1)
