"""The generator of the reference cluster."""

import pytest

from benchmarks.reference.day import BUSY, HARD, SOFT, generate

SEEDS = range(30)


def test_a_seed_fixes_the_day():
    assert generate(1) == generate(1) != generate(2)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_day_has_every_kind_of_workload_and_upset(seed):
    day = generate(seed)
    workloads = day.workloads.values()
    assert {each.kind for each in workloads} == {"Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"}
    assert (
        {each.spread for each in workloads} == {each.anti_affinity for each in workloads} == {"", SOFT, HARD}
    )
    assert {each.impossible for each in workloads} == {"", "size", "selector", "gate"}
    assert {bool(each.budget) for each in workloads} == {each.volume for each in workloads} == {True, False}
    assert {step.action for step in day.steps} == {"scale", "rollout", "template", "preempt", "outage"}


@pytest.mark.parametrize("seed", SEEDS)
def test_steps_act_on_what_exists_and_leave_a_quiet_end(seed):
    day = generate(seed)
    for step in day.steps:
        assert step.at + step.lasts <= BUSY
        if step.action in ("rollout", "preempt"):
            assert day.replicas(step.subject, step.at) > 0
    assert day.length - BUSY > day.timers.recheck + day.timers.unneeded


@pytest.mark.parametrize("seed", SEEDS)
def test_demand_overflows_the_fixed_pool_and_stays_modest(seed):
    day = generate(seed)
    services = [w for w in day.workloads.values() if w.kind == "Deployment" and not w.impossible]
    cores = [sum(w.cpu * day.replicas(w.name, step.at) for w in services) / 1000 for step in day.steps]
    assert 24 < max(cores) < 80
    assert cores[-1] < 0.8 * max(cores)


def test_speed_shortens_every_time_alike():
    real, quick = generate(1), generate(1, speed=5)
    assert [step.at for step in quick.steps] == pytest.approx([step.at / 5 for step in real.steps])
    assert vars(quick.timers) == pytest.approx({name: value / 5 for name, value in vars(real.timers).items()})
    assert quick.workloads["encoder"].stops_in == real.workloads["encoder"].stops_in / 5


def test_the_stateful_set_is_never_scaled_out_during_its_rollout():
    for seed in range(100):
        times = {step.action: step.at for step in generate(seed).steps if step.subject == "db"}
        assert abs(times.get("rollout", 1e9) - times["scale"]) > 359
