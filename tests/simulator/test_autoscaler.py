"""The model of the cluster-autoscaler, against figures worked out by hand or seen with the real one."""

from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.core.quantity import HOUR
from simulator import flags
from simulator.autoscaler import Autoscaler
from simulator.baselines import EMPTY_ONLY, GRID, tuned_flags
from simulator.flags import Flags
from simulator.production import Spillway
from simulator.upstream import Upstream
from testkit.builders import L, M, S, machine, requests
from tests.simulator.scenarios import row, simulation

EAGER = Upstream(tuned_flags(1.01, 0.0), packing=True)


def pools(outcome):
    return sorted(lease.pool for lease in outcome.leases)


def test_a_job_waits_for_a_scan_and_a_boot_and_its_node_idles_ten_minutes():
    outcome = simulation([row(0, HOUR, 3)]).run(Upstream())
    (lease,) = outcome.leases
    assert outcome.wait_mean == pytest.approx(70, abs=1)
    assert lease.end - (outcome.wait_mean + HOUR) == pytest.approx(611, abs=10)
    assert outcome.cost == pytest.approx((lease.end - lease.start) * S.price / HOUR)
    assert outcome.cost - outcome.waste == pytest.approx(3 / 3.9 * S.price)


def test_upcoming_nodes_are_not_bought_twice():
    assert len(simulation([row(at, 900, 1.2) for at in (0, 15, 30, 45)]).run(EAGER).leases) == 2


@pytest.mark.parametrize(("gpu", "wait"), [(0, 62), (1, 91)])
def test_young_pods_are_left_to_gather(gpu, wait):
    run = simulation([row(0, 900, 1, gpu=gpu)], {"g": machine(4, 16, 1.0, gpu=1)}).run(EAGER)
    assert run.wait_mean == pytest.approx(wait, abs=1)


@pytest.mark.parametrize(("frequent", "second"), [(False, 20), (True, 10)])
def test_one_group_grows_in_a_loop(frequent, second):
    kinds = {"cpu": machine(16, 8, 0.4), "memory": machine(2, 64, 0.3)}
    run = simulation([row(0, 900, 12), row(0, 900, 1, memory="50Gi")], kinds).run(
        Upstream(Flags(frequent_loops_enabled=frequent))
    )
    assert sorted(lease.start for lease in run.leases) == pytest.approx([10, second], abs=0.5)


def test_least_waste_is_blind_to_price_and_the_price_expander_is_not():
    one = simulation(
        [row(0, 900, 3, memory="12Gi")], {"dear": machine(4, 16, 0.9), "cheap": machine(4, 32, 0.2)}
    )
    assert pools(one.run(Upstream())) == ["dear"]
    assert pools(one.run(Upstream(expander="price"))) == ["cheap"]


def test_the_price_expander_prefers_larger_nodes_in_a_larger_cluster():
    rows = [row(0, 900, 3.8)] * 25 + [row(10, 900, 3)]
    crowded = simulation(rows, {"s": S, "m": machine(8, 32, 0.2)}, fixed=25)
    assert pools(crowded.run(Upstream(expander="price"))) == ["m"]


def test_a_node_over_the_threshold_is_stranded_beside_an_idle_fixed_one():
    stranded = simulation([row(0, 600, 3), row(1, 5 * HOUR, 2.5, "web")], fixed=1)
    assert stranded.run(Upstream()).node_seconds > 5 * HOUR
    moved = stranded.run(EAGER)
    assert (moved.evictions, moved.node_seconds) == (1, pytest.approx(620, abs=15))


def test_any_scale_up_restarts_the_delay_after_add():
    rows = [row(0, 100, 3), row(500, 2000, 7)]
    first = simulation(rows, {"s": S, "m": M}).run(Upstream()).leases[0]
    assert (first.pool, first.end) == ("s", pytest.approx(500 + 600 + 15, abs=10))


def test_an_evicted_job_starts_again_from_nothing():
    rows = [row(0, 3000, 3), row(1, 4001, 2)]
    seen = simulation(rows, fixed=1)
    assert seen.run(Upstream(tuned_flags(EMPTY_ONLY, 0.0))).evictions == 0
    ends = []
    with mock.patch("simulator.engine.Simulation._outcome", lambda _, world, __: ends.append(world.now) or 1):
        seen.run(EAGER)
    assert ends == [pytest.approx(3015 + 4000 + 900, abs=10)]


def test_one_node_drains_at_a_time_by_default():
    rows = [row(0, 700, 3.5)] * 3 + [row(1, HOUR, 3, "web")] * 3

    def drain_span(drains):
        policy = Upstream(EAGER.flags._replace(max_drain_parallelism=drains))
        ends = [lease.end for lease in simulation(rows, fixed=3).run(policy).leases]
        return max(ends) - min(ends)

    assert drain_span(1) == pytest.approx(21, abs=2)
    assert drain_span(10) == 0


def test_a_pool_stays_within_its_bounds():
    run = simulation([row(0, HOUR, 3, "web")] * 5, pool={"min": 1, "max": 3}).run(EAGER)
    assert (len(run.leases), run.unrun) == (3, 2)
    assert max(lease.end for lease in run.leases) == HOUR + 900


def test_placeholders_give_way_at_once_and_are_not_counted():
    rows = [row(0, HOUR, 0.1), row(600, HOUR, 3, "web")]
    spare = Upstream(EAGER.flags, placeholders=1, placeholder=requests(3))
    run = simulation(rows, fixed=1).run(spare)
    assert (run.wait_mean, run.evictions) == (0, 0)
    assert [lease.start for lease in run.leases] == [pytest.approx(603, abs=2)]


def test_flags_are_read_as_the_autoscaler_is_given_them():
    given = {"scan-interval": "2s", "scale-down-utilization-threshold": "1.01", "max-drain-parallelism": "7"}
    assert flags.parse(given | {"enforce-node-group-min-size": "true", "v": "4"}) == Flags(
        scan_interval=2,
        scale_down_utilization_threshold=1.01,
        max_drain_parallelism=7,
        enforce_node_group_min_size=True,
    )


ROWS = st.lists(
    st.builds(
        lambda start, length, cpu, memory, owner: row(start, start + length + 0.0001, cpu, owner, memory),
        st.integers(0, 1500).map(lambda second: second + 0.001),  # Never at the very moment of a loop.
        st.integers(1, 1200),
        st.sampled_from([0.3, 1, 2, 3.5, 7]),
        st.sampled_from(["100Mi", "4Gi", "12Gi"]),
        st.sampled_from(["", "web", "api"]),
    ),
    min_size=1,
    max_size=15,
)
KINDS = {"s": S, "m": M, "l": L}


@settings(max_examples=40)
@given(ROWS, st.sampled_from([*GRID, None]), st.integers(0, 2))
def test_every_pod_runs_and_every_node_goes_back(rows, tuned, fixed):
    trial = simulation(rows, KINDS, fixed)
    policy = Upstream(tuned, packing=True) if tuned else Spillway(trial.estate.config)
    run = trial.run(policy)
    assert run == trial.run(policy)
    assert run.unrun == 0
    assert all(lease.end - lease.start > 60 for lease in run.leases)
    assert run.waste >= -0.01  # A replica is not billed for the seconds before its node is ordered.


@settings(max_examples=30)
@given(ROWS, st.sampled_from(GRID), st.booleans(), st.integers(0, 2))
def test_skipping_idle_loops_changes_nothing(rows, tuned, packing, fixed):
    # Skipped loops may shift the phase of a node's rechecks, so those are left out.
    policy = Upstream(tuned._replace(unremovable_node_recheck_timeout=0), packing=packing)
    trial, loop = simulation(rows, KINDS, fixed), Autoscaler._loop

    def never_idle(self):
        self.world.loosened = True
        loop(self)
        self.beat.wake(self.world.now)

    skipping = trial.run(policy)
    with mock.patch.object(Autoscaler, "_loop", never_idle):
        assert trial.run(policy).node_seconds == pytest.approx(skipping.node_seconds, abs=0.5)
